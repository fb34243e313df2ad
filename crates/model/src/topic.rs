//! Topic names and filters, by the MQTT specification.

use std::collections::BTreeSet;

use crate::error::{Result, bail, quoted};

const LONGEST: usize = 65_535;

/// Why `text` cannot be an MQTT string. Brokers may disconnect on these characters, and Mosquitto does.
pub fn string_fault(text: &str) -> Option<&'static str> {
    let forbidden =
        |c: char| c.is_control() || matches!(c as u32, 0xFDD0..=0xFDEF) || c as u32 & 0xFFFE == 0xFFFE;
    if text.len() > LONGEST {
        Some("it is longer than 65,535 bytes")
    } else if text.bytes().fold(false, |odd, byte| odd | !(b' '..=b'~').contains(&byte))
        && text.chars().any(forbidden)
    {
        Some("it holds NUL or another control character")
    } else {
        None
    }
}

fn shape_fault(text: &str) -> Option<&'static str> {
    if text.is_empty() {
        Some("it is empty")
    } else if text.len() > LONGEST || text.contains('\0') {
        string_fault(text)
    } else {
        None
    }
}

/// Accepts every topic that MQTT allows.
pub fn check_name(topic: &str) -> Result<()> {
    let wildcard = has_wildcard(topic).then_some("only filters may hold '+' or '#'");
    match shape_fault(topic).or(wildcard) {
        Some(fault) => bail!(InvalidInput, "invalid topic {}: {fault}", quoted(topic)),
        None => Ok(()),
    }
}

/// Accepts only what every broker takes.
pub fn check_publishable(topic: &str) -> Result<()> {
    check_name(topic)?;
    match string_fault(topic) {
        Some(fault) => bail!(InvalidInput, "invalid topic {}: {fault}", quoted(topic)),
        None => Ok(()),
    }
}

pub fn check_filter(filter: &str) -> Result<()> {
    let fault = if filter.split('/').any(|level| level.len() > 1 && level.contains(['+', '#'])) {
        Some("a wildcard must be a whole level")
    } else if filter.split('/').rev().skip(1).any(|level| level == "#") {
        Some("'#' must be the last level")
    } else {
        shape_fault(filter)
    };
    match fault {
        Some(fault) => bail!(InvalidInput, "invalid topic filter {}: {fault}", quoted(filter)),
        None => Ok(()),
    }
}

/// Whether a valid `filter` matches `topic`.
pub fn matches(filter: &[u8], topic: &[u8]) -> bool {
    if topic.first() == Some(&b'$') && matches!(filter.first(), Some(b'+' | b'#')) {
        return false;
    }
    let mut at = 0;
    for (index, &wanted) in filter.iter().enumerate() {
        match wanted {
            b'#' => return true,
            b'+' => at += topic[at..].iter().position(|&byte| byte == b'/').unwrap_or(topic.len() - at),
            _ if topic.get(at) == Some(&wanted) => at += 1,
            _ => return at == topic.len() && &filter[index..] == b"/#",
        }
    }
    at == topic.len()
}

/// Many valid filters. Those without a wildcard are looked up at once.
pub struct FilterSet {
    exact: foldhash::HashSet<Box<[u8]>>,
    wildcards: Vec<Box<[u8]>>,
}

impl FilterSet {
    pub fn new<'a>(filters: impl Iterator<Item = &'a [u8]>) -> Self {
        let (wildcards, exact): (Vec<_>, Vec<_>) = filters
            .map(Box::<[u8]>::from)
            .partition(|filter| filter.contains(&b'+') || filter.contains(&b'#'));
        Self { exact: exact.into_iter().collect(), wildcards }
    }

    pub fn matches(&self, topic: &[u8]) -> bool {
        self.exact.contains(topic) || self.wildcards.iter().any(|filter| matches(filter, topic))
    }
}

/// A filter that matches `topic`, even if a broker has let a wildcard into it. It may match others too.
pub fn filter_for(topic: &str) -> String {
    topic.split('/').map(|level| if has_wildcard(level) { "+" } else { level }).collect::<Vec<_>>().join("/")
}

pub fn is_shared(filter: &str) -> bool {
    filter.starts_with("$share/")
}

/// The filter that a `$share/group/filter` matches by.
pub fn unshared(filter: &str) -> &str {
    filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, filter)| filter)
}

pub fn has_wildcard(filter: &str) -> bool {
    memchr::memchr2(b'+', b'#', filter.as_bytes()).is_some()
}

