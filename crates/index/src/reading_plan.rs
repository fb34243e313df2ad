//! Which chunks a series or a plot needs, and how each is read.

use std::ops::Range;
use std::sync::Arc;

use decode::sparkplug::{MessageType, Topic};
use foldhash::HashSet;
use model::error::Result;
use model::message::Delivery;
use values::Extent;
use values::readings::{Origin, ReadingRules, Readings, Subject};

use crate::block_reader::BlockReader;
use crate::header::{ChunkHeader, Shape};
use crate::names::{Names, Relation, Use};
use crate::rows::{self, Payload};
use crate::view::{Chunk, Index, Newer, Unpacker, by_topic};

/// A chunk that is read.
pub struct Step<'i> {
    pub chunk: Chunk<'i>,
    /// Includes those of its readings.
    pub times: Extent,
    /// Its messages that count.
    pub arrivals: Range<i64>,
    pub uses: Arc<[Use]>,
    /// Each use is one entry's readings, in order and of alike messages. So they can go straight to their column.
    pub is_direct: bool,
    /// In a direct step, the column that `time=` names.
    pub time_column: Option<usize>,
    pub looks_back: bool,
}

impl<'i> Step<'i> {
    /// Whether all its readings come after those of `earlier`. Those with own times may be repeats at the same instant.
    pub fn follows(&self, earlier: &Self) -> bool {
        let is_stored_later = self.chunk.header.seqs.least > earlier.chunk.header.seqs.greatest;
        let may_tie = is_stored_later && !self.has_own_times() && !earlier.has_own_times();
        self.times.least > earlier.times.greatest - i64::from(may_tie)
    }

    /// For a direct step.
    pub fn has_own_times(&self) -> bool {
        self.time_column.is_some() || self.chunk.header.own_times.is_some()
    }

    /// As a scan of its messages would find them.
    pub fn readings(&self, rules: &ReadingRules, unpacker: &mut Unpacker<'i>) -> Result<Readings> {
        let mut fields: Vec<_> = self.uses.iter().map(|used| used.column).chain(self.time_column).collect();
        fields.sort_unstable();
        fields.dedup();
        let rows = unpacker.selected_rows(&self.chunk, &self.arrivals)?;
        Ok(rules.read(&unpacker.page(&self.chunk, rows, &fields, &rules.columns())?, Origin::Any))
    }
}

pub struct TopicSteps<'i> {
    pub topic: &'i str,
    pub has_metrics: bool,
    pub steps: Vec<Step<'i>>,
}

pub struct ReadingPlan<'i> {
    pub(crate) index: &'i Index,
    pub(crate) rules: &'i ReadingRules,
    pub(crate) topics: Vec<TopicSteps<'i>>,
    /// The topics whose last value before the range tells whether a retained snapshot within it is a new reading.
    pub snapshot_topics: Vec<String>,
    /// The messages whose fields the index lacks, in order.
    pub unindexed: Vec<i64>,
}

struct Planner<'p> {
    rules: &'p ReadingRules,
    names: Names<'p>,
    snapshot_topics: HashSet<&'p str>,
}

