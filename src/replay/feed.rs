//! Reads ahead of the replay, a few batches at a time.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow_array::RecordBatch;

use super::adapt::Adapter;
use super::rows;
use crate::cancel::Cancel;
use crate::columns::Table;
use crate::duck::Flow;
use crate::error::Result;
use crate::message::Message;
use crate::runtime::spawn_thread;
use crate::select::{Selection, Source};

pub enum Material {
    /// A pinned selection.
    Selected(Source, Box<Selection>),
    Rows(Table),
}

pub struct Item {
    pub row: usize,
    /// Zero for a primed message, which is no place to resume from.
    pub seq: i64,
    pub time: Option<i64>,
    pub message: Message,
    pub fate: Result<Vec<&'static str>, &'static str>,
}

pub struct Chunk {
    pub batch: RecordBatch,
    pub items: std::collections::VecDeque<Item>,
}

impl Material {
    /// Each topic's last retained message from before the window.
    pub fn primer(&self) -> Option<Self> {
        let Self::Selected(source, window) = self else { return None };
        // Whatever is before either bound is before the window.
        let (until, through) = match (&window.since, window.after) {
            (None, None) => return None,
            (Some(since), None) => (Some(since.clone()), window.through),
            (_, Some(after)) => (None, Some(after)),
        };
        let before = Selection {
            since: None,
            after: None,
            until,
            through,
            limit: None,
            newest_first: false,
            ..*window.clone()
        };
        Some(Self::Selected(
            source.clone(),
            Box::new(Selection { latest: true, retained_only: true, ..before }),
        ))
    }

    /// The topics to which a message may be sent with the retain flag.
    fn retained_topics(
        &self,
        adapter: &mut Adapter,
        topics: &mut BTreeSet<String>,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut note = |batch: RecordBatch| {
            for mut stored in rows::read(&batch)?.filter(|stored| stored.message.retain) {
                if adapter.adapt(&mut stored.message, stored.connection).is_ok() && stored.message.retain {
                    topics.insert(stored.message.topic.to_string());
                }
            }
            Ok(true)
        };
        match self {
            Self::Selected(source, all) if all.limit.is_none() && !all.latest => {
                let flagged = Box::new(Selection { retained_only: true, ..*all.clone() });
                Self::Selected(source.clone(), flagged).scan(&rows::NOT_SENT, cancel, &mut note)
            }
            _ => self.scan(&rows::NOT_SENT, cancel, &mut note),
        }
    }

    fn scan(&self, without: &'static [&'static str], cancel: &Cancel, flow: Flow) -> Result<()> {
        match self {
            Self::Selected(source, selection) => {
                source.scan(&Selection { without: without.to_vec(), ..*selection.clone() }, cancel, flow)
            }
            Self::Rows(table) => table
                .batches
                .iter()
                .map(|batch| flow(batch.clone()))
                .find(|wanted| wanted != &Ok(true))
                .transpose()
                .map(drop),
        }
    }

    pub fn count(&self, denied_too: bool, cancel: &Cancel) -> Result<i64> {
        match self {
            Self::Selected(source, selection) => source.count(selection, cancel),
            Self::Rows(table) if denied_too => Ok(table.len() as i64),
            Self::Rows(table) => table
                .batches
                .iter()
                .map(|batch| Ok(rows::read(batch)?.filter(|row| !row.denied).count() as i64))
                .sum(),
        }
    }
}

pub fn start(
    material: std::sync::Arc<Material>,
    mut adapter: Adapter,
    options: &super::Options,
    cancel: Cancel,
) -> Result<Receiver<Result<Chunk>>> {
    let (sender, chunks) = sync_channel(4);
    let (prime, loops, denied_too) = (options.prime, options.loops.unwrap_or(u64::MAX), options.denied_too);
    spawn_thread("feed", move || {
        let mut run = || {
            let primer = material.primer().filter(|_| prime);
            if adapter.spares_retained() {
                let mut topics = BTreeSet::new();
                for part in primer.iter().chain([&*material]) {
                    part.retained_topics(&mut adapter, &mut topics, &cancel)?;
                }
                adapter.find_occupied(topics)?;
            }
            let mut pass = |material: &Material, timed| {
                pass(material, &mut adapter, timed, denied_too, &sender, &cancel)
            };
            primer.map(|primer| pass(&primer, false)).transpose()?;
            (0..loops).map(|_| pass(&material, true)).find(|again| again != &Ok(true)).transpose()
        };
        if let Err(error) = run() {
            sender.send(Err(error)).ok();
        }
    })?;
    Ok(chunks)
}

/// Whether another pass makes sense.
fn pass(
    material: &Material,
    adapter: &mut Adapter,
    timed: bool,
    denied_too: bool,
    sender: &SyncSender<Result<Chunk>>,
    cancel: &Cancel,
) -> Result<bool> {
    let (mut any, mut wanted) = (false, true);
    let without: &[&str] = if adapter.is_for_a_broker() { &rows::NOT_SENT } else { &[] };
    material.scan(without, cancel, &mut |batch| {
        let mut items = std::collections::VecDeque::with_capacity(batch.num_rows());
        for (row, stored) in
            rows::read(&batch)?.enumerate().filter(|(_, stored)| denied_too || !stored.denied)
        {
            let rows::Stored { seq, time, connection, mut message, .. } = stored;
            let fate = adapter.adapt(&mut message, connection);
            items.push_back(Item {
                row,
                seq: if timed { seq } else { 0 },
                time: timed.then_some(time),
                message,
                fate,
            });
        }
        any |= items.iter().any(|item| item.fate.is_ok());
        wanted = items.is_empty() || sender.send(Ok(Chunk { batch, items })).is_ok();
        Ok(wanted)
    })?;
    Ok(any && wanted)
}
