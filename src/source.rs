//! Reading from a stash or an archive.

use std::path::PathBuf;
use std::sync::Arc;

use ::store::Follower;
use columns::Table;
use formats::Format;
use model::cancel::{Cancel, CancelOnDrop};
use model::clock;
use model::error::Error;
use process::runtime::spawn_thread;
use pyo3::prelude::*;
use query::{EpisodeKind, Found, MessageSet, OnRows, Pinned, Selection, Source};
use tokio::sync::mpsc;
use values::TopicOrder;
use values::series::{Aggregate, Fill, Style};

use crate::call::{Call, Counter};
use crate::error::Result;
use crate::handle::Handle;
use crate::selection::PySelection;
use crate::series::{PySeriesOptions, bucketing, gap_parts, line_parts};
use crate::table::PyTable;

/// The rows and bytes that a stream hands to Python at once.
const BATCH_ROWS: usize = 1 << 16;
const BATCH_BYTES: usize = 8 << 20;

#[pyclass(frozen, name = "Source", module = "mqttstash._native")]
pub struct PySource {
    source: Handle<Arc<dyn Source>>,
    million_cells: Option<i64>,
}

impl PySource {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source: Handle::new(source), million_cells: None }
    }

    fn call<T>(
        &self,
        selection: &PySelection,
        work: impl FnOnce(Pinned, &Cancel) -> Result<T, Error> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        self.call_at(selection, None, work)
    }

    /// `moment` is a time that the call names beside those of its selection.
    fn call_at<T>(
        &self,
        selection: &PySelection,
        moment: Option<i64>,
        work: impl FnOnce(Pinned, &Cancel) -> Result<T, Error> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let source = Arc::clone(&*self.source.get()?);
        let selection = Selection { million_cells: self.million_cells, ..selection.0.clone() };
        Ok(Call::blocking(move |cancel| work(Pinned::new(source, &selection, moment, cancel)?, cancel))
            .after_own_publishes())
    }

    fn find_episodes(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        kind: EpisodeKind,
    ) -> Result<Call> {
        let (selected, options) = (selection.0.clone(), options.0.clone());
        self.call_for_table(selection, None, move |pinned, cancel| {
            pinned.episodes(&selected, options, &kind, cancel)
        })
    }

    fn call_for_table(
        &self,
        selection: &PySelection,
        moment: Option<i64>,
        work: impl FnOnce(Pinned, &Cancel) -> Result<Found, Error> + Send + 'static,
    ) -> Result<Call> {
        self.call_at(selection, moment, |pinned, cancel| {
            let privacy = pinned.privacy();
            work(pinned, cancel).map(|found| PyTable::from(Found { privacy, ..found }))
        })
    }
}

#[pymethods]
impl PySource {
    /// The same messages, with a lower limit on the size of a series.
    fn limited(&self, million_cells: i64) -> Result<Self> {
        Ok(Self { million_cells: Some(million_cells), ..Self::new(Arc::clone(&*self.source.get()?)) })
    }

    fn read(&self, selection: &PySelection) -> Result<Call> {
        self.call_for_table(selection, None, |pinned, cancel| pinned.read(cancel))
    }

    fn count(&self, selection: &PySelection) -> Result<Call> {
        self.call(selection, |pinned, cancel| pinned.count(None, cancel))
    }

    /// The totals, and row for row each one's last message.
    fn topics(&self, selection: &PySelection, depth: Option<usize>, sort: &str) -> Result<Call> {
        let order = TopicOrder::parse(sort)?;
        self.call(selection, move |pinned, cancel| {
            let (totals, table) = pinned.topics(depth, order, cancel)?;
            let last_messages = Found { decoders: totals.decoders.clone(), ..table.into() };
            Ok((PyTable::from(Found { privacy: pinned.privacy(), ..totals }), PyTable::from(last_messages)))
        })
    }

    /// With each topic that did not decode: how often, why, and the decoder to try.
    fn fields(&self, selection: &PySelection) -> Result<Call> {
        self.call(selection, |pinned, cancel| {
            let (privacy, (fields, undecoded)) = (pinned.privacy(), pinned.fields(cancel)?);
            let undecoded = undecoded
                .into_iter()
                .map(|(topic, found)| (topic, found.count, found.reason, found.suggestion));
            Ok((PyTable::from(Found { privacy, ..fields }), undecoded.collect::<Vec<_>>()))
        })
    }

