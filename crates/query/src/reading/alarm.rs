//! One alarm's view of its stash: a read of `episodes`, which then goes on with each new message.
//!
//! Whatever changes the past, such as a gap, a late reading or another decoder, makes it read anew. So it needs no
//! rules of its own for those, and nothing saved but its position and its open episodes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::clock::{self, SECOND};
use model::error::Result;
use model::topic::FilterSet;
use values::Page;
use values::episodes::{Announced, Change, LiveEpisodes};
use values::readings::{Origin, ReadingOptions, ReadingRules};

use super::episodes::EpisodeQuery;
use super::{EpisodeKind, Pinned};
use crate::selection::{Criteria, Selection};
use crate::source::Source;

/// For so long after its end, a gap may turn out to have lost messages.
const GAP_IN_DOUBT: i64 = 60 * SECOND;
/// After a read it waits so many times as long, so that a stream of late readings cannot take a whole core.
const REST: u32 = 4;
const RETRY: Duration = Duration::from_secs(2);

/// A message gets its time a little before the store has it, so timers go by a clock that is behind.
pub fn settled_now() -> i64 {
    clock::now() - SECOND / 20
}

/// All that began or ended by `time`, and all that the messages up to `seq` show, has been told.
#[derive(Clone, Copy)]
pub struct AlarmPosition {
    pub time: i64,
    pub seq: i64,
}

pub struct AlarmReport {
    pub changes: Vec<Change>,
    pub position: AlarmPosition,
    /// Why it cannot watch.
    pub trouble: Option<String>,
}

pub struct Alarm {
    selection: Selection,
    query: EpisodeQuery,
    /// Episodes that had ended by then are none of its business.
    began: i64,
    position: AlarmPosition,
    announced: Announced,
    /// `None` while it must read anew.
    live: Option<(Box<dyn LiveEpisodes>, ReadingRules)>,
    pub topics: Option<FilterSet>,
    next_read: Instant,
    trouble: Option<String>,
    has_news: bool,
}

impl Alarm {
    /// `told` are the fields whose values it tells, beside those of its conditions.
    pub fn new(
        selection: Selection,
        options: ReadingOptions,
        kind: &EpisodeKind,
        told: &[String],
        began: i64,
        position: AlarmPosition,
        announced: Announced,
    ) -> Result<Self> {
        let topics = selection.topics.as_deref().map(decode::sparkplug::Births::add_to_filters);
        Ok(Self {
            query: EpisodeQuery::new(&selection, options, kind, Some(told))?,
            topics: topics.map(|topics| FilterSet::new(topics.iter().map(String::as_bytes))),
            selection,
            began,
            position,
            announced,
            live: None,
            next_read: Instant::now(),
            trouble: None,
            has_news: false,
        })
    }

    /// Those of a `Moment`'s values.
    pub fn fields(&self) -> &[String] {
        self.query.fields()
    }

    /// Fails with `NotFound` if its topics lack one of its fields. False if they have no message to tell by.
    pub fn check_fields(&self, source: Arc<dyn Source>, cancel: &Cancel) -> Result<bool> {
        let stored = Pinned::in_store(source, &self.selection, cancel)?.for_episodes(&self.query);
        let stored = Pinned { trusts_samples: true, ..stored };
        Ok(stored.count(Some(1), cancel)? > 0
            && stored.check_fields(&self.query.options, cancel).map(|()| true)?)
    }

    pub fn invalidate(&mut self) {
        self.live = None;
    }

    /// Whether a Sparkplug birth or death may end one of its values.
    pub fn reads_any_of(&self, filters: &[String]) -> bool {
        let overlaps = |own: &String| filters.iter().any(|filter| model::topic::overlap(filter, own));
        self.selection.topics.as_ref().is_none_or(|topics| topics.iter().any(overlaps))
    }

