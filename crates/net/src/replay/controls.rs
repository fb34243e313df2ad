//! Sparkplug messages that act on a plant: they move machines, or tell it that a node or a host has gone.

use std::collections::BTreeMap;

use columns::{NOT_SENT, stored_messages};
use decode::sparkplug::{self, MessageType, Topic};
use model::cancel::Cancel;
use model::error::Result;
use query::MessageSet;

use super::ReplayOptions;
use super::adapt::Origins;
use crate::target::{self, Target};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Control {
    Command,
    Death,
    HostState,
}

impl Control {
    pub fn of(topic: &str) -> Option<Self> {
        // Before Sparkplug 3.0, a host's state lay outside the namespace.
        if sparkplug::is_host_state(topic) || topic.strip_prefix("STATE/").is_some_and(|id| !id.contains('/'))
        {
            return Some(Self::HostState);
        }
        match Topic::parse(topic).filter(|parsed| parsed.group.contains(sparkplug::NAMESPACE))?.kind {
            MessageType::Command => Some(Self::Command),
            MessageType::Death => Some(Self::Death),
            MessageType::Birth | MessageType::Data => None,
        }
    }

    pub fn why_left_out(self) -> &'static str {
        match self {
            Self::Command => "Sparkplug commands that may be from this broker, without allow_commands",
            Self::Death => "Sparkplug deaths that may be from this broker, without allow_commands",
            Self::HostState => "Sparkplug host states that may be from this broker, without allow_commands",
        }
    }
}

#[derive(Default)]
pub struct ControlCounts {
    pub by_kind: BTreeMap<Control, u64>,
    /// Those of them that the replay would leave out.
    pub left_out: u64,
}

/// Counts them in all loops of a replay, or in one of an endless one. It does not connect to the target.
pub fn count_controls(
    messages: &MessageSet,
    target: Option<Target>,
    options: &ReplayOptions,
    cancel: &Cancel,
) -> Result<ControlCounts> {
    let (mut counts, mut origins) = (ControlCounts::default(), Origins::new(target, options));
    let primer = messages.retained_before().filter(|_| options.prime);
    for (part, times) in
        primer.iter().map(|primer| (primer, 1)).chain([(messages, options.loops.unwrap_or(1))])
    {
        part.scan_stored(&NOT_SENT, cancel, &mut |batch| {
            for mut stored in stored_messages(&batch)?.filter(|stored| options.denied_too || !stored.denied) {
                target::remap(&mut stored.message, &options.remap);
                let Some(control) = Control::of(&stored.message.topic) else { continue };
                let count = counts.by_kind.entry(control).or_default();
                *count = count.saturating_add(times);
                if origins.withholds_controls(stored.connection) {
                    counts.left_out = counts.left_out.saturating_add(times);
                }
            }
            Ok(true)
        })?;
    }
    Ok(counts)
}