    fn diff(&self, selection: &PySelection, before: i64, after: i64, across_gaps: bool) -> Result<Call> {
        self.call_for_table(selection, Some(before), move |pinned, cancel| {
            pinned.diff([before, after], across_gaps, cancel)
        })
    }

    fn silent(&self, selection: &PySelection, at: i64, longer_than: Option<i64>) -> Result<Call> {
        self.call_for_table(selection, Some(at), move |pinned, cancel| pinned.silent(at, longer_than, cancel))
    }

    /// With the time since which nothing at all has arrived, if that is unusually long.
    fn activity(&self, selection: &PySelection, at: i64) -> Result<Call> {
        self.call_at(selection, Some(at), move |pinned, cancel| {
            pinned.activity(at, cancel).map(|(found, quiet_since)| (PyTable::from(found), quiet_since))
        })
    }

    fn check_fields(&self, selection: &PySelection, options: &PySeriesOptions) -> Result<Call> {
        let options = options.0.clone();
        self.call(selection, move |pinned, cancel| pinned.check_fields(&options, cancel))
    }

    /// `aggregates` has one for each entry.
    #[pyo3(signature = (selection, options, *, every, offset, aggregates, fill))]
    fn series(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        every: Option<String>,
        offset: Option<String>,
        aggregates: Vec<Option<String>>,
        fill: Option<&str>,
    ) -> Result<Call> {
        let parse = |name: &Option<String>| name.as_deref().map(Aggregate::parse).transpose();
        let aggregates = aggregates.iter().map(parse).collect::<Result<_, Error>>()?;
        let (options, bucketing, fill) =
            (options.0.clone(), bucketing(selection, every, offset), fill.map(Fill::parse).transpose()?);
        self.call_for_table(selection, None, move |pinned, cancel| {
            pinned.series(options, &bucketing, aggregates, fill, cancel)
        })
    }

    #[pyo3(signature = (selection, options, *, every, offset))]
    fn states(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        every: Option<String>,
        offset: Option<String>,
    ) -> Result<Call> {
        let (options, bucketing) = (options.0.clone(), bucketing(selection, every, offset));
        self.call_for_table(selection, None, move |pinned, cancel| {
            pinned.state_times(options, &bucketing, cancel)
        })
    }

    /// The conditions are the `where` of `selection` and of `clear`.
    fn episodes(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        clear: &PySelection,
        hold: i64,
    ) -> Result<Call> {
        self.find_episodes(selection, options, EpisodeKind::Condition { clear: clear.0.clone().into(), hold })
    }

    fn silences(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        longer_than: Option<i64>,
    ) -> Result<Call> {
        self.find_episodes(selection, options, EpisodeKind::Silence(longer_than))
    }

    /// With the gaps, and how many values were skipped.
    #[pyo3(signature = (selection, options, *, style, fills_range))]
    fn lines(
        &self,
        selection: &PySelection,
        options: &PySeriesOptions,
        style: Option<&str>,
        fills_range: bool,
    ) -> Result<Call> {
        let (options, style) = (options.0.clone(), style.map(Style::parse).transpose()?);
        self.call(selection, move |pinned, cancel| {
            let (lines, gaps, skipped) = pinned.lines(options, style, fills_range, cancel)?;
            Ok((lines.into_iter().map(line_parts).collect::<Vec<_>>(), gap_parts(gaps), skipped.count))
        })
    }

    /// With the gaps.
    fn arrival_counts(&self, selection: &PySelection, start: i64, width: i64) -> Result<Call> {
        self.call(selection, move |pinned, cancel| {
            pinned.arrival_counts(start, width, cancel).map(|(counts, gaps)| (counts, gap_parts(gaps)))
        })
    }

    /// Fixes the selection's times and its end.
    fn pin(&self, selection: &PySelection) -> Result<Call> {
        self.call(selection, |pinned, _| {
            Ok(PyMessageSet(Handle::new(MessageSet::Selected(Box::new(pinned)))))
        })
    }
}

