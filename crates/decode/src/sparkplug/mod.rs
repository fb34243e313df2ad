//! Sparkplug B: its topics, its metrics, and the births that give their names and types.

mod births;
mod metrics;
mod wire;

pub use births::{Birth, Births};
pub use metrics::{Metric, as_map};
pub(crate) use metrics::{looks_like_one, metrics};

pub const NAMESPACE: &str = "spBv1.0/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageType {
    Birth,
    Data,
    Death,
    Command,
}

/// `spBv1.0/group/type/node[/device]`. A bridge may have put levels in front.
#[derive(Clone, Copy)]
pub struct Topic<'a> {
    /// All before the type.
    pub group: &'a str,
    pub kind: MessageType,
    pub node: &'a str,
    pub device: Option<&'a str>,
}

impl<'a> Topic<'a> {
    pub fn parse(topic: &'a str) -> Option<Self> {
        let kind = |level: &str, sender: char| match level.strip_prefix(sender)? {
            "BIRTH" => Some(MessageType::Birth),
            "DATA" => Some(MessageType::Data),
            "DEATH" => Some(MessageType::Death),
            "CMD" => Some(MessageType::Command),
            _ => None,
        };
        let (rest, last) = topic.rsplit_once('/')?;
        let (rest, before_last) = rest.rsplit_once('/')?;
        if let Some(kind) = kind(before_last, 'N') {
            return Some(Self { group: rest, kind, node: last, device: None });
        }
        let (group, level) = rest.rsplit_once('/')?;
        Some(Self { group, kind: kind(level, 'D')?, node: before_last, device: Some(last) })
    }

    /// The topic on which this node or device sends that type of message.
    pub fn of_kind(&self, kind: MessageType) -> String {
        let kind = match kind {
            MessageType::Birth => "BIRTH",
            MessageType::Data => "DATA",
            MessageType::Death => "DEATH",
            MessageType::Command => "CMD",
        };
        match self.device {
            Some(device) => format!("{}/D{kind}/{}/{device}", self.group, self.node),
            None => format!("{}/N{kind}/{}", self.group, self.node),
        }
    }

    pub fn of_data(&self) -> String {
        self.of_kind(MessageType::Data)
    }

    pub fn of_node(&self) -> Self {
        Self { device: None, ..*self }
    }
}

/// A host application's state, which is JSON.
pub fn is_host_state(topic: &str) -> bool {
    topic.rsplit_once('/').is_some_and(|(start, _)| start.ends_with("spBv1.0/STATE"))
}
