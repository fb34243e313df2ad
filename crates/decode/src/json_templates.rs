//! Finds fields in JSON by comparing it with earlier payloads. A device mostly changes nothing but the values.

use std::ops::Range;

use crate::json_skim::{scalar_end, scalars};
use crate::{Fields, Value, Wanted, json};

const MOST_TEMPLATES: usize = 32;
const LONGEST_PAYLOAD: usize = 64 << 10;

// Costs are counted in bytes that could have been compared in the same time.
/// What a message that is not found here takes, beyond reading its bytes.
const COST_OF_DECODING: isize = 1000;
const COST_OF_MISMATCH: isize = 16;
const COST_OF_LEARNING_A_BYTE: isize = 30;

/// The text before a value, or after the last.
struct FixedText {
    text: Box<[u8]>,
    /// Its first bytes, and which of the sixteen it has.
    head: u128,
    mask: u128,
}

impl FixedText {
    fn new(text: &[u8]) -> Self {
        let packed = |byte: fn(&u8) -> u8| {
            text.iter().take(16).rev().fold(0, |word, next| word << 8 | u128::from(byte(next)))
        };
        Self { text: text.into(), head: packed(|byte| *byte), mask: packed(|_| 0xff) }
    }

    #[inline(always)]
    fn end(&self, json: &[u8], start: usize) -> Option<usize> {
        let rest = json.get(start..)?;
        let is_there = match rest.first_chunk() {
            Some(head) if u128::from_le_bytes(*head) & self.mask != self.head => false,
            Some(_) if self.text.len() <= 16 => true,
            _ => rest.starts_with(&self.text),
        };
        is_there.then_some(start + self.text.len())
    }
}

/// An object with gaps for its numbers, strings, flags and nulls.
struct Template {
    before_gaps: Vec<FixedText>,
    last: FixedText,
    /// For each name its gap, or `None` if it is missing. All is `None` if it takes decoding to tell.
    gaps_of_names: Option<Vec<Option<usize>>>,
}

impl Template {
    fn learn(json: &[u8], names: &[String]) -> Option<Self> {
        let gaps = scalars(json)?;
        let starts = || std::iter::once(0).chain(gaps.iter().map(|gap| gap.end));
        let ends = gaps.iter().map(|gap| gap.start).chain([json.len()]);
        let fixed: Vec<_> = starts().zip(ends).map(|(start, end)| &json[start..end]).collect();
        // With each gap's number in it, the decoder itself tells what a name stands for.
        let mut numbered = fixed[0].to_vec();
        for (gap, text) in fixed[1..].iter().enumerate() {
            numbered.extend(gap.to_string().bytes().chain(text.iter().copied()));
        }
        let with_nulls = fixed.join(&b"null"[..]);
        let [numbered, with_nulls] = [&numbered, &with_nulls].map(|json| json::decode(json, &Wanted::All));
        let (numbered, with_nulls) = (numbered.ok()?, with_nulls.ok()?);
        let gap_of = |name: &String| match Fields::of(&numbered).get(name) {
            Some(Value::Integer(gap)) => Some(Some(*gap as usize)),
            None if Fields::of(&with_nulls).reading(name).is_none() => Some(None),
            _ => None,
        };
        let mut before_gaps: Vec<_> = fixed.into_iter().map(FixedText::new).collect();
        Some(Self {
            last: before_gaps.pop()?,
            before_gaps,
            gaps_of_names: names.iter().map(gap_of).collect(),
        })
    }

    /// The error is how far the payload was read. `gaps` must have room.
    #[inline(always)]
    fn fill(&self, bytes: &[u8], length: usize, gaps: &mut [Range<usize>]) -> Result<(), usize> {
        let mut at = 0;
        for (fixed, gap) in self.before_gaps.iter().zip(gaps) {
            let start = fixed.end(bytes, at).ok_or(at)?;
            at = scalar_end(bytes, start).ok_or(at)?;
            *gap = start..at;
        }
        if self.last.end(bytes, at) == Some(length) { Ok(()) } else { Err(at) }
    }
}

/// For many payloads that have the default decoder. Where they are too unlike, it soon ceases to try.
pub struct JsonTemplates {
    names: Vec<String>,
    /// Those that match often move to the front.
    templates: Vec<Template>,
    gaps: Vec<Range<usize>>,
    /// What it may still spend in vain: a sixteenth of what decoding takes, and half of what it has spared.
    credit: isize,
}

/// The fields of one payload, by the place of their names.
pub struct ScalarFields<'t, 'a> {
    json: &'a [u8],
    gaps: &'t [Range<usize>],
    gaps_of_names: &'t [Option<usize>],
}

impl<'a> ScalarFields<'_, 'a> {
    /// As it is written. `None` if the payload lacks it, and says nothing else about it.
    #[inline]
    pub fn text(&self, name: usize) -> Option<&'a [u8]> {
        self.gaps_of_names[name].map(|gap| &self.json[self.gaps[gap].clone()])
    }
}

impl JsonTemplates {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, templates: Vec::new(), gaps: Vec::new(), credit: 0 }
    }

    /// The payload is the first `length` of `bytes`; more of them make it faster. `None` if it must be decoded.
    #[inline]
    pub fn find<'a>(&mut self, bytes: &'a [u8], length: usize) -> Option<ScalarFields<'_, 'a>> {
        if length > LONGEST_PAYLOAD || !bytes[..length].starts_with(b"{") {
            return None;
        }
        let cost_of_decoding = length as isize + COST_OF_DECODING;
        self.credit += cost_of_decoding / 16;
        let mut place = 0;
        loop {
            if self.credit < 0 {
                return None;
            }
            let Some(template) = self.templates.get(place) else { return self.learn(&bytes[..length]) };
            match template.fill(bytes, length, &mut self.gaps) {
                Ok(()) => break,
                Err(read) => self.credit -= read as isize + COST_OF_MISMATCH,
            }
            place += 1;
        }
        if place > 0 {
            self.templates.swap(place, place - 1);
        }
        let Some(gaps_of_names) = &self.templates[place.saturating_sub(1)].gaps_of_names else {
            self.credit -= length as isize;
            return None;
        };
        self.credit += cost_of_decoding / 2;
        Some(ScalarFields { json: bytes, gaps: &self.gaps, gaps_of_names })
    }

    #[cold]
    fn learn<T>(&mut self, json: &[u8]) -> Option<T> {
        let cost = COST_OF_LEARNING_A_BYTE * json.len() as isize;
        if self.credit >= cost {
            self.credit -= cost;
            let template = Template::learn(json, &self.names)?;
            self.gaps.resize(self.gaps.len().max(template.before_gaps.len()), 0..0);
            self.templates.truncate(MOST_TEMPLATES - 1);
            self.templates.push(template);
        }
        None
    }
}
