//! `where` and `each`: which messages count, and which elements of their arrays.

use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use decode::sparkplug::Metric;
use decode::{Fields, Undecodable, Value, Wanted};
use jiff::tz::TimeZone;
use model::error::Result;

use crate::condition::{Condition, Operand, Scope};
use crate::episodes::Truths;
use crate::page::Rows;
use crate::{KnownField, Levels, Page, Row, Skipped};

#[derive(Clone, Default)]
pub struct ValueFilter {
    pub(crate) condition: Option<Arc<Condition>>,
    pub each: Option<String>,
    pub levels: Levels,
}

impl ValueFilter {
    /// `condition` is the text of `where`, with a value for each `?`.
    pub fn new(
        condition: Option<(&str, &[Value<'static>])>,
        each: Option<String>,
        levels: Levels,
        zone: &TimeZone,
    ) -> Result<Self> {
        let condition =
            condition.map(|(text, values)| Condition::parse(text, values, &levels, zone)).transpose()?;
        Ok(Self { condition: condition.map(Arc::new), each, levels })
    }

    pub fn without_condition(&self) -> Self {
        Self { condition: None, ..self.clone() }
    }

    pub fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    pub fn keeps_all(&self) -> bool {
        self.condition.is_none() && self.each.is_none()
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.condition.iter().flat_map(|condition| &condition.fields).chain(&self.each).map(String::as_str)
    }

    /// The stored columns that the condition names.
    pub fn named_columns(&self) -> impl Iterator<Item = &'static str> {
        self.condition.iter().flat_map(|condition| condition.columns.iter().copied())
    }

    /// The stored columns that it reads.
    pub fn columns(&self) -> Vec<&'static str> {
        let decoded = self.field_names().next().map(|_| Page::COLUMNS).into_iter().flatten();
        self.named_columns().chain(decoded).collect()
    }

