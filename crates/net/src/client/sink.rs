//! Turns what the session hands over into rows, saved state, events and log lines.

use std::time::Duration;
use store::EventKind;

use model::error::quoted;
use model::message::{Delivery, Direction, Message, Record};
use session::{Change, Granted, Notice, Sink};

use super::connect::Dialer;
use super::identity;
use super::request::PendingRequests;
use crate::intake::Intake;
use model::rules::Origin;
use process::log::{Level, log};
use store::Queue;

pub struct StoreSink<'a> {
    pub dialer: &'a Dialer,
    pub intake: &'a mut Intake,
    pub queue: Option<&'a mut Queue>,
    pub requests: &'a mut PendingRequests,
    pub session_key: Option<&'a str>,
    pub time: i64,
}

impl StoreSink<'_> {
    fn describe_downgrade(&self, granted: Granted) -> String {
        let (qos, expiry) = (self.dialer.options.qos, self.dialer.session_expiry);
        let span = |seconds: u32| {
            jiff::SignedDuration::try_from(Duration::from_secs(seconds.into())).unwrap_or_default()
        };
        let lower = granted
            .qos
            .filter(|granted| *granted < qos)
            .map(|granted| format!("QoS {granted} instead of {qos}"));
        let shorter =
            granted.session_expiry.filter(|granted| *granted < expiry && self.session_key.is_some());
        let shorter =
            shorter.map(|granted| format!("a session of {:#} instead of {:#}", span(granted), span(expiry)));
        let both: Vec<String> = lower.into_iter().chain(shorter).collect();
        format!("the broker grants {}, on MQTT {}", both.join(" and "), granted.protocol.as_str())
    }
}

impl Sink for StoreSink<'_> {
    fn has_room(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| !queue.is_full())
    }

    fn received(&mut self, message: Message, delivery: Delivery, is_snapshot: bool) {
        let record = Record { message, time: self.time, delivery, ..Record::default() };
        self.requests.offer(&record);
        if is_snapshot {
            self.intake.take_snapshot(record, self.queue.as_deref_mut());
        } else {
            self.intake.take(record, Origin::default(), self.queue.as_deref_mut());
        }
    }

    fn published(&mut self, message: Message) {
        let record =
            Record { message, time: self.time, direction: Direction::Published, ..Record::default() };
        self.intake.take(record, Origin::default(), self.queue.as_deref_mut());
    }

    fn duplicate(&mut self) {
        self.intake.counts.received += 1;
        self.intake.counts.duplicates += 1;
    }

    fn unstorable(&mut self, reason: &'static str) {
        self.intake.counts.received += 1;
        self.intake.count_drop(reason);
    }

    fn save(&mut self, change: Change) {
        if let Some((queue, key)) = self.queue.as_deref_mut().zip(self.session_key) {
            identity::save(queue, key, change);
        }
    }

    fn notice(&mut self, notice: Notice) {
        let (kind, text) = match notice {
            Notice::SessionLost => {
                self.intake.event(EventKind::SessionLost, self.dialer.address.url(), None, self.queue.as_deref_mut());
                (None, "the broker has lost our session, and what it kept for us".into())
            }
            Notice::Downgraded(granted) => (Some(EventKind::Downgraded), self.describe_downgrade(granted)),
            Notice::SubscriptionRefused { filter, reason } => {
                (Some(EventKind::Refused), format!("the broker refused the subscription to {}: {reason}", quoted(&filter)))
            }
            Notice::UnreadableProperties => {
                (Some(EventKind::Malformed), "a message is stored without its properties, which cannot be read".into())
            }
            Notice::SharingUnconfirmed => (
                None,
                "MQTT 3.1.1 cannot say whether the broker has shared subscriptions; if it has none, as NATS, \
                 RabbitMQ and Aedes do not, nothing will be recorded"
                    .into(),
            ),
            Notice::CopiesIndistinguishable(first, second) => (
                None,
                format!(
                    "{} and {} overlap, and this connection has no subscription identifiers; a broker that sends \
                     a copy for each, as NATS does, will double the rows that match both",
                    quoted(&first),
                    quoted(&second)
                ),
            ),
        };
        log(Level::Warning, format!("{}: {text}", self.intake.name));
        if let Some(kind) = kind {
            self.intake.event(kind, text, None, self.queue.as_deref_mut());
        }
    }
}
