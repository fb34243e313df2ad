//! Reads ahead of the replay, a few batches at a time.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow_array::RecordBatch;

use super::adapt::{Adaptation, Adapter};
use columns::{NOT_SENT, StoredMessage, stored_messages};
use model::cancel::Cancel;
use model::error::Result;
use model::message::Message;
use process::runtime::spawn_thread;
use query::{MessageSet, NeededBirth};

pub struct Item {
    pub row: usize,
    /// Zero for a primed message, which is no place to resume from.
    pub seq: i64,
    pub time: Option<i64>,
    pub message: Message,
    pub changes: Adaptation,
}

pub struct Chunk {
    pub batch: RecordBatch,
    pub items: std::collections::VecDeque<Item>,
}

/// Adds the topics to which a message may be sent with the retain flag.
fn find_retained_topics(
    messages: &MessageSet,
    adapter: &mut Adapter,
    topics: &mut BTreeSet<String>,
    cancel: &Cancel,
) -> Result<()> {
    messages.retained_part().as_ref().unwrap_or(messages).scan_stored(&NOT_SENT, cancel, &mut |batch| {
        for mut stored in stored_messages(&batch)?.filter(|stored| stored.message.retain) {
            if adapter.adapt(&mut stored.message, stored.connection).is_ok() && stored.message.retain {
                topics.insert(stored.message.topic.to_string());
            }
        }
        Ok(true)
    })
}

pub fn start(
    messages: std::sync::Arc<MessageSet>,
    mut adapter: Adapter,
    options: &super::ReplayOptions,
    cancel: Cancel,
) -> Result<Receiver<Result<Chunk>>> {
    let (sender, chunks) = sync_channel(4);
    let (prime, loops, denied_too) = (options.prime, options.loops.unwrap_or(u64::MAX), options.denied_too);
    spawn_thread("feed", move || {
        let mut run = || {
            let primer = messages.retained_before().filter(|_| prime);
            if adapter.spares_retained() {
                let mut topics = BTreeSet::new();
                for part in primer.iter().chain([&*messages]) {
                    find_retained_topics(part, &mut adapter, &mut topics, &cancel)?;
                }
                adapter.find_occupied(topics)?;
            }
            let births = if prime { messages.needed_births(&cancel)? } else { Vec::new() };
            let mut feeder = Feeder { adapter: &mut adapter, denied_too, sender: &sender, has_sent: false };
            primer.map(|primer| feeder.pass(&primer, &[], false, &cancel)).transpose()?;
            (0..loops)
                .map(|_| feeder.pass(&messages, &births, true, &cancel))
                .find(|again| again != &Ok(true))
                .transpose()
        };
        if let Err(error) = run() {
            sender.send(Err(error)).ok();
        }
    })?;
    Ok(chunks)
}

struct Feeder<'a> {
    adapter: &'a mut Adapter,
    denied_too: bool,
    sender: &'a SyncSender<Result<Chunk>>,
    has_sent: bool,
}

impl Feeder<'_> {
    /// Says whether another pass makes sense.
    fn pass(
        &mut self,
        messages: &MessageSet,
        mut births: &[NeededBirth],
        timed: bool,
        cancel: &Cancel,
    ) -> Result<bool> {
        let (without, mut wanted): (&[&str], _) =
            (if self.adapter.is_for_a_broker() { &NOT_SENT } else { &[] }, true);
        self.has_sent = false;
        messages.scan_stored(without, cancel, &mut |mut batch| {
            while let Some((birth, rest)) = births.split_first() {
                let is_next = |stored: StoredMessage| {
                    birth.before.is_none_or(|before| before == (stored.time, stored.seq))
                };
                let Some(row) = stored_messages(&batch)?.position(is_next) else { break };
                self.send(batch.slice(0, row), timed)?;
                self.send(birth.row.clone(), false)?;
                (batch, births) = (batch.slice(row, batch.num_rows() - row), rest);
            }
            wanted = self.send(batch, timed)?;
            Ok(wanted)
        })?;
        Ok(self.has_sent && wanted)
    }

    /// Says whether the replay still takes messages.
    fn send(&mut self, batch: RecordBatch, timed: bool) -> Result<bool> {
        let mut items = std::collections::VecDeque::with_capacity(batch.num_rows());
        for (row, stored) in
            stored_messages(&batch)?.enumerate().filter(|(_, stored)| self.denied_too || !stored.denied)
        {
            let StoredMessage { seq, time, connection, mut message, .. } = stored;
            let changes = self.adapter.adapt(&mut message, connection);
            items.push_back(Item {
                row,
                seq: if timed { seq } else { 0 },
                time: timed.then_some(time),
                message,
                changes,
            });
        }
        self.has_sent |= items.iter().any(|item| item.changes.is_ok());
        Ok(items.is_empty() || self.sender.send(Ok(Chunk { batch, items })).is_ok())
    }
}