/// A wildcard at the start does not match a topic that starts with `$`.
fn hides(wild: &str, system: &str) -> bool {
    wild.starts_with(['+', '#']) && system.starts_with('$')
}

/// Whether some topic matches both filters.
pub fn overlap(first: &str, second: &str) -> bool {
    let (first, second) = (unshared(first), unshared(second));
    let (mut ones, mut others) = (first.split('/'), second.split('/'));
    loop {
        match (ones.next(), others.next()) {
            (None, None) | (Some("#"), _) | (_, Some("#")) => {
                return !hides(first, second) && !hides(second, first);
            }
            (Some(one), Some(other)) if one == other || one == "+" || other == "+" => {}
            _ => return false,
        }
    }
}

/// Whether `wide` matches every topic that `narrow` does.
fn includes(wide: &str, narrow: &str) -> bool {
    let (mut wides, mut narrows) = (wide.split('/'), narrow.split('/'));
    loop {
        match (wides.next(), narrows.next()) {
            (None, None) | (Some("#"), _) => return !hides(wide, narrow),
            (Some(one), Some(other)) if one == other || (one == "+" && other != "#") => {}
            _ => return false,
        }
    }
}

/// The filters that share a topic with another of them.
pub fn overlapping<'a>(filters: impl IntoIterator<Item = &'a String>) -> BTreeSet<&'a String> {
    let filters: Vec<&String> = filters.into_iter().collect();
    // Two plain filters never overlap, which keeps a long list of exact topics cheap.
    let special = filters.iter().filter(|filter| has_wildcard(filter) || is_shared(filter));
    let pairs = special.flat_map(|one| filters.iter().map(move |other| [*one, *other]));
    pairs.filter(|[one, other]| one != other && overlap(one, other)).flatten().collect()
}

/// The fewest of `filters` that match the same topics as all of them.
pub fn without_redundant<'a>(filters: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let filters: BTreeSet<&str> = filters.into_iter().collect();
    let wild: Vec<&str> = filters.iter().copied().filter(|filter| has_wildcard(filter)).collect();
    let is_needed = |filter: &&str| !wild.iter().any(|wide| wide != filter && includes(wide, filter));
    filters.into_iter().filter(is_needed).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(levels: &[&str], depth: u32) -> Vec<String> {
        let mut found: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
        if depth > 1 {
            let tails = all(levels, depth - 1);
            found.extend(
                levels.iter().flat_map(|level| tails.iter().map(move |tail| format!("{level}/{tail}"))),
            );
        }
        found
    }

    #[test]
    fn matching_follows_the_specification() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/#", "ab", false),
            ("a/+", "a/", true),
            ("a/+", "a", false),
            ("+/+", "/a", true),
            ("a/+/#", "a/b", true),
            ("#", "$SYS/a", false),
            ("+/a", "$SYS/a", false),
            ("$SYS/#", "$SYS/a", true),
            ("a/+", "a/$b", true),
        ] {
            assert_eq!(matches(filter.as_bytes(), topic.as_bytes()), expected, "{filter} {topic}");
        }
    }

    #[test]
    fn filters_relate_as_the_topics_that_they_match_do() {
        let topics = all(&["a", "b", "", "$s"], 4);
        let mut filters = all(&["a", "$s", "+", "#"], 3);
        filters.retain(|filter| check_filter(filter).is_ok());
        let hit = |filter: &String, topic: &String| matches(filter.as_bytes(), topic.as_bytes());
        for first in &filters {
            for second in &filters {
                let is_shared = topics.iter().any(|topic| hit(first, topic) && hit(second, topic));
                assert_eq!(overlap(first, second), is_shared, "{first} {second}");
                let needed = without_redundant([first.as_str(), second.as_str()]);
                for topic in &topics {
                    let is_wanted = hit(first, topic) || hit(second, topic);
                    assert_eq!(
                        needed.iter().any(|filter| hit(filter, topic)),
                        is_wanted,
                        "{first} {second} {topic}"
                    );
                }
            }
        }
    }

    #[test]
    fn only_a_filter_within_another_is_redundant() {
        let needed = without_redundant(["a/#", "a/+/c", "a", "+/status", "b/status", "$SYS/status"]);
        assert_eq!(Vec::from_iter(&needed), ["$SYS/status", "+/status", "a/#"]);
        assert_eq!(Vec::from_iter(overlapping(&needed)), ["+/status", "a/#"]);
    }
}
