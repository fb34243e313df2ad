//! `episodes`.

use std::ops::Range;
use std::sync::Arc;

use model::cancel::Cancel;
use model::error::Result;
use values::episodes::{self, Conditions, EpisodeTrack, Silences, Watch};
use values::readings::{Column, Entry, ReadingOptions, Subject, ValidityIntervals};

use super::indexed::arrivals_of;
use super::readings::{NO_ROWS, ever_further};
use super::series::group_column;
use super::{Found, Pinned};
use crate::selection::Selection;

pub enum EpisodeKind {
    /// That of the selection's `where`. `clear` is the `where` of another.
    Condition { clear: Box<Selection>, hold: i64 },
    /// For longer than this, or else than each topic's rhythm allows.
    Silence(Option<i64>),
}

fn entry(field: &str) -> Entry {
    Entry { label: None, topics: None, field: field.into() }
}

impl Pinned {
    /// Without entries, the conditions name the fields.
    pub fn episodes(
        &self,
        mut options: ReadingOptions,
        kind: &EpisodeKind,
        cancel: &Cancel,
    ) -> Result<Found> {
        match kind {
            EpisodeKind::Silence(longer_than) => {
                (options.subject, options.entries) = (Subject::Messages, vec![entry("")]);
                self.find_episodes(
                    options,
                    &[],
                    |holds, lead_in| Silences::new(*longer_than, holds, lead_in),
                    cancel,
                )
            }
            EpisodeKind::Condition { clear, hold } => {
                let labels =
                    options.entries.iter().map(|entry| entry.label.clone()).collect::<Option<Vec<_>>>();
                let labels = labels.filter(|labels| !labels.is_empty());
                let conditions =
                    Arc::new(Conditions::new(&self.filter, &clear.value_filter()?, *hold, labels)?);
                if options.entries.is_empty() {
                    options.entries = conditions.names.iter().map(|name| entry(name)).collect();
                }
                let (options, all) = (
                    ReadingOptions { subject: Subject::AllFields, ..options },
                    Self { filter: self.filter.without_condition(), ..self.clone() },
                );
                all.find_episodes(
                    options,
                    &conditions.names,
                    |holds, lead_in| Watch::new(conditions.clone(), holds, lead_in),
                    cancel,
                )
            }
        }
    }

    /// An episode may be under way at `since`. The read then begins earlier, until its start is found.
    fn find_episodes<T: EpisodeTrack>(
        &self,
        options: ReadingOptions,
        fields: &[String],
        blank: impl Fn(Arc<ValidityIntervals>, Range<i64>) -> T,
        cancel: &Cancel,
    ) -> Result<Found> {
        self.check_fields(&options, cancel)?;
        let (range, group) =
            (arrivals_of(&self.criteria), group_column(&options, &["start", "end", "duration", "ended_by"]));
        let read_from = |start: i64| {
            let wider = self.during(start..range.end);
            let plan = wider.plan_readings(options.clone(), true, true, cancel)?;
            let blank = blank(plan.rules.holds.clone().unwrap_or_default(), start..range.start);
            let columns = wider.readings(&plan, blank, NO_ROWS, cancel)?;
            let end = columns.present().min(range.end);
            let (columns, skipped) = columns.finish(&plan.rules, end)?;
            let finish =
                |Column { key, census, track }: Column<T>| Column { key, census, track: track.finish(end) };
            Result::<_>::Ok((Vec::from_iter(columns.into_iter().map(finish)), skipped, end))
        };
        let (mut columns, mut skipped, mut end) = read_from(range.start)?;
        columns.iter().for_each(|column| skipped.merge(column.track.skipped.clone()));
        for start in ever_further(range.start, -1) {
            if columns.iter().any(|column| column.track.needs_earlier) {
                (columns, _, end) = read_from(start)?;
            }
        }
        Ok(Found { skipped, ..episodes::table(&columns, group.as_deref(), fields, end, &self.zone)?.into() })
    }
}
