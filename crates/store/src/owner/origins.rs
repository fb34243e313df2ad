//! How far each stash that is forwarded here has come. A message beyond that is new, and needs no look into the tables.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::tables::Notes;

const NOTE_PREFIX: &str = "origin/";
/// Any publisher can name an origin. The messages of further ones are all looked up.
const MOST_ORIGINS: usize = 10_000;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Origin {
    last_seq: i64,
    most_ahead: i64,
}

#[derive(Default)]
pub struct Origins {
    known: HashMap<String, Origin>,
    changed: Vec<String>,
}

impl Origins {
    pub fn load(notes: &Notes) -> Self {
        let saved = notes.iter().filter_map(|(key, json)| {
            Some((key.strip_prefix(NOTE_PREFIX)?.into(), serde_json::from_str(json).ok()?))
        });
        Self { known: saved.collect(), changed: Vec::new() }
    }

    /// `ahead` is by how much the message's original time is later than its arrival. `None` if it is new, and otherwise
    /// the most of that so far.
    pub fn see(&mut self, stash: &str, seq: i64, ahead: i64) -> Option<i64> {
        if !self.known.contains_key(stash) && self.known.len() < MOST_ORIGINS {
            self.known.insert(stash.into(), Origin::default());
        }
        let Some(origin) = self.known.get_mut(stash) else { return Some(ahead) };
        let is_new = seq > origin.last_seq;
        *origin = Origin { last_seq: origin.last_seq.max(seq), most_ahead: origin.most_ahead.max(ahead) };
        if !self.changed.iter().any(|name| name == stash) {
            self.changed.push(stash.into());
        }
        (!is_new).then_some(origin.most_ahead)
    }

    /// They commit with the messages.
    pub fn take_notes(&mut self) -> impl Iterator<Item = (String, String)> {
        let note = |stash: String| {
            Some((format!("{NOTE_PREFIX}{stash}"), serde_json::to_string(self.known.get(&stash)?).ok()?))
        };
        self.changed.drain(..).filter_map(note)
    }
}
