//! How all of one recorder's topics begin. A read of other topics need not open its files.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

const MOST: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicPrefixes {
    /// It says nothing of the files that begin before this.
    pub first_seq: i64,
    /// None begins with another.
    prefixes: BTreeSet<String>,
}

/// How every topic begins that matches.
pub fn prefix_of(filter: &str) -> &str {
    // `a/#` matches `a` too.
    filter.find(['+', '#']).map_or(filter, |wildcard| filter[..wildcard].trim_end_matches('/'))
}

impl TopicPrefixes {
    pub fn new(first_seq: i64) -> Self {
        Self { first_seq, prefixes: BTreeSet::new() }
    }

    fn covers(&self, topic: &str) -> bool {
        let mut before = self.prefixes.range::<str, _>((Bound::Unbounded, Bound::Included(topic)));
        before.next_back().is_some_and(|prefix| topic.starts_with(prefix))
    }

    pub fn add(&mut self, topic: &str) {
        if self.covers(topic) {
            return;
        }
        self.prefixes.retain(|prefix| !prefix.starts_with(topic));
        self.prefixes.insert(topic.into());
        while self.prefixes.len() > MOST {
            let longest = self.prefixes.iter().map(String::len).max().unwrap_or(1);
            for prefix in std::mem::take(&mut self.prefixes) {
                let shorter = &prefix[..prefix.floor_char_boundary(longest - 1)];
                if !self.covers(shorter) {
                    self.prefixes.insert(shorter.into());
                }
            }
        }
    }

    pub fn may_match(&self, filters: &[String]) -> bool {
        let mut wanted = filters.iter().map(|filter| prefix_of(filter));
        wanted.any(|wanted| {
            self.covers(wanted) || self.prefixes.iter().any(|prefix| prefix.starts_with(wanted))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_prefixes_cover_every_topic_and_tell_another_site_apart() {
        let topics =
            Vec::from_iter((0..5000_u64).map(|number| format!("süd/{}/ö{number}", number * 7919 % 1000)));
        let mut known = TopicPrefixes::new(1);
        topics.iter().for_each(|topic| known.add(topic));
        assert!(known.prefixes.len() <= MOST);
        assert!(topics.iter().all(|topic| known.may_match(std::slice::from_ref(topic))));
        let may_match = |filter: &str| known.may_match(&[filter.into()]);
        assert_eq!(
            ["#", "+/1/+", "süd/#", "nord/#", "südost/1"].map(may_match),
            [true, true, true, false, false]
        );
    }
}
