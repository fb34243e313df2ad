//! Messages together with what decodes them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{TimestampMicrosecondType, UInt8Type, UInt32Type};
use arrow_array::{Array, BinaryArray, BooleanArray, RecordBatch, StringArray};
use arrow_buffer::Buffer;
use columns::Cell;
use decode::sparkplug::{self, Metric};
use decode::{
    Decoders, DecodersByStash, Encoded, JsonTemplates, Position, ScalarFields, Undecodable, Value, Wanted,
};
use foldhash::HashMap;
use model::message::{Delivery, Verdict};
use model::newest::Stamp;

use crate::reducing::FOLLOWERS;

/// The batches may lack columns that the work at hand does not need.
#[derive(Clone, Default)]
pub struct Page {
    pub batches: Vec<RecordBatch>,
    pub decoders: Arc<DecodersByStash>,
    /// Takes the place of the payloads. There is then only one batch.
    pub decoded: Option<Arc<dyn DecodedPayloads>>,
}

/// Payloads that were decoded earlier, by their row. They have at least the fields that are asked for.
pub trait DecodedPayloads: Send + Sync {
    fn value(&self, row: usize) -> Result<Value<'_>, Undecodable>;
    /// For a message that has metrics.
    fn metrics(&self, row: usize) -> Result<Vec<Metric<'_>>, Undecodable>;
}

impl Page {
    pub fn new(batches: Vec<RecordBatch>, decoders: Arc<DecodersByStash>) -> Self {
        Self { batches, decoders, decoded: None }
    }

    /// The columns that decoding needs.
    pub const COLUMNS: [&str; 6] = ["stash", "seq", "time", "topic", "payload", "content_type"];
    /// Those that `Row::stamp` needs too.
    pub const STAMP_COLUMNS: [&str; 2] = ["live", "recorder"];

    pub fn for_each_row(&self, mut visit: impl FnMut(Row)) {
        for batch in &self.batches {
            Rows { decoded: self.decoded.as_deref(), ..Rows::of(batch, &self.decoders) }
                .iter()
                .for_each(&mut visit);
        }
    }

    /// Whether decoding these rows takes births.
    pub fn has_sparkplug(batches: &[RecordBatch], decoders: &DecodersByStash) -> bool {
        batches.iter().any(|batch| Rows::of(batch, decoders).iter().any(|row| row.is_sparkplug()))
    }
}

/// One batch's columns, looked up once.
pub struct Rows<'a> {
    batch: &'a RecordBatch,
    by_stash: &'a DecodersByStash,
    /// Set unless the rows may be of several stashes.
    only: Option<&'a Decoders>,
    decoded: Option<&'a dyn DecodedPayloads>,
    stashes: Option<&'a StringArray>,
    topics: Option<&'a StringArray>,
    payloads: Option<&'a BinaryArray>,
    followers: Option<&'a BinaryArray>,
    content_types: Option<&'a StringArray>,
    connections: Option<&'a StringArray>,
    deliveries: Option<&'a StringArray>,
    verdicts: Option<&'a StringArray>,
    live: Option<&'a BooleanArray>,
    recorders: &'a [u32],
    levels_of_service: &'a [u8],
    times: &'a [i64],
    seqs: &'a [i64],
}

impl<'a> Rows<'a> {
    pub fn of(batch: &'a RecordBatch, by_stash: &'a DecodersByStash) -> Self {
        let texts = |name| batch.column_by_name(name).and_then(|column| column.as_string_opt());
        let times = batch
            .column_by_name("time")
            .and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
        let qos = batch.column_by_name("qos").and_then(|levels| levels.as_primitive_opt::<UInt8Type>());
        let recorders = batch.column_by_name("recorder").and_then(|all| all.as_primitive_opt::<UInt32Type>());
        Self {
            batch,
            by_stash,
            only: (by_stash.0.len() <= 1 || texts("stash").is_none()).then(|| by_stash.of(None)),
            decoded: None,
            stashes: texts("stash"),
            topics: texts("topic"),
            payloads: batch.column_by_name("payload").and_then(|column| column.as_binary_opt()),
            followers: batch.column_by_name(FOLLOWERS).and_then(|column| column.as_binary_opt()),
            content_types: texts("content_type"),
            connections: texts("connection"),
            deliveries: texts("delivery"),
            verdicts: texts("verdict"),
            live: batch.column_by_name("live").and_then(|column| column.as_boolean_opt()),
            recorders: recorders.map_or(&[], |recorders| recorders.values()),
            levels_of_service: qos.map_or(&[], |levels| levels.values()),
            times: times.map_or(&[], |times| times.values()),
            seqs: columns::seqs(batch),
        }
    }

    #[inline]
    pub fn at(&self, index: usize) -> Row<'_> {
        Row { rows: self, index }
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.batch.num_rows()).map(|index| self.at(index))
    }
}

