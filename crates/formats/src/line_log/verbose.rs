//! The layouts that need no `line_format`: perhaps a time, then the topic and the payload, between spaces or tabs.

use super::start::{STATE_LAYOUT, Start, after_time};
use super::timed_payloads::{NAME_TOPIC, is_unlikely_topic};
use super::topic_end::{TopicEnds, first_word, has_levels};
use crate::column::Column;
use crate::times;
use model::error::{Result, bail, quoted};

/// A serial number can be a topic, too.
fn split_time(line: &[u8]) -> Option<(&[u8], bool, &[u8])> {
    after_time(line)
        .filter(|(time, _, rest)| !time.iter().all(u8::is_ascii_digit) || has_levels(first_word(rest)))
}

pub fn is_first_line(line: &[u8]) -> bool {
    let word = first_word(line);
    let is_topic =
        word.len() < line.len() && word.contains(&b'/') && !word.iter().any(|byte| b",;|\"".contains(byte));
    is_topic || times::starts_like_a_time(line)
}

/// What the first line has shown.
#[derive(Clone, Copy)]
struct Shape {
    is_timed: bool,
    has_tabs: bool,
    ends_with_tab: bool,
}

#[derive(Default)]
pub struct Verbose(Option<Shape>);

impl Verbose {
    pub(super) fn starts_with_time(&self, line: &[u8]) -> bool {
        self.0.is_some_and(|shape| shape.is_timed) && split_time(line).is_some()
    }

    /// `follows_text` says that the payload above is not known to be complete.
    pub(super) fn start(
        &mut self,
        line: &[u8],
        topic_ends: &mut TopicEnds,
        follows_text: bool,
    ) -> Result<Option<Start>> {
        let timed = split_time(line).filter(|_| !topic_ends.is_named(first_word(line)));
        let shape = *self.0.get_or_insert_with(|| Shape {
            is_timed: timed.is_some(),
            has_tabs: timed.map_or(line.get(first_word(line).len()) == Some(&b'\t'), |(_, is_tab, _)| is_tab),
            ends_with_tab: line.ends_with(b"\t"),
        });
        let mut start = Start::default();
        let mut rest = match (timed, shape.is_timed) {
            (Some((time, _, rest)), true) => {
                let word = first_word(rest);
                if is_unlikely_topic(word) && !topic_ends.is_named(word) {
                    bail!(
                        InvalidInput,
                        "{} follows its time, and is hardly a topic; {NAME_TOPIC}, if it is one list it by name, or \
                         else {STATE_LAYOUT}",
                        quoted(&String::from_utf8_lossy(word))
                    );
                }
                start.set(Column::Time, time);
                rest
            }
            (None, true) => return Ok(None),
            (Some(_), false) => bail!(InvalidInput, "some messages have a time and some have none"),
            (None, false) => line,
        };
        let end = if shape.has_tabs {
            let is_empty_payload = memchr::memchr_iter(b'\t', rest).count() == 1;
            rest =
                rest.strip_suffix(b"\t").filter(|_| shape.ends_with_tab && !is_empty_payload).unwrap_or(rest);
            match memchr::memchr_iter(b'\t', rest).take(2).collect::<Vec<_>>()[..] {
                [end] if !times::starts_like_a_time(&rest[..end]) => {
                    Some(end).filter(|end| topic_ends.admits(&rest[..*end]))
                }
                [] => None,
                _ => bail!(
                    InvalidInput,
                    "it has other columns than a date with its time, a topic and a payload; state them as for \
                     mosquitto_sub -F, as in line_format='%I\\t%t\\t%q\\t%p'"
                ),
            }
        } else {
            topic_ends.find(rest)?
        };
        let Some(end) = end else {
            if shape.is_timed {
                bail!(
                    InvalidInput,
                    "no topic and payload, as the options describe them, follow its time; {NAME_TOPIC}, or else {STATE_LAYOUT}"
                );
            }
            return Ok(None);
        };
        let topic = &rest[..end];
        if follows_text
            && !(shape.is_timed || shape.has_tabs || has_levels(topic) || topic_ends.is_named(topic))
        {
            bail!(
                InvalidInput,
                "it is unclear whether {} is a topic, or the rest of the payload above it; list all topics, and those \
                 without a slash by name, as in topics=['plant/#', 'status']",
                quoted(&String::from_utf8_lossy(topic))
            );
        }
        start.set(Column::Topic, topic);
        start.payload = rest[end + 1..].to_vec();
        Ok(Some(start))
    }
}
