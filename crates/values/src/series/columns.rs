//! Readings sorted into columns. Whether a column is of numbers or of text is known only at its end.

use foldhash::HashMap;

use super::readings::{ColumnKey, Reading, Spelling};
use super::{ReadingRules, Readings};
use crate::Skipped;

/// `Track` sums up readings over time.
pub struct Column<Track> {
    pub key: ColumnKey,
    pub numbers: Track,
    /// Dropped at the first plain number.
    pub texts: Option<Track>,
    pub is_sparkplug: bool,
    first_topic: String,
    quantities: u64,
    plain_texts: u64,
    /// Of the plain texts, those within the range.
    texts_in_range: u64,
}

impl<Track: Default> Column<Track> {
    fn new(key: ColumnKey, first_topic: String, is_sparkplug: bool) -> Self {
        let texts = Some(Track::default());
        Self {
            key,
            numbers: Track::default(),
            texts,
            is_sparkplug,
            first_topic,
            quantities: 0,
            plain_texts: 0,
            texts_in_range: 0,
        }
    }

    /// `OFF` among `idle` and `fault` is a state like them, and so is `3A` among `left` and `right`.
    pub fn is_numeric(&self) -> bool {
        self.texts.is_none() || self.plain_texts == 0 || self.quantities > self.plain_texts
    }

    pub fn is_only_switched(&self) -> bool {
        self.texts.is_some() && self.quantities + self.plain_texts == 0
    }
}

pub struct Columns<Track> {
    pub all: Vec<Column<Track>>,
    places: HashMap<ColumnKey, usize>,
    skipped: Skipped,
}

impl<Track: Default> Columns<Track> {
    pub fn new(rules: &ReadingRules) -> Self {
        let mut columns = Self { all: Vec::new(), places: HashMap::default(), skipped: Skipped::default() };
        rules.fixed_columns().for_each(|key| _ = columns.place(key, String::new(), false));
        columns
    }

    pub fn place(&mut self, key: ColumnKey, first_topic: String, is_sparkplug: bool) -> usize {
        let place = *self.places.entry(key.clone()).or_insert(self.all.len());
        match self.all.get_mut(place) {
            Some(column) if column.first_topic.is_empty() => {
                (column.first_topic, column.is_sparkplug) = (first_topic, is_sparkplug)
            }
            Some(_) => {}
            None => self.all.push(Column::new(key, first_topic, is_sparkplug)),
        }
        place
    }

    /// `add` gets the text only for a track of texts.
    pub fn add(
        &mut self,
        rules: &ReadingRules,
        page: Readings,
        mut add: impl FnMut(&mut Track, &Reading, Option<&str>),
    ) {
        self.skipped.merge(page.skipped);
        let places: Vec<_> = page
            .columns
            .into_iter()
            .map(|(key, topic, is_sparkplug)| self.place(key, topic, is_sparkplug))
            .collect();
        for reading in &page.readings {
            let column = &mut self.all[places[reading.column as usize]];
            match reading.spelling {
                Spelling::Number => column.texts = None,
                Spelling::Quantity => column.quantities += 1,
                Spelling::Switch => {}
                Spelling::Text => {
                    column.plain_texts += 1;
                    column.texts_in_range += u64::from(rules.range.contains(&reading.time));
                }
            }
            if reading.spelling != Spelling::Text {
                add(&mut column.numbers, reading, None);
            }
            if let Some(texts) = &mut column.texts {
                add(texts, reading, Some(&page.texts[reading.text as usize]));
            }
        }
    }

    /// In the order of their names, and of the fields as they were asked for.
    pub fn finish(mut self, rules: &ReadingRules) -> (Vec<Column<Track>>, Skipped) {
        self.all.sort_by(|one, other| one.key.cmp(&other.key));
        for column in self.all.iter().filter(|column| column.is_numeric()) {
            let field = &rules.entries[column.key.entry].field;
            self.skipped.add(Some(field), "not a number", column.texts_in_range, &column.first_topic);
        }
        (self.all, self.skipped)
    }
}