/// One message.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Rows<'a>,
    pub index: usize,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn text(self, column: Option<&'a StringArray>) -> Option<&'a str> {
        column.filter(|texts| texts.is_valid(self.index)).map(|texts| texts.value(self.index))
    }

    pub fn stash(self) -> Option<&'a str> {
        self.text(self.rows.stashes)
    }

    #[inline]
    pub fn topic(self) -> &'a str {
        self.text(self.rows.topics).unwrap_or_default()
    }

    #[inline]
    pub fn content_type(self) -> Option<&'a str> {
        self.text(self.rows.content_types)
    }

    #[inline]
    pub fn connection(self) -> &'a str {
        self.text(self.rows.connections).unwrap_or_default()
    }

    #[inline]
    pub fn delivery(self) -> Delivery {
        let written = self.text(self.rows.deliveries);
        Delivery::ALL.iter().copied().find(|kind| written == Some(kind.as_str())).unwrap_or(Delivery::Live)
    }

    #[inline]
    pub fn verdict(self) -> Verdict {
        if self.text(self.rows.verdicts) == Some(Verdict::Deny.as_str()) {
            Verdict::Deny
        } else {
            Verdict::Accept
        }
    }

    #[inline]
    pub fn stamp(self) -> Stamp {
        let (time, seq) = self.position();
        let recorder = self.rows.recorders.get(self.index).copied().unwrap_or(0);
        Stamp { time, seq, recorder, live: self.rows.live.is_some_and(|live| live.value(self.index)) }
    }

    pub fn qos(self) -> u8 {
        self.rows.levels_of_service.get(self.index).copied().unwrap_or(0)
    }

    /// When it arrived.
    #[inline]
    pub fn time(self) -> i64 {
        self.rows.times.get(self.index).copied().unwrap_or(0)
    }

    #[inline]
    pub fn position(self) -> Position {
        (self.time(), self.rows.seqs.get(self.index).copied().unwrap_or(0))
    }

    #[inline(always)]
    pub fn encoded(self) -> Encoded<'a> {
        Encoded {
            topic: self.topic(),
            payload: self.rows.payloads.map_or(&[], |payloads| payloads.value(self.index)),
            content_type: self.content_type(),
            position: self.position(),
        }
    }

    /// The records of the messages that were folded into this one.
    #[inline]
    pub(crate) fn followers(self) -> Option<Buffer> {
        let all = self.rows.followers?;
        let (start, length) =
            (all.value_offsets()[self.index] as usize, all.value_length(self.index) as usize);
        (length > 0).then(|| all.values().slice_with_length(start, length))
    }

    /// For a message that has the default decoder. `None` if it takes `decode` to find them.
    #[inline]
    pub fn scalar_fields<'t>(self, templates: &'t mut JsonTemplates) -> Option<ScalarFields<'t, 'a>> {
        let payloads = self.rows.payloads?;
        let [start, end] = [self.index, self.index + 1].map(|row| payloads.value_offsets()[row] as usize);
        templates.find(&payloads.value_data()[start..], end - start)
    }

    #[inline]
    pub fn decoders(self) -> &'a Decoders {
        self.rows.only.unwrap_or_else(|| self.rows.by_stash.of(self.stash()))
    }

    #[inline]
    pub fn is_sparkplug(self) -> bool {
        self.decoders().is_sparkplug(self.topic())
    }

    #[inline(always)]
    pub fn has_metrics(self) -> bool {
        self.decoders().has_metrics(self.topic())
    }

    #[inline]
    pub fn decode(self, wanted: &'a Wanted) -> Result<Value<'a>, Undecodable> {
        match self.rows.decoded {
            None => self.decoders().decode(&self.encoded(), wanted),
            Some(decoded) if self.has_metrics() => decoded.metrics(self.index).map(sparkplug::as_map),
            Some(decoded) => decoded.value(self.index),
        }
    }

    /// For a message that has metrics.
    #[inline]
    pub fn metrics(self, wanted: &Wanted) -> Result<Vec<Metric<'a>>, Undecodable> {
        match self.rows.decoded {
            None => self.decoders().metrics(&self.encoded(), wanted),
            Some(decoded) => decoded.metrics(self.index),
        }
    }

    pub fn stored(self, column: &str) -> Value<'a> {
        match self.rows.batch.column_by_name(column).and_then(|array| Cell::of(array, self.index).ok()) {
            None | Some(Cell::Null) => Value::Null,
            Some(Cell::Flag(flag)) => Value::Bool(flag),
            Some(Cell::Integer(number)) => Value::Integer(number),
            Some(Cell::Time(time)) => Value::Time(time),
            Some(Cell::Text(text)) => Value::Text(text),
            Some(Cell::Bytes(bytes)) => Value::Bytes(bytes),
            Some(other) => other.text().map_or(Value::Null, |text| Value::Text(text.into_owned().into())),
        }
    }
}

/// The entry for `key`, which is copied only if it is new.
pub fn entry<'m, T: Default>(map: &'m mut HashMap<String, T>, key: &str) -> &'m mut T {
    if !map.contains_key(key) {
        return map.entry(key.to_owned()).or_default();
    }
    map.get_mut(key).unwrap_or_else(|| unreachable!("the key was just found"))
}
