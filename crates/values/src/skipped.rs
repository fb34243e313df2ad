//! What was present and could not be used.

use std::borrow::Cow;

use decode::Undecodable;
use model::error::quoted;
use serde::{Deserialize, Serialize};

/// Further causes are only counted.
const MOST_CAUSES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Skipped {
    pub count: u64,
    causes: Vec<Cause>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Cause {
    /// `None` for the whole payload.
    field: Option<String>,
    /// Completes "… is".
    reason: Cow<'static, str>,
    count: u64,
    first_topic: String,
}

impl Skipped {
    pub(crate) fn payload(&mut self, Undecodable(reason): Undecodable, topic: &str) {
        self.add(None, reason, 1, topic);
    }

    pub(crate) fn value(&mut self, field: &str, reason: &'static str, topic: &str) {
        self.add(Some(field), reason, 1, topic);
    }

    pub(crate) fn add(
        &mut self,
        field: Option<&str>,
        reason: impl Into<Cow<'static, str>>,
        count: u64,
        topic: &str,
    ) {
        let reason = reason.into();
        self.count += count;
        let has_room = self.causes.len() < MOST_CAUSES && count > 0;
        match self.causes.iter_mut().find(|cause| cause.reason == reason && cause.field.as_deref() == field) {
            Some(cause) => cause.count += count,
            None if has_room => self.causes.push(Cause {
                field: field.map(Into::into),
                reason,
                count,
                first_topic: topic.into(),
            }),
            None => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        let total = self.count + other.count;
        other.causes.iter().for_each(|cause| {
            self.add(cause.field.as_deref(), cause.reason.clone(), cause.count, &cause.first_topic)
        });
        self.count = total;
    }

    /// Each cause in words, with its count.
    pub fn reasons(&self) -> Vec<(String, u64)> {
        let describe = |Cause { field, reason, count, first_topic }: &Cause| {
            let subject = field.as_deref().map_or("the payload".into(), quoted);
            (format!("{subject} is {reason}, as on {}", quoted(first_topic)), *count)
        };
        self.causes.iter().map(describe).collect()
    }
}
