//! What a persistent session keeps across a crash. It commits together with the rows.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedState {
    /// The QoS 2 packet ids whose messages are stored and whose PUBREL has not come, each with a checksum.
    pub unreleased: BTreeMap<u16, u32>,
    pub filters: SavedFilters,
    /// Stored messages of which further copies are due: a checksum, and the identifiers of the copies so far.
    pub copies: Vec<(u32, Vec<usize>)>,
    /// Whether the broker may hold QoS 2 messages of ours that wait for their PUBREL.
    pub has_published_qos_2: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedFilters {
    /// Every filter that the broker's session may have, with its subscription identifier or 0.
    pub known: BTreeMap<String, u32>,
    /// Those that it is sure to have, with the QoS that we asked for and the QoS that it granted.
    pub confirmed: BTreeMap<String, (u8, u8)>,
    /// Those for which an UNSUBSCRIBE may have left.
    pub ending: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Each id that was added to `unreleased` or, without a checksum, taken out.
    Unreleased(BTreeMap<u16, Option<u32>>),
    Filters(SavedFilters),
    Copies(Vec<(u32, Vec<usize>)>),
    HasPublishedQos2(bool),
}

impl SavedState {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Unreleased(changes) => {
                for (id, checksum) in changes {
                    match checksum {
                        Some(checksum) => self.unreleased.insert(id, checksum),
                        None => self.unreleased.remove(&id),
                    };
                }
            }
            Change::Filters(filters) => self.filters = filters,
            Change::Copies(copies) => self.copies = copies,
            Change::HasPublishedQos2(has_published) => self.has_published_qos_2 = has_published,
        }
    }
}
