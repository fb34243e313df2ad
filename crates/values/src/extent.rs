//! The least and the greatest of some times or `seq`s.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub least: i64,
    pub greatest: i64,
}

/// Of no number.
impl Default for Extent {
    fn default() -> Self {
        Self { least: i64::MAX, greatest: i64::MIN }
    }
}

impl FromIterator<i64> for Extent {
    fn from_iter<I: IntoIterator<Item = i64>>(numbers: I) -> Self {
        let mut extent = Self::default();
        numbers.into_iter().for_each(|number| extent.include(number));
        extent
    }
}

impl Extent {
    #[inline]
    pub fn include(&mut self, number: i64) {
        (self.least, self.greatest) = (self.least.min(number), self.greatest.max(number));
    }

    pub fn hull(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }

    pub fn ends(self) -> Option<(i64, i64)> {
        (self.least <= self.greatest).then_some((self.least, self.greatest))
    }

    pub fn overlaps(self, range: &Range<i64>) -> bool {
        self.least < range.end && self.greatest >= range.start && self.least <= self.greatest
    }

    pub fn is_within(self, range: &Range<i64>) -> bool {
        self.least >= range.start && self.greatest < range.end
    }
}
