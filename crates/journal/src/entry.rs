//! A frame's body: the rows in postcard's encoding, then all else as JSON, then the length of that JSON.
//!
//! This is part of the file format, down to the order of fields and of enum values.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use model::clock;
use model::error::{Error, Result, error};
use model::message::{Delivery, Direction, Message, Properties, Publisher, Record, Verdict};
use serde::{Deserialize, Serialize, Serializer};

use super::JournalPosition;
use super::frame::{Frame, HEADER, JournalId};
use crate::event::Event;
use crate::forward_mark::ForwardMark;

/// Each QoS 2 packet id that was taken, with a checksum of its message, or without one released.
pub type UnreleasedChanges = BTreeMap<u16, Option<u32>>;

/// Marks a row from a broker's retained snapshot, which is left out if it repeats the stored value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Live rows of this connection carry the publisher's retain flag, as on MQTT 5.
    pub flags_kept: bool,
    /// Under which `Owner::repeats` counts it if it is left out.
    pub counter: u64,
}

/// Marks rows that a forward may have sent before. Each is left out if its stash turns out to have it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resend {
    /// The most by which the sender's clock has been ahead, and so a stored time is earlier than the original.
    pub most_ahead: i64,
    /// As in `Snapshot`.
    pub counter: u64,
}

/// Where some of an entry's rows go, and where they came from.
#[derive(Serialize, Deserialize)]
pub struct Route {
    pub stash: Arc<str>,
    pub connection: String,
    pub rows: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resend: Option<Resend>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct EntryFacts {
    pub routes: Vec<Route>,
    pub notes: BTreeMap<String, String>,
    pub unreleased: BTreeMap<String, UnreleasedChanges>,
    pub events: Vec<Event>,
    /// Each with its stash and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forwards: Vec<(String, String, ForwardMark)>,
}

#[derive(Clone, Copy, Deserialize)]
struct Blob<'a>(&'a [u8]);

impl Serialize for Blob<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[derive(Serialize, Deserialize)]
struct EncodedRow<'a> {
    route: usize,
    time: i64,
    topic: &'a str,
    payload: Blob<'a>,
    qos: u8,
    retain: bool,
    dup: bool,
    delivery: Delivery,
    direction: Direction,
    verdict: Verdict,
    snapshot: Option<Snapshot>,
    publisher: Option<EncodedPublisher<'a>>,
    properties: Option<Box<EncodedProperties<'a>>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct EncodedPublisher<'a> {
    client_id: Option<&'a str>,
    username: Option<&'a str>,
    ip: Option<&'a str>,
    port: Option<u16>,
}

#[derive(Serialize, Deserialize)]
struct EncodedProperties<'a> {
    content_type: Option<&'a str>,
    response_topic: Option<&'a str>,
    correlation_data: Option<Blob<'a>>,
    message_expiry: Option<u32>,
    payload_is_utf8: Option<bool>,
    user_properties: Vec<(&'a str, &'a str)>,
}

/// An entry that is being gathered.
pub struct NewEntry {
    bytes: Vec<u8>,
    pub facts: EntryFacts,
    /// The routes of each stash.
    known_routes: HashMap<Arc<str>, Vec<usize>>,
    last_route: usize,
    /// It has snapshots or resends.
    pub may_repeat: bool,
    /// Of the last row or event.
    time: Option<i64>,
}

impl Default for NewEntry {
    fn default() -> Self {
        Self {
            bytes: vec![0; HEADER],
            facts: EntryFacts::default(),
            known_routes: HashMap::default(),
            last_route: 0,
            may_repeat: false,
            time: None,
        }
    }
}

