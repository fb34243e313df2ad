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
use store::MessageSet;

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
            let mut pass = |messages: &MessageSet, timed| {
                pass(messages, &mut adapter, timed, denied_too, &sender, &cancel)
            };
            primer.map(|primer| pass(&primer, false)).transpose()?;
            (0..loops).map(|_| pass(&messages, true)).find(|again| again != &Ok(true)).transpose()
        };
        if let Err(error) = run() {
            sender.send(Err(error)).ok();
        }
    })?;
    Ok(chunks)
}

/// Whether another pass makes sense.
fn pass(
    messages: &MessageSet,
    adapter: &mut Adapter,
    timed: bool,
    denied_too: bool,
    sender: &SyncSender<Result<Chunk>>,
    cancel: &Cancel,
) -> Result<bool> {
    let (mut any, mut wanted) = (false, true);
    let without: &[&str] = if adapter.is_for_a_broker() { &NOT_SENT } else { &[] };
    messages.scan_stored(without, cancel, &mut |batch| {
        let mut items = std::collections::VecDeque::with_capacity(batch.num_rows());
        for (row, stored) in
            stored_messages(&batch)?.enumerate().filter(|(_, stored)| denied_too || !stored.denied)
        {
            let StoredMessage { seq, time, connection, mut message, .. } = stored;
            let changes = adapter.adapt(&mut message, connection);
            items.push_back(Item {
                row,
                seq: if timed { seq } else { 0 },
                time: timed.then_some(time),
                message,
                changes,
            });
        }
        any |= items.iter().any(|item| item.changes.is_ok());
        wanted = items.is_empty() || sender.send(Ok(Chunk { batch, items })).is_ok();
        Ok(wanted)
    })?;
    Ok(any && wanted)
}
