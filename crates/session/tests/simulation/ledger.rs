//! What really happened, and the checks against it.
//!
//! Messages may have equal content, as real ones do, so rows and messages are compared by their number.

use std::collections::{BTreeMap, BTreeSet};

use mqttstash_session::Outcome;

use crate::wire::Content;

#[derive(Default)]
pub struct Ledger {
    /// The durable rows: for each content, the places of its rows.
    rows: BTreeMap<Content, Vec<usize>>,
    pub row_count: usize,
    /// The messages that the client has acknowledged, by the broker's serial numbers.
    acknowledged: BTreeMap<Content, BTreeSet<usize>>,
    /// The most rows that each content published at QoS 2 may have.
    most_rows: BTreeMap<Content, usize>,
    /// How often the broker has forwarded each of the client's own messages.
    pub forwarded: BTreeMap<Content, usize>,
}

/// One of the client's own messages, whose content is unique.
pub struct OwnMessage {
    pub content: Content,
    pub qos: u8,
    pub may_be_doubled: bool,
    pub outcome: Option<Outcome>,
}

impl Ledger {
    pub fn add_row(&mut self, content: Content) {
        self.rows.entry(content).or_default().push(self.row_count);
        self.row_count += 1;
    }

    pub fn rows(&self, content: &Content) -> usize {
        self.rows.get(content).map_or(0, Vec::len)
    }

    /// `durable` is how many rows were durable when the client wrote the acknowledgement.
    pub fn check_acknowledgement(&mut self, content: &Content, serial: usize, durable: usize) {
        let acknowledged = self.acknowledged.entry(content.clone()).or_default();
        acknowledged.insert(serial);
        let stored =
            self.rows.get(content).map_or(0, |places| places.partition_point(|place| *place < durable));
        assert!(
            stored >= acknowledged.len(),
            "{} of {content:?} are acknowledged, and {stored} durable",
            acknowledged.len()
        );
    }

    pub fn allow_rows(&mut self, content: &Content, count: usize) {
        *self.most_rows.entry(content.clone()).or_default() += count;
    }

    pub fn check_exactly_once(&self) {
        for (content, most) in &self.most_rows {
            assert!(
                self.rows(content) <= *most,
                "{content:?} at QoS 2 has {} rows for {most}",
                self.rows(content)
            );
        }
    }

    /// With `may_be_lost`, the broker has dropped a session along with what it had taken.
    pub fn check_report(&self, own: &OwnMessage, may_be_lost: bool) {
        let (count, content) = (self.forwarded.get(&own.content).copied().unwrap_or(0), &own.content);
        match &own.outcome {
            Some(Outcome::Delivered) => {
                assert!(count > 0 || own.qos == 0 || may_be_lost, "{content:?} never arrived")
            }
            Some(Outcome::Unsent(_) | Outcome::Refused(_) | Outcome::Declined(_)) => {
                assert_eq!(count, 0, "{content:?} arrived after all")
            }
            Some(Outcome::Unconfirmed(_)) | None => {}
        }
        assert!(count <= 1 || own.may_be_doubled || may_be_lost, "{content:?} arrived {count} times");
    }
}
