//! The process that writes a store. One thread commits the queue to the journal, and never waits for DuckDB.
//! Another moves the journal into the tables.

mod backlog;
mod copying;
mod following;
mod importing;
mod journaling;
mod origins;
mod queue;
mod reading;
mod service;
mod turns;
mod upkeep;
mod writing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use model::cancel::{Cancel, POLL};
use model::clock;
use model::error::{Error, Kind, Result, error};
use parking_lot::{Condvar, Mutex, RwLock};
use process::log::{Level, log};
use process::runtime::spawn_thread;
use tokio::sync::watch;

use crate::catalog::{Catalog, JournalMark, StashSettings};
use crate::locks::identity::FileIdentity;
use crate::tables::engine::health::Job;
use crate::tables::engine::{Engine, closed};
use crate::tables::snapshots::Repeats;
use crate::tables::{Writer, compact};
use crate::{moving, restoring, vacuum};
use backlog::Backlog;
pub use following::Arrival;
use journal::{Appender, JournalFolder, JournalId, JournalPosition};
use journaling::Committer;
pub use queue::{Commit, Queue};
pub use service::{ServiceCommand, ServiceRequest, StoreStatus};

pub type BackgroundJob = fn(&Arc<Owner>, &Cancel);

#[derive(Clone, Default)]
pub struct OwnerState {
    pub durable: Commit,
    /// Up to here it is also known which rows were repeats of retained messages.
    pub counted: Commit,
    /// Once set, nothing more is committed, and so nothing more is acknowledged.
    pub failure: Option<Error>,
}

/// What the owner's threads and its readers share. It is never locked for long.
struct Progress {
    /// As of the start of the backlog.
    catalog: Arc<Catalog>,
    backlog: Backlog,
    /// The last commit that the backlog has. It may not be durable yet.
    written: Commit,
    /// The stash whose next rows are those of an import, and not those of the backlog.
    importing: Option<String>,
    is_move_failing: bool,
    repeats: Repeats,
    state: OwnerState,
}

