//! `episodes`, and the same read as the starting point of an alarm.

use std::ops::Range;
use std::sync::Arc;

use model::cancel::Cancel;
use model::error::Result;
use values::Skipped;
use values::episodes::{self, Announced, Conditions, EpisodeTrack, Live, LiveEpisodes, Silences, Watch};
use values::readings::{Column, Entry, ReadingOptions, Subject, ValidityIntervals};

use super::indexed::arrivals_of;
use super::readings::{NO_ROWS, ReadingPlan, ever_further};
use super::series::group_column;
use super::{Found, Pinned};
use crate::selection::Selection;

pub enum EpisodeKind {
    /// That of the selection's `where`. `clear` is the `where` of another.
    Condition { clear: Box<Selection>, hold: i64 },
    /// For longer than this, or else than each topic's rhythm allows.
    Silence(Option<i64>),
}

/// A kind, with the readings that it needs.
pub(super) struct EpisodeQuery {
    pub options: ReadingOptions,
    test: Test,
}

enum Test {
    Condition(Arc<Conditions>),
    Silence(Option<i64>),
}

fn entry(field: &str) -> Entry {
    Entry { label: None, topics: None, field: field.into() }
}

impl EpisodeQuery {
    /// Without entries, the conditions name the fields. An alarm gives the fields whose values it tells, as `told`.
    pub fn new(
        selection: &Selection,
        mut options: ReadingOptions,
        kind: &EpisodeKind,
        told: Option<&[String]>,
    ) -> Result<Self> {
        let test = match kind {
            EpisodeKind::Silence(longer_than) => {
                (options.subject, options.entries) = (Subject::Messages, vec![entry("")]);
                Test::Silence(*longer_than)
            }
            EpisodeKind::Condition { clear, hold } => {
                let labels =
                    options.entries.iter().map(|entry| entry.label.clone()).collect::<Option<Vec<_>>>();
                let labels = labels.filter(|labels| !labels.is_empty());
                let mut conditions =
                    Conditions::new(&selection.value_filter()?, &clear.value_filter()?, *hold, labels)?;
                if let Some(fields) = told {
                    conditions = conditions.with_moments(fields);
                }
                if options.entries.is_empty() {
                    options.entries = conditions.names.iter().map(|name| entry(name)).collect();
                }
                options.subject = Subject::AllFields;
                Test::Condition(conditions.into())
            }
        };
        Ok(Self { options, test })
    }

    pub fn fields(&self) -> &[String] {
        if let Test::Condition(conditions) = &self.test { &conditions.names } else { &[] }
    }
}

/// Each group's track, after all its readings.
struct Tracks<T> {
    columns: Vec<Column<T>>,
    blank: T,
    plan: ReadingPlan,
    skipped: Skipped,
    end: i64,
}

trait Blank<T>: Fn(Arc<ValidityIntervals>, Range<i64>) -> T {}
impl<T, F: Fn(Arc<ValidityIntervals>, Range<i64>) -> T> Blank<T> for F {}

impl Pinned {
    /// A condition is on the values that hold, so it leaves out no message.
    pub(super) fn for_episodes(&self, query: &EpisodeQuery) -> Self {
        match query.test {
            Test::Condition(_) => Self { filter: self.filter.without_condition(), ..self.clone() },
            Test::Silence(_) => self.clone(),
        }
    }

    /// `selection` is the one that it was made from.
    pub fn episodes(
        &self,
        selection: &Selection,
        options: ReadingOptions,
        kind: &EpisodeKind,
        cancel: &Cancel,
    ) -> Result<Found> {
        let query = EpisodeQuery::new(selection, options, kind, None)?;
        let all = self.for_episodes(&query);
        all.check_fields(&query.options, cancel)?;
        match &query.test {
            Test::Silence(allowed) => {
                all.find_episodes(&query, |holds, lead_in| Silences::new(*allowed, holds, lead_in), cancel)
            }
            Test::Condition(conditions) => all.find_episodes(
                &query,
                |holds, lead_in| Watch::new(conditions.clone(), holds, lead_in),
                cancel,
            ),
        }
    }

    /// Tells `announced` of the episodes from `since` until `now`, and returns what goes on from there.
    pub(super) fn live_episodes(
        &self,
        query: &EpisodeQuery,
        now: i64,
        announced: &mut Announced,
        cancel: &Cancel,
    ) -> Result<(Box<dyn LiveEpisodes>, ReadingPlan)> {
        match &query.test {
            Test::Silence(allowed) => self.go_live(
                query,
                |holds, lead_in| Silences::new(*allowed, holds, lead_in),
                now,
                announced,
                cancel,
            ),
            Test::Condition(conditions) => self.go_live(
                query,
                |holds, lead_in| Watch::new(conditions.clone(), holds, lead_in),
                now,
                announced,
                cancel,
            ),
        }
    }

    /// An episode may be under way at `since`. The read then begins earlier, at `start`.
    fn tracks_from<T: EpisodeTrack>(
        &self,
        start: i64,
        query: &EpisodeQuery,
        blank: &impl Blank<T>,
        cancel: &Cancel,
    ) -> Result<Tracks<T>> {
        let range = arrivals_of(&self.criteria);
        let wider = self.during(start..range.end);
        let plan = wider.plan_readings(query.options.clone(), true, true, cancel)?;
        let blank = blank(plan.rules.holds.clone().unwrap_or_default(), start..range.start);
        let columns = wider.readings(&plan, blank.clone(), NO_ROWS, cancel)?;
        let end = columns.present().min(range.end);
        let (columns, skipped) = columns.finish(&plan.rules, end)?;
        Ok(Tracks { columns, blank, plan, skipped, end })
    }

    fn find_episodes<T: EpisodeTrack>(
        &self,
        query: &EpisodeQuery,
        blank: impl Blank<T>,
        cancel: &Cancel,
    ) -> Result<Found> {
        let read_from = |start: i64| {
            let Tracks { columns, skipped, end, .. } = self.tracks_from(start, query, &blank, cancel)?;
            let finish =
                |Column { key, census, track }: Column<T>| Column { key, census, track: track.finish(end) };
            Result::<_>::Ok((Vec::from_iter(columns.into_iter().map(finish)), skipped, end))
        };
        let since = arrivals_of(&self.criteria).start;
        let (mut columns, mut skipped, mut end) = read_from(since)?;
        columns.iter().for_each(|column| skipped.merge(column.track.skipped.clone()));
        for start in ever_further(since, -1) {
            if columns.iter().any(|column| column.track.needs_earlier) {
                (columns, _, end) = read_from(start)?;
            }
        }
        let group = group_column(&query.options, &["start", "end", "duration", "ended_by"]);
        Ok(Found {
            skipped,
            ..episodes::table(&columns, group.as_deref(), query.fields(), end, &self.zone)?.into()
        })
    }

    fn go_live<T: EpisodeTrack>(
        &self,
        query: &EpisodeQuery,
        blank: impl Blank<T>,
        now: i64,
        announced: &mut Announced,
        cancel: &Cancel,
    ) -> Result<(Box<dyn LiveEpisodes>, ReadingPlan)> {
        let since = arrivals_of(&self.criteria).start;
        let mut tracks = self.tracks_from(since, query, &blank, cancel)?;
        for start in ever_further(since, -1) {
            if tracks.columns.iter().any(|column| column.track.clone().finish(tracks.end).needs_earlier) {
                tracks = self.tracks_from(start, query, &blank, cancel)?;
            }
        }
        Ok((Box::new(Live::new(tracks.blank, tracks.columns, since, now, announced)), tracks.plan))
    }
}
