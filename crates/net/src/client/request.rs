//! PendingRequests that wait for their reply.

use bytes::Bytes;
use model::message::{Delivery, Record};
use tokio::sync::oneshot;

pub struct PendingRequest {
    pub reply_topic: String,
    pub correlation_data: Option<Bytes>,
    /// Set once the request is on its way, as nothing earlier can be its reply.
    pub answer: Option<oneshot::Sender<Record>>,
}

#[derive(Default)]
pub struct PendingRequests {
    waiting: Vec<(u64, PendingRequest)>,
    added: u64,
}

impl PendingRequests {
    pub fn add(&mut self, request: PendingRequest) -> u64 {
        self.added += 1;
        self.waiting.push((self.added, request));
        self.added
    }

    pub fn remove(&mut self, number: u64) {
        self.waiting.retain(|(other, _)| *other != number);
    }

    pub fn expect_reply(&mut self, number: u64) -> oneshot::Receiver<Record> {
        let (answer, reply) = oneshot::channel();
        self.waiting
            .iter_mut()
            .find(|(other, _)| *other == number)
            .map(|(_, request)| request.answer.insert(answer));
        reply
    }

    pub fn reply_topics(&self) -> impl Iterator<Item = &String> {
        self.waiting.iter().map(|(_, request)| &request.reply_topic)
    }

    /// Answers the oldest request that this message fits. Some responders leave out the correlation data.
    pub fn offer(&mut self, record: &Record) {
        let correlation = || record.message.properties.as_ref()?.correlation_data.as_ref();
        let fits = |request: &&mut PendingRequest| {
            request.answer.is_some()
                && record.delivery != Delivery::Retained
                && request.reply_topic == *record.message.topic
                && correlation()
                    .is_none_or(|data| request.correlation_data.as_ref().is_none_or(|ours| ours == data))
        };
        if let Some(answer) = self
            .waiting
            .iter_mut()
            .map(|(_, request)| request)
            .find(fits)
            .and_then(|request| request.answer.take())
        {
            answer.send(record.clone()).ok();
        }
    }
}
