//! The parts of Sparkplug B's protobuf messages that hold values. Text is read as bytes, as it may not be UTF-8.

use prost::{Message, Oneof};

use crate::limits::{Decoded, Undecodable, check_binary_size, inflate, is_gzip, without_gzip};

#[derive(Message)]
pub struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub timestamp: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(bytes, tag = "4")]
    uuid: Vec<u8>,
    #[prost(bytes, tag = "5")]
    body: Vec<u8>,
}

#[derive(Message)]
pub struct Metric {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "4")]
    pub datatype: u32,
    #[prost(bool, tag = "5")]
    pub is_historical: bool,
    #[prost(bool, tag = "7")]
    pub is_null: bool,
    #[prost(message, boxed, optional, tag = "9")]
    properties: Option<Box<Properties>>,
    #[prost(oneof = "Content", tags = "10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub content: Option<Content>,
}

#[derive(Message)]
struct Properties {
    #[prost(bytes, repeated, tag = "1")]
    keys: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "2")]
    values: Vec<Property>,
}

#[derive(Message)]
struct Property {
    #[prost(uint32, optional, tag = "3")]
    int: Option<u32>,
    #[prost(uint64, optional, tag = "4")]
    long: Option<u64>,
}

impl Metric {
    /// Whether it is null, or its quality is bad (0) or stale (500). Ignition's codes for bad are negative.
    pub fn is_unknown(&self) -> bool {
        let quality = self.properties.as_ref().and_then(|all| {
            let (_, value) = all.keys.iter().zip(&all.values).find(|(key, _)| *key == b"Quality")?;
            value.int.map(|code| code as i32).or(value.long.map(|code| code as i32))
        });
        self.is_null || matches!(quality, Some(..=0 | 500))
    }
}

#[derive(Oneof)]
pub enum Content {
    #[prost(uint32, tag = "10")]
    Int(u32),
    #[prost(uint64, tag = "11")]
    Long(u64),
    #[prost(float, tag = "12")]
    Float(f32),
    #[prost(double, tag = "13")]
    Double(f64),
    #[prost(bool, tag = "14")]
    Boolean(bool),
    #[prost(bytes, tag = "15")]
    Text(Vec<u8>),
    #[prost(bytes, tag = "16")]
    Bytes(Vec<u8>),
    #[prost(message, tag = "17")]
    DataSet(Box<DataSet>),
    #[prost(message, tag = "18")]
    Template(Box<Template>),
}

#[derive(Message)]
pub struct Template {
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(bool, tag = "5")]
    pub is_definition: bool,
}

#[derive(Message)]
pub struct DataSet {
    #[prost(bytes, repeated, tag = "2")]
    pub columns: Vec<Vec<u8>>,
    #[prost(uint32, repeated, tag = "3")]
    pub types: Vec<u32>,
    #[prost(message, repeated, tag = "4")]
    pub rows: Vec<Row>,
}

#[derive(Message)]
pub struct Row {
    #[prost(message, repeated, tag = "1")]
    pub elements: Vec<Element>,
}

#[derive(Message)]
pub struct Element {
    #[prost(uint32, optional, tag = "1")]
    int: Option<u32>,
    #[prost(uint64, optional, tag = "2")]
    long: Option<u64>,
    #[prost(float, optional, tag = "3")]
    float: Option<f32>,
    #[prost(double, optional, tag = "4")]
    double: Option<f64>,
    #[prost(bool, optional, tag = "5")]
    boolean: Option<bool>,
    #[prost(bytes, optional, tag = "6")]
    text: Option<Vec<u8>>,
}

impl Element {
    pub fn into_content(self) -> Option<Content> {
        (self.int.map(Content::Int))
            .or(self.long.map(Content::Long))
            .or(self.float.map(Content::Float))
            .or(self.double.map(Content::Double))
            .or(self.boolean.map(Content::Boolean))
            .or(self.text.map(Content::Text))
    }
}

impl Payload {
    pub fn read(bytes: &[u8]) -> Decoded<Self> {
        let read = |bytes: &[u8]| {
            check_binary_size(bytes)?;
            Self::decode(bytes).map_err(|_| Undecodable("not Sparkplug B"))
        };
        let payload = read(&without_gzip(bytes)?)?;
        // Eclipse Tahu wraps a compressed payload in another.
        match (&payload.uuid[..], &payload.body[..]) {
            (b"SPBV1.0_COMPRESSED", body) if is_gzip(body) => read(&without_gzip(body)?),
            (b"SPBV1.0_COMPRESSED", body) => read(&inflate(flate2::bufread::ZlibDecoder::new(body))?),
            _ => Ok(payload),
        }
    }

    /// The number that pairs a node's death with its birth.
    pub fn birth_death_number(&self) -> Option<u64> {
        match self.metrics.iter().find(|metric| metric.name == b"bdSeq")?.content {
            Some(Content::Int(number)) => Some(number.into()),
            Some(Content::Long(number)) => Some(number),
            _ => None,
        }
    }
}
