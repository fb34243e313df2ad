//! Finds the space between a topic and its payload, both of which may hold spaces.

use super::payload::starts_json;
use super::start::STATE_LAYOUT;
use crate::options::ImportOptions;
use crate::times;
use model::error::{Error, Result, bail, error, quoted};
use model::topic;

const MOST_SPACES: usize = 64;

pub fn first_word(line: &[u8]) -> &[u8] {
    line.split(u8::is_ascii_whitespace).next().unwrap_or_default()
}

pub fn has_levels(word: &[u8]) -> bool {
    word.contains(&b'/') && memchr::memmem::find(word, b"://").is_none()
}

/// False for what is indented or begins like markup.
pub fn may_start_topic(line: &[u8]) -> bool {
    line.first().is_some_and(|first| !b" \t\"<{}[]".contains(first))
}

pub fn unclear() -> Error {
    error!(
        InvalidInput,
        "it is unclear where the topic ends, as topics may hold spaces; list the topics, as in \
         topics=['plant/#', 'a topic/with spaces'], or if every payload starts alike pass payload_starts='{{'"
    )
}

pub struct TopicEnds<'a> {
    filters: &'a [String],
    payload_starts: Option<&'a [u8]>,
    /// A payload did not begin with `payload_starts`, so that proves no longer that a word before it is the topic's.
    has_other_start: bool,
    has_relied_on_start: bool,
}

impl<'a> TopicEnds<'a> {
    pub fn new(options: &'a ImportOptions) -> Self {
        let payload_starts = options.payload_starts.as_deref().map(str::as_bytes);
        Self { filters: &options.topics, payload_starts, has_other_start: false, has_relied_on_start: false }
    }

    pub fn is_named(&self, name: &[u8]) -> bool {
        self.filters.iter().any(|filter| filter.as_bytes() == name)
    }

    pub fn is_matched(&self, name: &[u8]) -> bool {
        self.filters.iter().any(|filter| topic::matches(filter.as_bytes(), name))
    }

    pub fn admits(&self, name: &[u8]) -> bool {
        self.filters.is_empty() || self.is_matched(name)
    }

    /// A wildcard stands for levels without spaces.
    fn is_listed(&self, name: &[u8]) -> bool {
        let spaces = |text: &[u8]| memchr::memchr_iter(b' ', text).count();
        self.filters.iter().any(|filter| {
            topic::matches(filter.as_bytes(), name) && spaces(filter.as_bytes()) == spaces(name)
        })
    }

    /// `None` if `text` does not begin with a topic.
    pub fn find(&mut self, text: &[u8]) -> Result<Option<usize>> {
        let spaces: Vec<usize> = memchr::memchr_iter(b' ', text).take(MOST_SPACES).collect();
        let is_usable = |end: &usize| may_start_topic(text) || self.is_named(&text[..*end]);
        let spaces: Vec<usize> = spaces.into_iter().filter(is_usable).collect();
        let marked = self.payload_starts.and_then(|start| {
            spaces
                .iter()
                .copied()
                .find(|end| text[end + 1..].starts_with(start) && self.admits(&text[..*end]))
        });
        let end = match (marked, &spaces[..]) {
            (Some(end), _) => {
                let last_level = text[..end].rsplit(|byte| *byte == b'/').next().unwrap_or_default();
                self.has_relied_on_start |= last_level.contains(&b' ') && !self.is_listed(&text[..end]);
                Some(end)
            }
            _ if !self.filters.is_empty() => {
                spaces.iter().copied().rfind(|end| self.is_listed(&text[..*end]))
            }
            (_, []) => None,
            (_, [end]) => Some(*end),
            (_, [end, ..]) if starts_json(&text[end + 1..]) => Some(*end),
            _ if times::starts_like_a_time(text) => {
                bail!(InvalidInput, "it begins with a time of an unknown form; {STATE_LAYOUT}")
            }
            _ => return Err(unclear()),
        };
        let Some(end) = end.filter(|end| !self.is_named(&text[..*end])) else { return Ok(end) };
        self.has_other_start |= self.payload_starts.is_some() && marked.is_none();
        if self.has_other_start && self.has_relied_on_start {
            bail!(
                InvalidInput,
                "not every payload starts as the options say, so it is unclear where the topics with spaces end; \
                 list the topics, as in topics=['plant/#', 'a topic/with spaces']"
            );
        }
        let (name, payload) = (&text[..end], &text[end + 1..]);
        let shown = || quoted(&String::from_utf8_lossy(name));
        if times::starts_like_a_time(if starts_json(payload) { name } else { text }) {
            bail!(
                InvalidInput,
                "{} looks like a time, or a part of one; {STATE_LAYOUT}, or if it is a topic list it by name",
                shown()
            );
        } else if marked.is_none() && may_hold_rest_of_topic(payload) {
            bail!(
                InvalidInput,
                "it is unclear whether the topic ends after {}; if so, list that topic by name, and if every payload \
                 starts alike pass payload_starts='{{'",
                shown()
            );
        }
        Ok(Some(end))
    }
}

/// Whether words with levels, or words before a JSON object, lead it.
fn may_hold_rest_of_topic(payload: &[u8]) -> bool {
    let is_doubtful = |space: usize| {
        has_levels(&payload[..space])
            || (payload[space + 1..].starts_with(b"{\"") && starts_json(&payload[space + 1..]))
    };
    may_start_topic(payload) && memchr::memchr_iter(b' ', payload).take(4).any(is_doubtful)
}
