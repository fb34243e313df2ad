//! A log of one topic, which it does not name: a time, perhaps a separator such as `::`, and the payload.

use super::start::{Start, after_time};
use super::topic_end::{first_word, has_levels, may_start_topic};
use crate::column::Column;
use model::error::{Result, bail, quoted};

pub const NAME_TOPIC: &str = "if the log names no topic, pass topic='plant/oven'";
const STATE_LAYOUT: &str = "state the layout as for mosquitto_sub -F, as in line_format='%I %p'";

fn is_separator(word: &[u8]) -> bool {
    str::from_utf8(word)
        .is_ok_and(|word| !word.is_empty() && word.chars().all(|c| ":;,|-=>~*–—→»".contains(c)))
}

/// Whether a word that follows a time is rather a separator, or a reading before its unit.
pub fn is_unlikely_topic(word: &[u8]) -> bool {
    is_separator(word)
        || (word.contains(&b'.') && str::from_utf8(word).is_ok_and(|word| word.parse::<f64>().is_ok()))
}

#[derive(Default)]
pub struct TimedPayloads {
    /// That of the first line, which may have none.
    separator: Option<Vec<u8>>,
}

impl TimedPayloads {
    pub(super) fn start(&mut self, line: &[u8]) -> Result<Option<Start>> {
        let Some((time, _, rest)) = after_time(line) else {
            if self.separator.is_none() {
                bail!(InvalidInput, "it does not begin with a time and a space; {STATE_LAYOUT}");
            }
            return Ok(None);
        };
        let word = first_word(rest);
        let separator = self.separator.get_or_insert_with(|| {
            if word.len() < rest.len() && is_separator(word) { word.into() } else { Vec::new() }
        });
        let payload = match &separator[..] {
            [] => rest,
            separator if separator == word => rest.get(word.len() + 1..).unwrap_or_default(),
            _ => bail!(InvalidInput, "it lacks the separator that the first line has; {STATE_LAYOUT}"),
        };
        let word = first_word(payload);
        if word.len() < payload.len() && may_start_topic(payload) && has_levels(word) {
            bail!(
                InvalidInput,
                "{} looks like its own topic; if so, name no topic for the file, and if not, {STATE_LAYOUT}",
                quoted(&String::from_utf8_lossy(word))
            );
        }
        let mut start = Start { payload: payload.into(), ..Start::default() };
        start.set(Column::Time, time);
        Ok(Some(start))
    }
}