impl Index {
    /// `scanned` are the readings within the range in its holes. `None` if it lacks too much to be of use.
    pub fn plan_readings<'i>(
        &'i self,
        rules: &'i ReadingRules,
        scanned: &[Readings],
    ) -> Result<Option<ReadingPlan<'i>>> {
        if rules.subject == Subject::Messages
            || !rules.named_columns().all(|name| rows::COLUMNS.contains(&name))
        {
            return Ok(None);
        }
        // With another decoder, a topic may have times of its own that the index knows nothing of.
        let mut times = match rules.time_field.is_some() || self.has_other_decoders() {
            true => rules.range.start.saturating_sub(ReadingRules::MOST_AHEAD)..i64::MAX,
            false => rules.range.clone(),
        };
        times.start = if rules.takes_earlier { i64::MIN } else { times.start };
        let (mut chunks, mut snapshot_topics) = (self.chunks(&times)?, HashSet::default());
        if rules.holds.is_none() && rules.time_field.is_none() && times.start > i64::MIN {
            let has_snapshot = |chunk: &&Chunk| chunk.kinds().any(|kind| kind.delivery == Delivery::Retained);
            snapshot_topics.extend(chunks.iter().filter(has_snapshot).map(Chunk::topic));
            snapshot_topics.extend(scanned.iter().flat_map(Readings::snapshot_topics));
            if !snapshot_topics.is_empty() {
                chunks = self.chunks(&(i64::MIN..times.end))?;
            }
        }
        let planner = Planner { rules, names: self.names(rules.all_field_names()), snapshot_topics };
        // Only in these cases may planning read the rows.
        let reads_rows =
            rules.time_field.is_some() || (rules.takes_earlier && !rules.takes_fields_as_they_are());
        let weight =
            |chunks: &&[Chunk]| chunks.iter().map(|chunk| if reads_rows { chunk.rows() } else { 16 }).sum();
        let parts = self.map_tasks(by_topic(&chunks), weight, |topics, unpacker| {
            let mut lacking = Vec::new();
            let planned = topics.into_iter().map(|chunks| planner.plan_topic(chunks, &mut lacking, unpacker));
            Ok((planned.collect::<Result<Vec<_>>>()?, lacking))
        })?;
        let (topics, lacking): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let lacking: Vec<Step> = lacking.into_iter().flatten().collect();
        if lacking.iter().map(|step| step.chunk.rows()).sum::<usize>() > crate::MOST_WAITING {
            return Ok(None);
        }
        let seqs = self.map_tasks(
            lacking,
            |step| step.chunk.rows(),
            |steps, unpacker| {
                steps
                    .iter()
                    .map(|step| unpacker.seqs(&step.chunk, &step.arrivals))
                    .collect::<Result<Vec<_>>>()
            },
        )?;
        let mut unindexed: Vec<_> = seqs.into_iter().flatten().flatten().collect();
        unindexed.sort_unstable();
        let topics = topics.into_iter().flatten().filter(|topic| !topic.steps.is_empty()).collect();
        let snapshot_topics = planner.snapshot_topics.into_iter().map(Into::into).collect();
        Ok(Some(ReadingPlan { index: self, rules, topics, snapshot_topics, unindexed }))
    }
}

