//! The process that writes a store: one thread turns the queue into group commits.

mod queue;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::catalog::{Catalog, StashSettings};
use crate::tables::engine::{Engine, closed};
use crate::tables::retention;
use crate::tables::{Event, EventKind, HEARTBEAT, Transaction, Writer};
use crate::vacuum;
use model::cancel::{Cancel, POLL};
use model::clock;
use model::error::{Error, Kind, Result, error};
use process::log::{Level, log};
use process::runtime::spawn_thread;
pub use queue::{Commit, Queue};

const RETENTION: Duration = Duration::from_secs(1);
/// How long rows that nobody waits for may gather.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct OwnerState {
    pub durable: Commit,
    pub catalog: Arc<Catalog>,
    /// Once set, nothing more is committed, and so nothing more is acknowledged.
    pub failure: Option<Error>,
}

pub struct Owner {
    pub(crate) engine: Engine,
    writer: Mutex<Option<Writer>>,
    queue: Mutex<Queue>,
    queued: Condvar,
    progress: watch::Sender<OwnerState>,
    /// The same news, for threads.
    progressed: (Mutex<()>, Condvar),
    followers: AtomicUsize,
    leases: Mutex<Vec<Weak<str>>>,
    stopping: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Owner {
    pub(crate) fn start(engine: Engine) -> Result<Arc<Self>> {
        let mut writer = Writer::load(&engine)?;
        // Folds in the log that a killed owner left, so that it is not replayed at every opening.
        // On a full disk this fails, and so will the first commit, with the better message.
        writer.checkpoint().ok();
        writer.transact(&engine, |transaction| {
            let catalog = transaction.edit();
            catalog.owner = Some(std::process::id());
            catalog.vacuum.wasted(vacuum::WASTE_PER_OWNER);
            let killed = catalog.alive.iter().map(|(connection, &time)| Event {
                time,
                connection: connection.clone(),
                kind: EventKind::Killed,
                detail: "the process ended without closing".into(),
                count: None,
            });
            let killed: Vec<_> = killed.collect();
            transaction.add_events(&killed)
        })?;
        let owner = Arc::new(Self {
            engine,
            progress: watch::Sender::new(OwnerState {
                durable: 0,
                catalog: writer.catalog.clone(),
                failure: None,
            }),
            writer: Mutex::new(Some(writer)),
            queue: Mutex::default(),
            queued: Condvar::new(),
            progressed: Default::default(),
            followers: AtomicUsize::new(0),
            leases: Mutex::default(),
            stopping: AtomicBool::new(false),
            thread: Mutex::new(None),
        });
        let running = owner.clone();
        *owner.thread.lock() = Some(spawn_thread("writer", move || running.run())?);
        Ok(owner)
    }

    fn run(&self) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.write_until_stopped()));
        let failure = match outcome.unwrap_or_else(|_| Err(error!(InternalError, "the writer panicked"))) {
            Ok(()) => closed(),
            Err(error) => {
                let error = error
                    .with_kind(Kind::StoreError)
                    .context("writing to the store failed, so recording has stopped");
                log(Level::Error, error.message.clone());
                error
            }
        };
        self.announce(|progress| progress.failure = Some(failure));
    }

    fn write_until_stopped(&self) -> Result<()> {
        let (never, mut tidied) = (Cancel::default(), 0);
        let (mut tidy_at, mut beat_at) = (Instant::now(), Instant::now() + HEARTBEAT);
        loop {
            let mut queue = self.queue.lock();
            let stopping = || self.stopping.load(Ordering::SeqCst);
            self.queued.wait_while_until(&mut queue, |queue| queue.is_empty() && !stopping(), tidy_at);
            if !queue.is_empty() {
                let awaited = || self.followers.load(Ordering::SeqCst) > 0 || stopping();
                self.queued.wait_while_for(
                    &mut queue,
                    |queue| !queue.is_worth_committing() && !awaited(),
                    LINGER,
                );
                let (was_full, commit) = (queue.is_full(), queue.next_commit());
                let group = std::mem::replace(&mut *queue, Queue { taken: commit, ..Queue::default() }).group;
                drop(queue);
                if was_full {
                    self.progress.send_modify(|_| {});
                }
                self.commit(&never, Some(commit), |transaction| group.write(transaction))?;
            } else if stopping() {
                return Ok(());
            } else {
                drop(queue);
            }
            if Instant::now() >= tidy_at {
                // With nothing coming in, only ages pass, and a read applies them anyway.
                let is_idle = std::mem::replace(&mut tidied, self.committed()) == self.committed();
                tidy_at = Instant::now() + if is_idle { HEARTBEAT / 2 } else { RETENTION };
                self.tidy(&never)?;
                self.clean_up()?;
                self.engine.fit_memory(self.catalog().widest)?;
            }
            if Instant::now() >= beat_at && !self.catalog().alive.is_empty() {
                beat_at = Instant::now() + HEARTBEAT;
                self.transact(&never, |transaction| {
                    transaction.edit().alive.values_mut().for_each(|alive| *alive = clock::now());
                    Ok(())
                })?;
            }
        }
    }

    fn clean_up(&self) -> Result<()> {
        self.writer.lock().as_mut().map_or(Ok(()), |writer| writer.clean_up(&self.engine))
    }

    pub(crate) fn tidy(&self, cancel: &Cancel) -> Result<()> {
        let limited = self.catalog().stashes.values().any(|stash| stash.has_retention());
        if limited { self.transact(cancel, retention::apply) } else { Ok(()) }
    }

    pub fn save_note(&self, key: String, value: String, cancel: &Cancel) -> Result<()> {
        self.transact(cancel, |transaction| {
            transaction.note(key, value);
            Ok(())
        })
    }

    pub(crate) fn transact<T>(
        &self,
        cancel: &Cancel,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.commit(cancel, None, work)
    }

    fn commit<T>(
        &self,
        cancel: &Cancel,
        commit: Option<Commit>,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let mut guard = loop {
            match self.writer.try_lock_for(POLL) {
                Some(guard) => break guard,
                None => cancel.check()?,
            }
        };
        let writer = guard.as_mut().ok_or_else(closed)?;
        let value = writer.transact(&self.engine, work)?;
        self.announce(|progress| {
            progress.catalog = writer.catalog.clone();
            progress.durable = commit.unwrap_or(progress.durable);
        });
        Ok(value)
    }

    fn announce(&self, change: impl FnOnce(&mut OwnerState)) {
        let _guard = self.progressed.0.lock();
        self.progress.send_modify(change);
        self.progressed.1.notify_all();
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.progress.borrow().catalog.clone()
    }

    pub fn committed(&self) -> Commit {
        self.progress.borrow().durable
    }

    pub fn note(&self, key: &str) -> Option<String> {
        self.writer.lock().as_ref()?.notes.get(key).cloned()
    }

    pub fn watch(&self) -> watch::Receiver<OwnerState> {
        self.progress.subscribe()
    }

    /// Adds to the next group commit.
    pub fn enqueue<T>(&self, add: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let was_empty = queue.is_empty();
        let value = add(&mut queue);
        if queue.is_empty() {
            queue.urgent = false;
        } else if was_empty || queue.is_worth_committing() {
            self.queued.notify_one();
        }
        value
    }

    pub fn hurry(&self) -> Commit {
        self.enqueue(Queue::hurry)
    }

    pub async fn durable(&self, commit: Commit) -> Result<()> {
        let mut watch = self.watch();
        let progress =
            watch.wait_for(|progress| progress.durable >= commit || progress.failure.is_some()).await;
        progress.map_err(|_| closed())?.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until all that is queued is durable.
    pub(crate) fn sync(&self, cancel: &Cancel) -> Result<()> {
        let commit = self.hurry();
        self.wait(None, cancel, |progress| progress.durable >= commit)
    }

    pub(crate) fn await_seq(
        &self,
        stash: &str,
        after: i64,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<()> {
        self.followers.fetch_add(1, Ordering::SeqCst);
        self.hurry();
        let passed = |progress: &OwnerState| {
            progress.catalog.stashes.get(stash).is_none_or(|stash| stash.last_seq > after)
        };
        let outcome = self.wait(Instant::now().checked_add(timeout), cancel, passed);
        self.followers.fetch_sub(1, Ordering::SeqCst);
        outcome
    }

    fn wait(
        &self,
        deadline: Option<Instant>,
        cancel: &Cancel,
        done: impl Fn(&OwnerState) -> bool,
    ) -> Result<()> {
        let mut guard = self.progressed.0.lock();
        loop {
            let progress = self.progress.borrow().clone();
            progress.failure.clone().map_or(Ok(()), Err)?;
            if done(&progress) || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(());
            }
            cancel.check()?;
            let step = Instant::now() + POLL;
            self.progressed.1.wait_until(&mut guard, deadline.map_or(step, |deadline| deadline.min(step)));
        }
    }

    /// Creates the stashes that are missing. None can be dropped while its name, as returned, is kept.
    pub fn lease(&self, names: &[String], cancel: &Cancel) -> Result<Vec<Arc<str>>> {
        let leased: Vec<Arc<str>> = names.iter().map(|name| name.as_str().into()).collect();
        self.leases.lock().extend(leased.iter().map(Arc::downgrade));
        self.transact(cancel, |transaction| {
            for name in names {
                if !transaction.catalog().stashes.contains_key(name) {
                    transaction.edit().define(name, &StashSettings::default())?;
                }
            }
            Ok(leased)
        })
    }

    pub(crate) fn is_leased(&self, name: &str) -> bool {
        let mut leases = self.leases.lock();
        leases.retain(|lease| lease.strong_count() > 0);
        leases.iter().filter_map(Weak::upgrade).any(|lease| *lease == *name)
    }

    pub(crate) fn close(&self) -> Result<()> {
        self.stopping.store(true, Ordering::SeqCst);
        drop(self.queue.lock());
        self.queued.notify_one();
        let Some(thread) = self.thread.lock().take() else { return Ok(()) };
        thread.join().ok();
        let failure = self.progress.borrow().failure.clone().filter(|failure| failure.kind != Kind::Closed);
        let outcome = failure.map_or(Ok(()), Err).and_then(|()| {
            self.transact(&Cancel::default(), |transaction| {
                transaction.edit().owner = None;
                retention::apply(transaction)
            })?;
            self.clean_up()
        });
        self.writer.lock().take();
        self.engine.close();
        outcome
    }
}