    /// When it can read anew, if it must.
    pub fn read_due(&self) -> Option<Instant> {
        self.live.is_none().then_some(self.next_read)
    }

    pub fn read_anew(&mut self, source: Arc<dyn Source>, cancel: &Cancel) {
        let started = Instant::now();
        self.trouble = self.read(source, cancel).err().map(|error| error.to_string());
        self.next_read = Instant::now()
            + started.elapsed() * REST
            + if self.trouble.is_some() { RETRY } else { Duration::ZERO };
        self.has_news = true;
    }

    fn read(&mut self, source: Arc<dyn Source>, cancel: &Cancel) -> Result<()> {
        let now = settled_now();
        let stored = Pinned::in_store(source.clone(), &self.selection, cancel)?.for_episodes(&self.query);
        let since = self.earliest_change(&stored, cancel)?.max(self.began).min(clock::now());
        let selection = Selection {
            since: Some(clock::iso(since)),
            through: stored.criteria.through,
            ..self.selection.clone()
        };
        let pinned = Pinned::new(source, &selection, None, cancel)?.for_episodes(&self.query);
        let (episodes, plan) = pinned.live_episodes(&self.query, now, &mut self.announced, cancel)?;
        self.live = Some((episodes, plan.rules));
        self.position = AlarmPosition { time: now, seq: selection.through.unwrap_or(0) };
        Ok(())
    }

    /// A time up to which nothing has changed since its position.
    fn earliest_change(&self, stored: &Pinned, cancel: &Cancel) -> Result<i64> {
        let AlarmPosition { time, seq } = self.position;
        let gaps = stored.source.recording_gaps(cancel)?.into_iter();
        let recent = gaps.filter(|gap| gap.end.is_some_and(|end| end > time - GAP_IN_DOUBT));
        let mut earliest = recent.map(|gap| gap.start).fold(time, i64::min);
        let rules = stored.reading_rules(self.query.options.clone());
        let unseen = Criteria { after: Some(seq), ..stored.criteria.clone() }.with_columns(&rules.columns());
        stored.map_unfiltered(
            unseen,
            cancel,
            |page| Ok(rules.read(&page, Origin::Any).times().ends()),
            |times| {
                earliest = times.map_or(earliest, |(first, _)| first.min(earliest));
                Ok(true)
            },
        )?;
        Ok(earliest.saturating_sub(1))
    }

    /// The `seq` after which it wants messages, unless it must read anew.
    pub fn wants_after(&self) -> Option<i64> {
        self.live.as_ref().map(|_| self.position.seq)
    }

    /// The stored columns that `add` reads.
    pub fn columns(&self) -> Vec<&'static str> {
        self.live.as_ref().map(|(_, rules)| rules.columns()).unwrap_or_default()
    }

    /// `page` has all its messages up to `through`.
    pub fn add(&mut self, page: Option<Page>, through: i64) {
        let Some((episodes, rules)) = &mut self.live else { return };
        if page.is_none_or(|page| episodes.add(&rules.read(&page, Origin::Any), &mut self.announced)) {
            self.position.seq = self.position.seq.max(through);
        } else {
            self.invalidate();
        }
    }

    pub fn due(&mut self, now: i64) -> Option<i64> {
        self.live.as_mut()?.0.due(now)
    }

    /// No message from before `now` is still to come.
    pub fn reach(&mut self, now: i64, tells_position: bool) {
        if let Some((episodes, _)) = self.live.as_mut().filter(|_| now > self.position.time || tells_position)
        {
            episodes.reach(now, &mut self.announced);
            self.position.time = now;
            self.has_news |= tells_position;
        }
    }

    pub fn report(&mut self) -> Option<AlarmReport> {
        let changes = std::mem::take(&mut self.announced.changes);
        let has_news = std::mem::take(&mut self.has_news) || !changes.is_empty();
        has_news.then(|| AlarmReport { changes, position: self.position, trouble: self.trouble.clone() })
    }
}
