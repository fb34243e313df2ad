//! From stored messages to `DecodedRows`.

use decode::sparkplug::Metric;
use decode::{Undecodable, Value, Wanted};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use values::readings::metric_times;
use values::{Page, Row};

use crate::cell::Cell;
use crate::rows::{DecodedRows, Kind, Message, Payload, TopicRows};

/// A message with more fields, or with a longer name for one, is left to the scan.
const MOST_FIELDS: usize = 8192;
const LONGEST_PATH: usize = 1024;
/// Goes before each key of a path. UTF-8 never has this byte.
const KEY_MARK: u8 = 0xff;

#[derive(Default)]
struct Decoder {
    rows: DecodedRows,
    topics: IndexSet<String, RandomState>,
    kinds: IndexSet<Kind, RandomState>,
    paths: IndexSet<Vec<u8>, RandomState>,
    /// That of the field at hand.
    path: Vec<u8>,
    /// Messages mostly have their fields in the same order, so the next path is tried before it is looked up.
    next_path: usize,
    first_cell: usize,
}

/// The page must be of one stash, in `seq` order, with the columns of `Page::COLUMNS`, `rows::COLUMNS` and `live`.
pub fn decode(page: &Page) -> DecodedRows {
    let (mut decoder, mut topic_of_row) = (Decoder::default(), Vec::new());
    page.for_each_row(|row| {
        let known = decoder.topics.get_index_of(row.topic());
        topic_of_row.push(known.unwrap_or_else(|| decoder.topics.insert_full(row.topic().into()).0));
        decoder.add(row);
    });
    let Decoder { mut rows, topics, kinds, paths, .. } = decoder;
    let keys = |path: &Vec<u8>| {
        path.split(|byte| *byte == KEY_MARK).skip(1).map(|key| String::from_utf8_lossy(key).into()).collect()
    };
    (rows.paths, rows.kinds) = (paths.iter().map(keys).collect(), kinds.into_iter().collect());

    // A counting sort by topic.
    let mut next_row = vec![0; topics.len()];
    topic_of_row.iter().for_each(|topic| next_row[*topic] += 1);
    let (mut names, mut end) = (Vec::from_iter(topics.into_iter().zip(0..)), 0);
    names.sort_unstable();
    let decoders = page.decoders.of(None);
    for (topic, place) in names {
        let start = end;
        end += std::mem::replace(&mut next_row[place], start);
        let (decoder, has_metrics) = (decoders.fingerprint_for(&topic), decoders.has_metrics(&topic));
        rows.topics.push(TopicRows { topic, decoder, has_metrics, rows: start..end });
    }
    for (message, topic) in rows.messages.clone().into_iter().zip(topic_of_row) {
        rows.messages[next_row[topic]] = message;
        next_row[topic] += 1;
    }
    rows.cells.shrink_to_fit();
    rows
}

impl Decoder {
    fn add(&mut self, row: Row) {
        (self.first_cell, self.next_path) = (self.rows.cells.len(), 0);
        self.path.clear();
        let (mut sent_at, nothing) = (0, || Wanted::Few(Vec::new()));
        // A read of a few fields may get past what stops a read of all.
        let (added, with_nothing_wanted): (_, &dyn Fn() -> Option<Undecodable>) = match row.has_metrics() {
            false => {
                (row.decode(&Wanted::All).map(|root| self.add_value(&root)), &|| row.decode(&nothing()).err())
            }
            // These decode to something else than their metrics.
            true if matches!(row.encoded().payload.first(), None | Some(0x1f)) => (Ok(None), &|| None),
            true => {
                let is_sparkplug = row.is_sparkplug();
                let add_all = |metrics: Vec<Metric>| {
                    sent_at = metrics
                        .first()
                        .and_then(|first| if is_sparkplug { first.sent_at } else { first.time })
                        .unwrap_or(0);
                    // The index has no records, and no readings that their time makes useless.
                    let fits = |metric: &Metric| {
                        metric.record.is_none()
                            && (is_sparkplug || metric_times(metric.time, None, row.time()).0.is_ok())
                    };
                    metrics
                        .iter()
                        .try_for_each(|metric| fits(metric).then(|| self.add_metric(metric, sent_at))?)
                };
                (row.metrics(&Wanted::All).map(add_all), &|| row.metrics(&nothing()).err())
            }
        };
        let payload = match added {
            Ok(Some(())) => Payload::Decoded,
            Err(reason) if with_nothing_wanted() == Some(reason) => Payload::Undecodable(reason.0.into()),
            _ => Payload::Omitted,
        };
        if payload != Payload::Decoded {
            self.rows.cells.truncate(self.first_cell);
        }
        let ((arrival, seq), kind) = (row.position(), self.kind(row, payload));
        let cells = self.first_cell as u32..self.rows.cells.len() as u32;
        self.rows.messages.push(Message { arrival, seq, sent_at, kind, cells });
    }

    fn kind(&mut self, row: Row, payload: Payload) -> u32 {
        let (is_live, delivery, qos, verdict) = (row.stamp().live, row.delivery(), row.qos(), row.verdict());
        let mut kind = Kind { connection: String::new(), is_live, delivery, qos, verdict, payload };
        let is_same = |known: &Kind| {
            (known.is_live, known.delivery, known.qos, known.verdict) == (is_live, delivery, qos, verdict)
                && known.payload == kind.payload
                && known.connection == row.connection()
        };
        match self.rows.messages.last().filter(|last| is_same(&self.kinds[last.kind as usize])) {
            Some(last) => last.kind,
            None => {
                kind.connection = row.connection().into();
                self.kinds.insert_full(kind).0 as u32
            }
        }
    }

    /// `None` if the message is more than the index takes.
    fn add_value(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::Map(members) if !members.is_empty() || self.path.is_empty() => {
                members.iter().try_for_each(|(key, value)| self.add_member(key, value))
            }
            _ if self.rows.cells.len() - self.first_cell >= MOST_FIELDS || self.path.len() > LONGEST_PATH => {
                None
            }
            leaf => {
                let is_next = self.paths.get_index(self.next_path) == Some(&self.path);
                let known = if is_next { Some(self.next_path) } else { self.paths.get_index_of(&self.path) };
                let path = known.unwrap_or_else(|| self.paths.insert_full(self.path.clone()).0);
                self.next_path = path + 1;
                self.rows.cells.push(Cell::of(path as u32, leaf, &mut self.rows.bytes));
                Some(())
            }
        }
    }

    fn add_member(&mut self, key: &str, value: &Value) -> Option<()> {
        let parent = self.path.len();
        self.path.push(KEY_MARK);
        self.path.extend_from_slice(key.as_bytes());
        self.add_value(value)?;
        self.path.truncate(parent);
        Some(())
    }

    fn add_metric(&mut self, metric: &Metric, sent_at: i64) -> Option<()> {
        self.add_member(&metric.name, &metric.value)?;
        let cell = self.rows.cells.last_mut()?;
        (cell.delay, cell.is_historical) = (metric.time.unwrap_or(0) - sent_at, metric.is_historical);
        Some(())
    }
}
