//! The Sparkplug births that a replay must send, for its target to resolve the messages.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use decode::Position;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use model::topic::filter_for;
use values::{Page, Row};

use super::{MessageSet, Pinned};
use crate::selection::Criteria;

pub struct NeededBirth {
    /// The message before which it must go. `None` for one from before them all.
    pub before: Option<Position>,
    pub row: RecordBatch,
}

/// A birth's stash, topic and position.
type BirthId = (String, String, Position);

fn id_of(row: Row) -> BirthId {
    (row.stash().unwrap_or_default().into(), row.topic().into(), row.position())
}

impl MessageSet {
    /// Those that are in force at one of its messages, and are not among them. In the order of sending.
    pub fn needed_births(&self, cancel: &Cancel) -> Result<Vec<NeededBirth>> {
        let Self::Selected(pinned) = self else { return Ok(Vec::new()) };
        let needed = pinned.find_needed_births(cancel)?;
        let mut topics = BTreeMap::<&str, BTreeSet<String>>::new();
        needed.iter().for_each(|((stash, topic, _), _)| {
            _ = topics.entry(stash).or_default().insert(filter_for(topic))
        });
        let times = || needed.iter().map(|((.., (time, _)), _)| *time);
        let mut rows = HashMap::default();
        for (stash, topics) in topics {
            let (since, until) = (times().min(), times().max().map(|last| last + 1));
            let criteria =
                Criteria { topics: Some(topics.into_iter().collect()), since, until, ..Criteria::default() };
            for batch in pinned.source.read_births(stash, criteria, cancel)?.batches {
                let page = Page { batches: vec![batch.clone()], ..Page::default() };
                page.for_each_row(|row| _ = rows.insert(id_of(row), batch.slice(row.index, 1)));
            }
        }
        Ok(needed
            .iter()
            .filter_map(|(id, before)| Some(NeededBirth { before: *before, row: rows.get(id)?.clone() }))
            .collect())
    }
}

impl Pinned {
    fn find_needed_births(&self, cancel: &Cancel) -> Result<Vec<(BirthId, Option<Position>)>> {
        let mut sparkplug = self.clone();
        if self.criteria.limit.is_none() {
            sparkplug.criteria.within_topics = Some(self.decoders.sparkplug_filters());
        }
        // By its topic, the birth that the target has had last.
        let (mut sent, mut needed, mut first) = (HashMap::<String, Position>::default(), Vec::new(), None);
        sparkplug.scan_matching(&["stash", "time", "topic"], cancel, |page, _, _| {
            self.decoders.page(page.batches, cancel)?.for_each_row(|row| {
                let Some(topic) = Topic::parse(row.topic()).filter(|_| row.is_sparkplug()) else { return };
                let first = *first.get_or_insert(row.position());
                let births = row.decoders().births.current(&topic, row.position());
                for (sender, birth) in [topic.of_node(), topic].into_iter().zip(births) {
                    let Some(birth) = birth else { continue };
                    let name = sender.of_kind(MessageType::Birth);
                    if sent.insert(name.clone(), birth.position) != Some(birth.position)
                        && birth.position != row.position()
                    {
                        let before = (birth.position > first).then_some(row.position());
                        needed.push(((id_of(row).0, name, birth.position), before));
                    }
                }
            });
            Ok(true)
        })?;
        needed.sort_by_key(|((.., position), before)| {
            (before.is_some(), before.is_none().then_some(*position))
        });
        Ok(needed)
    }
}