#[pyclass(frozen, name = "MessageSet", module = "mqttstash._native")]
pub struct PyMessageSet(pub Handle<MessageSet>);

#[pymethods]
impl PyMessageSet {
    #[new]
    fn new(table: &PyTable) -> Self {
        Self(Handle::new(MessageSet::InMemory(table.found.clone())))
    }

    #[pyo3(signature = (*, denied_too=true, limit=None))]
    fn count(&self, denied_too: bool, limit: Option<usize>) -> Result<Call> {
        let messages = self.0.get()?;
        Ok(Call::blocking(move |cancel| messages.count(denied_too, limit, cancel)))
    }

    fn retained_before(&self) -> Result<Option<Self>> {
        Ok(self.0.get()?.retained_before().map(|messages| Self(Handle::new(messages))))
    }

    /// How many Sparkplug births `prime` adds to each loop.
    fn count_needed_births(&self) -> Result<Call> {
        let messages = self.0.get()?;
        Ok(Call::blocking(move |cancel| Ok(messages.needed_births(cancel)?.len())))
    }

    fn export(&self, path: PathBuf, format: Option<&str>, counter: &Counter) -> Result<Call> {
        let (messages, format, counter) =
            (self.0.get()?, format.map(Format::parse).transpose()?, counter.0.clone());
        Ok(Call::blocking(move |cancel| ::store::export(&messages, &path, format, &counter, cancel)))
    }

    fn stream(&self) -> Result<PyStream> {
        let messages = self.0.get()?;
        PyStream::of(move |cancel, on_rows| messages.scan(cancel, on_rows))
    }
}

#[pyclass(frozen, name = "Stream", module = "mqttstash._native")]
pub struct PyStream(Handle<(StreamedTables, CancelOnDrop)>);

type StreamedTables = tokio::sync::Mutex<mpsc::Receiver<Result<Found, Error>>>;

impl PyStream {
    /// The last part may have no rows.
    pub fn of(scan: impl FnOnce(&Cancel, OnRows) -> Result<(), Error> + Send + 'static) -> Result<Self> {
        let cancel = Cancel::default();
        let ((sender, tables), guard) = (mpsc::channel(1), cancel.when_dropped());
        spawn_thread("stream", move || {
            let (mut gathered, mut bytes) = (None::<Found>, 0);
            let scanned = scan(&cancel, &mut |rows| {
                bytes += rows.table.batches.iter().map(duck::content_size).sum::<usize>();
                gathered.get_or_insert_with(|| Table::empty().into()).append(rows);
                let Some(full) =
                    gathered.take_if(|all| all.table.len() >= BATCH_ROWS || bytes >= BATCH_BYTES)
                else {
                    return Ok(true);
                };
                bytes = 0;
                Ok(sender.blocking_send(Ok(full)).is_ok())
            });
            scanned.map(|()| gathered).transpose().map(|last| sender.blocking_send(last));
        })?;
        Ok(Self(Handle::new((tokio::sync::Mutex::new(tables), guard))))
    }
}

#[pymethods]
impl PyStream {
    /// `None` at the end.
    fn next(&self) -> Result<Call> {
        let stream = self.0.get()?;
        Ok(Call::new(async move { Ok(stream.0.lock().await.recv().await.transpose()?.map(PyTable::from)) }))
    }
}

#[pyclass(frozen, name = "Follower", module = "mqttstash._native")]
pub struct PyFollower(pub Handle<parking_lot::Mutex<Follower>>);

#[pymethods]
impl PyFollower {
    fn advance(&self, handled: Option<i64>) -> Result<Call> {
        let follower = self.0.get()?;
        Ok(Call::blocking(move |cancel| follower.lock().advance(handled, cancel)))
    }

    fn next(&self, handled: Option<i64>, timeout: f64) -> Result<Call> {
        let follower = self.0.get()?;
        Ok(Call::blocking(move |cancel| {
            Ok(follower.lock().next(handled, clock::seconds(timeout), cancel)?.map(PyTable::from))
        })
        .after_own_publishes())
    }
}