impl NewEntry {
    pub fn is_empty(&self) -> bool {
        let EntryFacts { routes, notes, unreleased, events, forwards } = &self.facts;
        routes.is_empty()
            && notes.is_empty()
            && unreleased.is_empty()
            && events.is_empty()
            && forwards.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn route(&mut self, stash: &Arc<str>, connection: &str, resend: Option<Resend>) -> usize {
        let routes = &mut self.facts.routes;
        let is_it =
            |route: &Route| route.stash == *stash && route.connection == connection && route.resend == resend;
        if !routes.get(self.last_route).is_some_and(is_it) {
            let known = self.known_routes.entry(stash.clone()).or_default();
            self.last_route =
                known.iter().copied().find(|index| is_it(&routes[*index])).unwrap_or_else(|| {
                    routes.push(Route {
                        stash: stash.clone(),
                        connection: connection.into(),
                        rows: 0,
                        resend,
                    });
                    known.push(routes.len() - 1);
                    routes.len() - 1
                });
        }
        routes[self.last_route].rows += 1;
        self.last_route
    }

    pub fn push(
        &mut self,
        stash: &Arc<str>,
        connection: &str,
        record: &Record,
        snapshot: Option<Snapshot>,
        resend: Option<Resend>,
    ) {
        let Record { message, time, delivery, direction, verdict, publisher } = record;
        let row = EncodedRow {
            route: self.route(stash, connection, resend),
            time: *time,
            topic: &message.topic,
            payload: Blob(&message.payload),
            qos: message.qos,
            retain: message.retain,
            dup: message.dup,
            delivery: *delivery,
            direction: *direction,
            verdict: *verdict,
            snapshot,
            publisher: publisher.as_deref().map(EncodedPublisher::of),
            properties: message.properties.as_deref().map(|all| {
                Box::new(EncodedProperties {
                    content_type: all.content_type.as_deref(),
                    response_topic: all.response_topic.as_deref(),
                    correlation_data: all.correlation_data.as_deref().map(Blob),
                    message_expiry: all.message_expiry,
                    payload_is_utf8: all.payload_is_utf8,
                    user_properties: all
                        .user_properties
                        .iter()
                        .map(|(key, value)| (&**key, &**value))
                        .collect(),
                })
            }),
        };
        postcard::to_io(&row, &mut self.bytes).expect("a Vec takes any row");
        self.may_repeat |= snapshot.is_some() || resend.is_some();
        self.time = Some(if *delivery == Delivery::Forwarded { clock::now() } else { *time });
    }

    pub fn event(&mut self, event: Event) {
        self.time = Some(event.time);
        self.facts.events.push(event);
    }

    pub fn seal(mut self, id: JournalId, start: JournalPosition) -> Result<(Frame, Vec<Route>)> {
        let rows_end = self.bytes.len();
        serde_json::to_writer(&mut self.bytes, &self.facts)?;
        let facts_length = (self.bytes.len() - rows_end) as u32;
        self.bytes.extend(facts_length.to_le_bytes());
        let rows = self.facts.routes.iter().map(|route| route.rows).sum();
        let frame = Frame::seal(self.bytes, id, start, rows, self.time.unwrap_or_else(clock::now));
        Ok((frame, self.facts.routes))
    }
}

/// An entry that is being read back.
pub struct Entry {
    pub facts: EntryFacts,
    rows: Bytes,
    /// Where the next row begins.
    read: usize,
    last_publisher: Option<Arc<Publisher>>,
}

pub struct EntryRow<'a> {
    pub route: &'a Route,
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// Its topic and payload are empty.
    pub rest: Record,
    pub snapshot: Option<Snapshot>,
}

/// Its checksum was right, so this is no damage.
fn unreadable() -> Error {
    error!(InternalError, "the journal has an entry that this version cannot read")
}

impl Entry {
    pub fn of(frame: &Frame) -> Result<Self> {
        let split = || {
            let (body, facts_length) = frame.bytes[HEADER..].split_last_chunk()?;
            let (rows, facts) =
                body.split_at(body.len().checked_sub(u32::from_le_bytes(*facts_length) as usize)?);
            Some(Self {
                facts: serde_json::from_slice(facts).ok()?,
                rows: frame.bytes.slice_ref(rows),
                read: 0,
                last_publisher: None,
            })
        };
        split().ok_or_else(unreadable)
    }

    pub fn next_row(&mut self) -> Result<Option<EntryRow<'_>>> {
        if self.read == self.rows.len() {
            return Ok(None);
        }
        let (row, rest): (EncodedRow, _) =
            postcard::take_from_bytes(&self.rows[self.read..]).map_err(|_| unreadable())?;
        self.read = self.rows.len() - rest.len();
        let publisher = row.publisher.map(|encoded| {
            self.last_publisher.take_if(|last| EncodedPublisher::of(last) != encoded);
            self.last_publisher.get_or_insert_with(|| Arc::new(encoded.decode())).clone()
        });
        let EncodedRow {
            time, topic, payload, qos, retain, dup, delivery, direction, verdict, snapshot, ..
        } = row;
        let properties = row.properties.map(|encoded| Box::new(encoded.decode()));
        let message = Message { qos, retain, dup, properties, ..Message::default() };
        let (route, rest) = (
            self.facts.routes.get(row.route).ok_or_else(unreadable)?,
            Record { message, time, delivery, direction, verdict, publisher },
        );
        Ok(Some(EntryRow { route, topic, payload: payload.0, rest, snapshot }))
    }
}

impl<'a> EncodedPublisher<'a> {
    fn of(Publisher { client_id, username, ip, port }: &'a Publisher) -> Self {
        Self {
            client_id: client_id.as_deref(),
            username: username.as_deref(),
            ip: ip.as_deref(),
            port: *port,
        }
    }

    fn decode(self) -> Publisher {
        let [client_id, username, ip] =
            [self.client_id, self.username, self.ip].map(|text| text.map(Into::into));
        Publisher { client_id, username, ip, port: self.port }
    }
}

impl EncodedProperties<'_> {
    fn decode(self) -> Properties {
        Properties {
            content_type: self.content_type.map(Into::into),
            response_topic: self.response_topic.map(Into::into),
            correlation_data: self.correlation_data.map(|data| Bytes::copy_from_slice(data.0)),
            message_expiry: self.message_expiry,
            payload_is_utf8: self.payload_is_utf8,
            user_properties: self
                .user_properties
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
        }
    }
}