impl Planner<'_> {
    /// Goes back in `seq`. The steps for which the index lacks fields go to `lacking`.
    fn plan_topic<'i>(
        &self,
        chunks: &[Chunk<'i>],
        lacking: &mut Vec<Step<'i>>,
        unpacker: &mut Unpacker<'i>,
    ) -> Result<TopicSteps<'i>> {
        let (rules, index, topic) = (self.rules, unpacker.index, chunks[0].topic());
        let (range, has_metrics) = (&rules.range, index.decoders.of(None).has_metrics(topic));
        let (entries, has_own_times) =
            (rules.entries_of(topic, has_metrics), has_metrics || rules.time_field.is_some());
        let looks_back = rules.takes_earlier || (!has_own_times && self.snapshot_topics.contains(topic));
        let ahead = if has_own_times { ReadingRules::MOST_AHEAD } else { 0 };
        let arrivals = if looks_back { i64::MIN } else { range.start.saturating_sub(ahead) }
            ..if has_own_times { i64::MAX } else { range.end };
        let may_be_direct = rules.takes_fields_as_they_are()
            && !rules.joins_fields()
            && (!has_metrics || Topic::parse(topic).is_none_or(|sender| sender.kind == MessageType::Data))
            && (rules.is_by_topic() || rules.group_of(topic, has_metrics).is_some());
        let (mut steps, mut uses) = (Vec::with_capacity(chunks.len()), Vec::new());
        // For each entry, a reading before the range that spares reading older ones.
        let mut settled = vec![None::<Newer>; if looks_back { rules.entries.len() } else { 0 }];
        for chunk in chunks.iter().rev() {
            index.find_uses(&self.names, chunk, &mut uses)?;
            uses.retain(|used| used.name >= rules.entries.len() || entries.contains(&used.name));
            let is_lacking = index.lacks_fields(chunk) || uses.iter().any(Use::needs_message);
            if !is_lacking && uses.is_empty() && chunk.kinds().all(|kind| kind.payload == Payload::Decoded) {
                continue;
            }
            let bounds = self.bounds(chunk, &uses, has_own_times && is_lacking);
            let is_earlier = !bounds.overlaps(range) && !chunk.header.arrivals.overlaps(range);
            let has_live = !has_own_times && chunk.kinds().any(|kind| kind.is_live);
            let is_outdated = |entry: &usize| {
                let is_absent = !is_lacking
                    && rules.filter.each.is_none()
                    && !uses.iter().any(|used| used.name == *entry);
                is_absent
                    || settled[*entry]
                        .is_some_and(|later| bounds.greatest < later.time && (later.is_live || !has_live))
            };
            if is_earlier && (!looks_back || bounds.least >= range.end || entries.iter().all(is_outdated)) {
                continue;
            }
            let is_direct = may_be_direct && !is_lacking && is_direct(chunk, &uses);
            // Mostly they are those of the last step.
            let same = steps.last().map(|last: &Step| last.uses.clone()).filter(|last| **last == *uses);
            let (chunk, arrivals, uses) = (*chunk, arrivals.clone(), same.unwrap_or_else(|| uses[..].into()));
            let mut step =
                Step { chunk, times: bounds, arrivals, uses, is_direct, time_column: None, looks_back };
            if is_direct && rules.time_field.is_some() {
                self.take_time_column(&mut step, unpacker)?;
            }
            if is_lacking {
                lacking.push(step);
                continue;
            }
            let may_settle = is_earlier && rules.has_one_column_per_topic();
            let mut holding = Vec::new();
            if !step.is_direct && (rules.time_field.is_some() || may_settle) {
                let readings = step.readings(rules, unpacker)?;
                step.times = readings.times();
                holding.extend(readings.holding_entries());
            } else if may_settle && index.is_whole(&chunk) {
                holding.extend(step.uses.iter().map(|used| used.name));
            }
            let own =
                Newer { time: step.times.least, is_live: has_live && chunk.kinds().all(|kind| kind.is_live) };
            for entry in holding.into_iter().filter(|_| may_settle) {
                settled[entry] = settled[entry].filter(|later| later.time >= own.time).or(Some(own));
            }
            steps.push(step);
        }
        Ok(TopicSteps { topic, has_metrics, steps })
    }

    /// The step stays direct only if its messages' times rise.
    fn take_time_column<'i>(&self, step: &mut Step<'i>, unpacker: &mut Unpacker<'i>) -> Result<()> {
        let (entries, block) = (self.rules.entries.len(), unpacker.open(&step.chunk)?);
        let column =
            step.uses.iter().find(|used| used.name >= entries && step.chunk.header.own_times.is_none());
        let column = column.map(|used| used.column);
        let times =
            column.map(|column| own_times(self.rules, block, step.chunk.header, column)).transpose()?;
        step.is_direct = false;
        if let Some(times) = times.flatten() {
            (step.is_direct, step.time_column) = (true, column);
            step.times = times.first().into_iter().chain(times.last()).copied().collect();
            step.uses = step.uses.iter().filter(|used| used.name < entries).copied().collect();
        }
        Ok(())
    }

    /// Includes the times of the chunk's readings. With `may_be_any`, the index cannot tell them.
    fn bounds(&self, chunk: &Chunk, uses: &[Use], may_be_any: bool) -> Extent {
        let (rules, arrivals) = (self.rules, chunk.header.arrivals);
        match &rules.time_field {
            // An element of `each` has its message's time.
            None if !may_be_any && rules.filter.each.is_some() => arrivals,
            None if !may_be_any => chunk.header.times(),
            Some(name) if !may_be_any && rules.has_usual_time_field() => {
                let mut of_time = uses.iter().filter(|used| self.names.names[used.name] == name);
                let with = |all: Extent, used: &Use| {
                    let instants = chunk.block.header.columns[used.column].instants.unwrap_or_default();
                    (used.relation != Relation::Possible).then(|| all.hull(instants))
                };
                of_time.try_fold(arrivals, with).unwrap_or_else(|| self.bounds(chunk, uses, true))
            }
            _ => Extent { least: i64::MIN, greatest: arrivals.greatest + ReadingRules::MOST_AHEAD },
        }
    }
}

/// What `time=` says for each of the chunk's valid rows, if each has a good time that is later than the one before.
pub fn own_times(
    rules: &ReadingRules,
    block: &BlockReader,
    chunk: &ChunkHeader,
    column: usize,
) -> Result<Option<Vec<i64>>> {
    let (rows, column, arrivals) = (block.valid_rows(chunk)?, block.column(column)?, block.arrivals()?);
    let cells = column.cells_in(&rows);
    let own = |(cell, arrival): (usize, &i64)| rules.own_time(Some(&column.value(cell)), *arrival).ok();
    let times: Option<Vec<_>> = cells.zip(&arrivals[rows.clone()]).map(own).collect();
    Ok(times.filter(|times| times.len() == rows.len() && times.is_sorted_by(|one, other| one < other)))
}

fn is_direct(chunk: &Chunk, uses: &[Use]) -> bool {
    let is_alone = |used: &Use| uses.iter().filter(|other| other.name == used.name).count() == 1;
    chunk
        .only_kind()
        .is_some_and(|kind| kind.payload == Payload::Decoded && kind.delivery != Delivery::Retained)
        && uses
            .iter()
            .all(|used| used.relation == Relation::Exact && used.shape <= Shape::InOrder && is_alone(used))
}