    /// What must be decoded to test a message and then read `others` from it.
    pub(crate) fn wanted<'a>(&'a self, others: impl IntoIterator<Item = &'a str>) -> Wanted {
        Wanted::fields(self.field_names().chain(others))
    }

    /// Whether the condition holds. `fields` is `None` for a payload that does not decode.
    #[inline]
    pub(crate) fn test<'v>(
        &self,
        row: Row<'v>,
        fields: Option<Fields<'v, 'v>>,
        skipped: &mut Skipped,
    ) -> Option<bool> {
        self.condition.as_ref().map_or(Some(true), |condition| condition.test(row, fields, skipped))
    }

    /// For each of `rows`, whether it may match or be counted as skipped, going by what `lookup` knows of a field.
    pub fn may_matter<'a>(
        &self,
        rows: usize,
        lookup: &mut dyn FnMut(&str) -> Result<KnownField<'a>>,
    ) -> Result<Vec<bool>> {
        let condition = self.condition.as_ref().filter(|_| self.each.is_none());
        condition.map_or_else(|| Ok(vec![true; rows]), |condition| condition.may_matter(rows, lookup))
    }

    /// As `test`. A message with metrics may have several readings of one, of which any may match.
    #[inline]
    fn test_message<'v>(&self, row: Row<'v>, root: &'v Value<'v>, skipped: &mut Skipped) -> Option<bool> {
        let truth = self.test(row, Some(Fields::of(root)), skipped);
        if self.condition.is_none() || !row.has_metrics() || (truth == Some(true) && row.is_sparkplug()) {
            return truth;
        }
        let metrics = row.metrics(&self.wanted([])).unwrap_or_default();
        // `root` mixes the fields of different lines.
        let is_mixed = metrics.iter().any(|metric| metric.record.is_some());
        let is_match = |state: &Value| self.test(row, Some(Fields::of(state)), &mut Skipped::default());
        match Metric::by_moment(metrics).any(|(state, _)| is_match(&state) == Some(true)) {
            true => Some(true),
            false => truth.map(|holds| holds && !is_mixed),
        }
    }

    /// Calls `visit` for the message, or with `each` for each element, if it matches.
    pub(crate) fn for_each_match<'v>(
        &self,
        row: Row<'v>,
        decoded: &'v Result<Value<'v>, Undecodable>,
        skipped: &mut Skipped,
        mut visit: impl FnMut(Option<Fields<'v, 'v>>, &mut Skipped),
    ) {
        match decoded {
            Ok(root) if self.each.is_none() => {
                if self.test_message(row, root, skipped) == Some(true) {
                    visit(Some(Fields::of(root)), skipped);
                }
            }
            Ok(root) => {
                for fields in Fields::rows(root, self.each.as_deref()) {
                    if self.test(row, Some(fields), skipped) == Some(true) {
                        visit(Some(fields), skipped);
                    }
                }
            }
            // Its stored columns may be enough to decide.
            Err(reason) => match self.test(row, None, skipped) {
                Some(false) => {}
                Some(true) if self.each.is_none() => visit(None, skipped),
                _ => skipped.payload(*reason, row.topic()),
            },
        }
    }

    /// As `for_each_match`, for those who need the fields. A payload that does not decode is counted.
    pub(crate) fn for_each_decoded<'v>(
        &self,
        row: Row<'v>,
        decoded: &'v Result<Value<'v>, Undecodable>,
        skipped: &mut Skipped,
        mut visit: impl FnMut(Fields<'v, 'v>, &mut Skipped),
    ) {
        self.for_each_match(row, decoded, skipped, |fields, skipped| match (fields, decoded) {
            (Some(fields), _) => visit(fields, skipped),
            (None, Err(reason)) => skipped.payload(*reason, row.topic()),
            (None, Ok(_)) => {}
        });
    }

    /// For triggers. It tests each message, or with `each` each element, and tells `visit` the message's place in the
    /// page and what `by` names. Without a condition in `clear`, that is the opposite of this one.
    pub fn judge(
        &self,
        clear: &Self,
        by: Option<&str>,
        page: &Page,
        mut visit: impl FnMut(usize, &str, Truths),
    ) {
        let by = by.map(|name| Operand::named(name, &self.levels));
        let others = || clear.field_names().chain(by.as_ref().and_then(Operand::first_field));
        let (wanted, reads_fields) =
            (self.wanted(others()), self.field_names().chain(others()).next().is_some());
        let (mut place, mut skipped) = (0, Skipped::default());
        page.for_each_row(|row| {
            let root = reads_fields.then(|| row.decode(&wanted).ok()).flatten();
            let elements = root.iter().flat_map(|root| Fields::rows(root, self.each.as_deref()).map(Some));
            for fields in elements.chain((root.is_none() && self.each.is_none()).then_some(None)) {
                let mut test = |filter: &Self| match &root {
                    Some(root) if self.each.is_none() => filter.test_message(row, root, &mut skipped),
                    _ => filter.test(row, fields, &mut skipped),
                };
                let condition = test(self);
                let clear =
                    if clear.condition.is_some() { test(clear) } else { condition.map(|holds| !holds) };
                let group =
                    by.as_ref().map(|by| by.value(&mut Scope { row: Some(row), fields, unusable: None }));
                match group {
                    None => visit(place, "", Truths { condition, clear }),
                    Some(Some(value)) => visit(place, &value.text(), Truths { condition, clear }),
                    Some(None) => {}
                }
            }
            place += 1;
        });
    }

    /// The matching messages, and how many rows they come to with `each`.
    pub fn apply(&self, page: Page, skipped: &mut Skipped) -> Result<(Page, usize)> {
        if self.keeps_all() {
            let rows = page.batches.iter().map(|batch| batch.num_rows()).sum();
            return Ok((page, rows));
        }
        let (wanted, reads_fields) = (self.wanted([]), self.field_names().next().is_some());
        let (mut batches, mut matches) = (Vec::new(), 0);
        for batch in &page.batches {
            let rows = Rows::of(batch, &page.decoders);
            let is_kept = rows.iter().map(|row| {
                let (decoded, before) =
                    (if reads_fields { row.decode(&wanted) } else { Ok(Value::Null) }, matches);
                self.for_each_match(row, &decoded, skipped, |_, _| matches += 1);
                matches > before
            });
            let is_kept = BooleanArray::new(is_kept.collect(), None);
            if is_kept.true_count() > 0 {
                batches.push(filter_record_batch(batch, &is_kept)?);
            }
        }
        Ok((Page::new(batches, page.decoders), matches))
    }
}
