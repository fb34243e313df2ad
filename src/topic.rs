//! Topic names and filters, by the MQTT specification.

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

/// Accepts whatever a broker might deliver.
pub fn check_name(topic: &str) -> Result<()> {
    let wildcard = memchr::memchr2(b'+', b'#', topic.as_bytes()).map(|_| "only filters may hold '+' or '#'");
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

/// The narrowest filter that covers both, if some topic matches both.
pub fn merge(first: &str, second: &str) -> Option<String> {
    let hides = |wild: &str, system: &str| wild.starts_with(['+', '#']) && system.starts_with('$');
    if hides(first, second) || hides(second, first) {
        return None;
    }
    let (mut first, mut second) = (first.split('/'), second.split('/'));
    let mut levels = Vec::new();
    loop {
        match (first.next(), second.next()) {
            (None, None) => break,
            (Some("#"), _) | (_, Some("#")) => {
                levels.push("#");
                break;
            }
            (Some("+"), Some(_)) | (Some(_), Some("+")) => levels.push("+"),
            (Some(one), Some(other)) if one == other => levels.push(one),
            _ => return None,
        }
    }
    Some(levels.join("/"))
}

/// Filters that match all that `filters` do, no topic twice: brokers differ on how many copies an overlap gives.
pub fn cover<'a>(filters: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut cover: Vec<String> = Vec::new();
    for filter in filters {
        let mut filter = filter.to_owned();
        while let Some((index, merged)) =
            cover.iter().enumerate().find_map(|(index, other)| Some((index, merge(&filter, other)?)))
        {
            cover.swap_remove(index);
            filter = merged;
        }
        cover.push(filter);
    }
    cover.sort();
    cover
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
    fn a_cover_matches_every_wanted_topic_exactly_once() {
        let topics = all(&["a", "b", "", "$s"], 3);
        let mut filters = all(&["a", "$s", "+", "#"], 3);
        filters.retain(|filter| check_filter(filter).is_ok());
        let hits = |filters: &[String], topic: &str| {
            filters.iter().filter(|filter| matches(filter.as_bytes(), topic.as_bytes())).count()
        };
        for (index, first) in filters.iter().enumerate() {
            for second in &filters {
                let wanted = [first.clone(), second.clone(), filters[index * 7 % filters.len()].clone()];
                let cover = cover(wanted.iter().map(String::as_str));
                for topic in &topics {
                    assert!(
                        (hits(&wanted, topic).min(1)..=1).contains(&hits(&cover, topic)),
                        "{wanted:?} {topic}"
                    );
                }
            }
        }
    }
}