pub struct Owner {
    pub(crate) engine: Engine,
    journal_id: JournalId,
    /// `None` for a store in memory.
    journal: Option<JournalFolder>,
    /// `turns.rs` describes this lock and the next three.
    long_job: Mutex<()>,
    rows: RwLock<()>,
    step: Mutex<()>,
    /// `None` after DuckDB has failed, until it is reopened.
    writer: Mutex<Option<Writer>>,
    writer_taken_at: Mutex<Option<Instant>>,
    /// When the last turn at the writer began that a reader took.
    last_preparation: Mutex<Instant>,
    /// Locked before `progress`.
    tail: Mutex<moving::Tail>,
    /// Shared by the readers that need the writer.
    readers: RwLock<()>,
    /// Shared by those who apply more than one step of retention.
    long_trims: RwLock<()>,
    /// A compaction's copy has yet to take what the tables have.
    keeps_journal: AtomicBool,
    committer: Mutex<Option<Committer>>,
    queue: Mutex<Queue>,
    queued: Condvar,
    progress: Mutex<Progress>,
    progressed: Condvar,
    upkeep_due: Condvar,
    /// `Progress::state`, for tasks.
    state: watch::Sender<OwnerState>,
    followers: AtomicUsize,
    /// Those of them that take only what is synced.
    followers_of_synced: AtomicUsize,
    leases: Mutex<Vec<Weak<str>>>,
    service: Mutex<Option<mpsc::Sender<ServiceRequest>>>,
    stopping: Cancel,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Owner {
    pub(crate) fn start(engine: Engine, cancel: &Cancel) -> Result<Arc<Self>> {
        let (mut writer, id) = (Writer::load(&engine)?, uuid::Uuid::new_v4().as_u64_pair().1);
        if let Some(path) = &engine.path {
            compact::remove_leftovers(path);
            moving::recover(&mut writer, &engine, path, || cancel.check())?;
        }
        let journal = engine.path.as_deref().map(|path| JournalFolder::new(path, id));
        let appender = journal.clone().map(Appender::create).transpose()?;
        writer.transact(&engine, |transaction| {
            if let Some(path) = &engine.path {
                transaction.drop_abandoned_tables()?;
                restoring::begin_run(transaction, path, engine.file_identity())?;
            }
            let (catalog, moved) = (transaction.edit(), JournalPosition::default());
            catalog.owner = Some(std::process::id());
            catalog.journal = Some(JournalMark { id, moved, complete_until: clock::now() });
            catalog.vacuum.wasted(vacuum::WASTE_PER_CHECKPOINT);
            Ok(())
        })?;
        engine.path.iter().for_each(|path| restoring::tag_file(path, &writer.catalog));
        if let Some(journal) = &journal {
            journal.remove_others();
            // From now on a copy of the main file knows that it had an owner.
            engine.health.note(Job::Checkpoint, writer.checkpoint(&engine));
        }
        let progress = Progress {
            catalog: writer.catalog.clone(),
            backlog: Backlog::new(journal.is_none()),
            written: 0,
            importing: None,
            is_move_failing: false,
            repeats: Repeats::default(),
            state: OwnerState::default(),
        };
        let queue = Queue::new(&writer.notes);
        let owner = Arc::new(Self {
            engine,
            journal_id: id,
            journal,
            long_job: Mutex::default(),
            rows: RwLock::default(),
            writer: Mutex::new(Some(writer)),
            step: Mutex::default(),
            writer_taken_at: Mutex::default(),
            last_preparation: Mutex::new(Instant::now()),
            tail: Mutex::default(),
            readers: RwLock::default(),
            long_trims: RwLock::default(),
            keeps_journal: AtomicBool::new(false),
            committer: Mutex::new(Some(Committer::new(appender))),
            queue: Mutex::new(queue),
            queued: Condvar::new(),
            progress: Mutex::new(progress),
            progressed: Condvar::new(),
            upkeep_due: Condvar::new(),
            state: watch::Sender::default(),
            followers: AtomicUsize::new(0),
            followers_of_synced: AtomicUsize::new(0),
            leases: Mutex::default(),
            service: Mutex::default(),
            stopping: Cancel::default(),
            threads: Mutex::default(),
        });
        let spawned = owner.spawn("journal", Self::write_journal);
        spawned.and_then(|()| owner.spawn("upkeep", Self::keep_up)).inspect_err(|_| drop(owner.close()))?;
        Ok(owner)
    }

    /// If `work` fails, recording stops.
    fn spawn(
        self: &Arc<Self>,
        job: &str,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let owner = self.clone();
        let thread = spawn_thread(job, move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&owner)));
            outcome
                .unwrap_or_else(|_| Err(error!(InternalError, "the writer panicked")))
                .unwrap_or_else(|error| owner.fail(error));
        })?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Runs `job` on a thread of low priority. It must end once its `Cancel` says so, which `close` waits for.
    pub(crate) fn start_in_background(self: &Arc<Self>, job: BackgroundJob) -> Result<()> {
        let owner = self.clone();
        let thread = spawn_thread("background", move || {
            process::parallel::work_in_background();
            job(&owner, &owner.stopping);
        })?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Stops recording. The first cause stays.
    fn fail(&self, cause: Error) {
        let error = cause
            .with_kind(Kind::StoreError)
            .context("writing to the store failed, so recording has stopped");
        self.announce(|progress| {
            if progress.state.failure.is_none() {
                log(Level::Error, error.message.clone());
                progress.state.failure = Some(error);
            }
        });
    }

    fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    fn announce(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        change(&mut progress);
        let undecided = progress.backlog.first_undecided().filter(|_| !progress.is_move_failing);
        progress.state.counted = progress
            .state
            .counted
            .max(undecided.map_or(Commit::MAX, |first| first - 1).min(progress.state.durable));
        self.state.send_replace(progress.state.clone());
        self.progressed.notify_all();
        if progress.backlog.is_worth_moving() {
            self.upkeep_due.notify_one();
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.progress.lock().catalog.clone()
    }

    /// The same before and after a compaction.
    pub fn file_identity(&self) -> FileIdentity {
        self.catalog().original_of(self.engine.file_identity())
    }

    /// The last commit whose rows are durable and counted, and how many of a counter's snapshot rows were repeats.
    pub fn counts(&self, counter: u64) -> (Commit, u64) {
        let progress = self.progress.lock();
        (progress.state.counted, progress.repeats.get(&counter).copied().unwrap_or(0))
    }

    pub fn watch(&self) -> watch::Receiver<OwnerState> {
        self.state.subscribe()
    }

    /// Adds to the next group commit.
    pub fn enqueue<T>(&self, add: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let was_empty = queue.is_empty();
        let value = add(&mut queue);
        let is_left_to_caller = std::mem::take(&mut queue.is_committed_by_caller);
        if !queue.needs_commit() {
            queue.urgent = false;
        } else if !is_left_to_caller && (was_empty || queue.is_worth_committing()) {
            self.queued.notify_one();
        }
        value
    }

    pub async fn durable(&self, commit: Commit) -> Result<()> {
        self.reached(|state| state.durable >= commit).await
    }

    /// Waits until all that is queued is durable and counted.
    pub async fn flush(&self) -> Result<()> {
        let commit = self.enqueue(Queue::hurry);
        self.reached(|state| state.counted >= commit).await
    }

    async fn reached(&self, is_reached: impl Fn(&OwnerState) -> bool) -> Result<()> {
        let mut watch = self.watch();
        let state = watch.wait_for(|state| is_reached(state) || state.failure.is_some()).await;
        state.map_err(|_| closed())?.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until all that is queued is in the tables.
    pub(crate) fn sync(&self, cancel: &Cancel) -> Result<()> {
        self.await_journal(cancel)?;
        self.catch_up(cancel)
    }

    pub(crate) fn await_journal(&self, cancel: &Cancel) -> Result<()> {
        let (commit, mut progress) = (self.enqueue(Queue::hurry), self.progress.lock());
        loop {
            progress.state.failure.clone().map_or(Ok(()), Err)?;
            if progress.state.durable >= commit {
                return Ok(());
            }
            cancel.check()?;
            self.progressed.wait_for(&mut progress, POLL);
        }
    }

    /// Creates the stashes that are missing. None can be dropped while its name, as returned, is kept.
    pub fn lease(&self, names: &[String], cancel: &Cancel) -> Result<Vec<Arc<str>>> {
        let leased: Vec<Arc<str>> = names.iter().map(|name| name.as_str().into()).collect();
        self.leases.lock().extend(leased.iter().map(Arc::downgrade));
        let known = self.catalog();
        let missing = || names.iter().filter(|name| !known.stashes.contains_key(*name));
        if missing().next().is_some() {
            self.transact(cancel, |transaction| {
                missing()
                    .try_for_each(|name| transaction.edit().define(name, &StashSettings::default()).map(drop))
            })?;
        }
        Ok(leased)
    }

    pub(crate) fn is_leased(&self, name: &str) -> bool {
        let mut leases = self.leases.lock();
        leases.retain(|lease| lease.strong_count() > 0);
        leases.iter().filter_map(Weak::upgrade).any(|lease| *lease == *name)
    }

    /// If the journal cannot be moved, it stays for the next owner, as after a kill.
    pub(crate) fn close(&self) -> Result<()> {
        if !self.stopping.cancel() {
            return Ok(());
        }
        drop((self.queue.lock(), self.progress.lock()));
        self.queued.notify_one();
        self.progressed.notify_all();
        self.upkeep_due.notify_one();
        std::mem::take(&mut *self.threads.lock()).into_iter().for_each(|thread| drop(thread.join()));
        // A compaction has been cancelled by now, but may be in its last step.
        let _turn = self.rows.read();
        let failure = self.progress.lock().state.failure.clone();
        let outcome = failure.map_or_else(|| self.finish(), Err);
        self.announce(|progress| progress.state.failure = progress.state.failure.take().or(Some(closed())));
        let mut writer = self.writer.lock();
        writer.take();
        self.engine.close();
        outcome
    }

    fn finish(&self) -> Result<()> {
        let never = Cancel::default();
        self.catch_up(&never)?;
        self.apply_retention(&never)?;
        self.transact(&never, |transaction| {
            (transaction.edit().owner, transaction.edit().journal) = (None, None);
            transaction.compact_events()
        })?;
        self.journal.iter().for_each(JournalFolder::remove);
        self.with_writer(&never, |writer| writer.clean_up(&self.engine))
    }
}
