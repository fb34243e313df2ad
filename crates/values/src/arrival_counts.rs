//! How many messages arrived in each bucket of time, and over which connections.

use std::collections::BTreeSet;

use foldhash::HashMap;

#[derive(Default)]
pub struct ArrivalCounts {
    pub counts: HashMap<i64, u64>,
    pub connections: BTreeSet<String>,
}

impl ArrivalCounts {
    pub fn add(&mut self, bucket: i64, connection: &str, count: u64) {
        *self.counts.entry(bucket).or_default() += count;
        if !self.connections.contains(connection) {
            self.connections.insert(connection.into());
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        other.counts.into_iter().for_each(|(bucket, count)| *self.counts.entry(bucket).or_default() += count);
        self.connections.extend(other.connections);
        self
    }
}
