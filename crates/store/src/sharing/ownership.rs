//! Becoming a file's owner, and ceasing to be.
//!
//! Any process that changes a store owns it if nobody else does. One that records also holds a second lock, which
//! it takes first. An owner that does not record hands over when it sees that lock, and then works through the recorder.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::{Kind, Result, bail};
use parking_lot::Mutex;
use process::log::{Level, log};
use process::runtime::spawn_thread;

use super::gate::Gate;
use super::server::Server;
use super::{Access, Role};
use crate::locks::claim::{self, Claim, Holder, PATIENCE, RETRY, beside};
use crate::owner::Owner;
use crate::tables::engine::{Engine, closed};

const WATCH: Duration = Duration::from_millis(200);
/// How long an owner that closes waits for other processes' changes before it cuts them off.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

/// `None` once the store is closed, even if a `Tenure` is left.
type RecordingClaim = Mutex<Option<Claim>>;

/// The owner, which does not hand over while this is kept.
#[derive(Clone)]
pub struct Tenure {
    owner: Arc<Owner>,
    _recording: Option<Arc<RecordingClaim>>,
}

impl Deref for Tenure {
    type Target = Arc<Owner>;

    fn deref(&self) -> &Arc<Owner> {
        &self.owner
    }
}

/// What the owner of a file holds besides the database.
pub(super) struct Ownership {
    pub gate: Arc<Gate>,
    server: Option<Server>,
    recording: Weak<RecordingClaim>,
    claim: Claim,
}

impl Ownership {
    fn begin_leaving(&self) {
        self.gate.close();
        self.claim.withdraw_name();
    }

    pub fn end(mut self, owner: &Owner) -> Result<()> {
        self.begin_leaving();
        let start = Instant::now();
        while !self.gate.is_drained() && start.elapsed() < CLOSING_PATIENCE {
            std::thread::sleep(RETRY);
        }
        self.server.take();
        self.recording.upgrade().map(|recording| recording.lock().take());
        owner.close()
    }
}

fn recording_name(store: &Path) -> PathBuf {
    beside(store, ".recording")
}

/// The process that records into the store, or is about to.
pub(super) fn recorder(store: &Path) -> Option<u32> {
    match claim::holder(&recording_name(store))? {
        Holder::Owner(pid) => Some(pid),
        Holder::Passing => None,
    }
}

fn claim_recording(store: &Path, cancel: &Cancel) -> Result<Arc<RecordingClaim>> {
    match (Claim::take_like(&recording_name(store), store, true, cancel), recorder(store)) {
        (Err(error), Some(pid)) if error.kind == Kind::StoreLocked => {
            bail!(
                StoreLocked,
                "{} is owned by process {pid}; only one process can record into it",
                store.display()
            )
        }
        (claim, _) => Ok(Arc::new(Mutex::new(Some(claim?)))),
    }
}

/// Waits for as long as an owner that has begun to leave takes for its last change.
fn await_handover(store: &Path, cancel: &Cancel) -> Result<Claim> {
    let (start, mut has_said) = (Instant::now(), false);
    let mut named_since = start;
    loop {
        match claim::holder(store) {
            None => match Claim::take(store, true, cancel) {
                Err(error) if error.kind == Kind::StoreLocked && claim::holder(store).is_some() => {}
                claim => return claim,
            },
            Some(Holder::Owner(pid)) if named_since.elapsed() > 3 * PATIENCE => {
                bail!(
                    StoreLocked,
                    "{} is owned by process {pid}, which does not hand it over",
                    store.display()
                )
            }
            Some(Holder::Owner(_)) => {}
            Some(Holder::Passing) => named_since = Instant::now(),
        }
        if start.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut has_said, true) {
            log(Level::Warning, format!("waiting for another process to finish writing {}", store.display()));
        }
        cancel.sleep(RETRY)?;
    }
}

impl Access {
    /// Makes this process the owner for recording.
    pub fn own(self: &Arc<Self>, admit_group: bool, cancel: &Cancel) -> Result<Tenure> {
        loop {
            let mut role = self.role.lock();
            cancel.check()?;
            if let Role::Owner(owner, None) = &*role {
                return Ok(Tenure { owner: owner.clone(), _recording: None });
            }
            let path = self.path.as_deref().ok_or_else(closed)?;
            let recording = match &*role {
                Role::Owner(_, Some(ownership)) if ownership.gate.is_closed() => None,
                Role::Owner(_, Some(ownership)) => {
                    Some(ownership.recording.upgrade().map_or_else(|| claim_recording(path, cancel), Ok)?)
                }
                _ => {
                    let recording = claim_recording(path, cancel)?;
                    self.become_owner(&mut role, || await_handover(path, cancel), admit_group, cancel)?;
                    Some(recording)
                }
            };
            if let (Role::Owner(owner, Some(ownership)), Some(recording)) = (&mut *role, recording) {
                ownership.recording = Arc::downgrade(&recording);
                return Ok(Tenure { owner: owner.clone(), _recording: Some(recording) });
            }
            drop(role);
            cancel.sleep(RETRY)?;
        }
    }

    /// Makes this process the owner until a recorder comes, unless it is the owner already.
    pub(super) fn own_meanwhile(self: &Arc<Self>, admit_group: bool, cancel: &Cancel) -> Result<()> {
        let (mut role, path) = (self.role.lock(), self.path.as_deref().ok_or_else(closed)?);
        cancel.check()?;
        match &*role {
            Role::Owner(..) => Ok(()),
            _ => {
                claim::remove_stale(&recording_name(path));
                self.become_owner(&mut role, || Claim::take(path, true, cancel), admit_group, cancel)
            }
        }
    }

    fn become_owner(
        self: &Arc<Self>,
        role: &mut Role,
        claim: impl FnOnce() -> Result<Claim>,
        admit_group: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        if let Role::Direct(direct) = role {
            direct.end();
        }
        let (path, claim, gate) = (self.path.as_deref().ok_or_else(closed)?, claim()?, Gate::new());
        let owner = Owner::start(Engine::open_claimed(path, &claim, cancel)?, cancel)?;
        // Some file systems cannot hold a socket, which is no reason not to record.
        let server = Server::start(&owner, &gate, path, admit_group).inspect_err(|error| {
            log(Level::Warning, format!("other processes cannot read this store: {error}"))
        });
        let ownership = Ownership { gate: gate.clone(), server: server.ok(), recording: Weak::new(), claim };
        *role = Role::Owner(owner.clone(), Some(ownership));
        self.background.map_or(Ok(()), |job| owner.start_in_background(job))?;
        let access = self.clone();
        spawn_thread("handover", move || access.hand_over_when_wanted(&gate)).map(drop)
    }

    fn hand_over_when_wanted(&self, gate: &Arc<Gate>) {
        let Some(path) = &self.path else { return };
        let is_ours = |ownership: &Ownership| Arc::ptr_eq(&ownership.gate, gate);
        while !gate.is_closed() {
            std::thread::sleep(WATCH);
            if let Role::Owner(_, Some(ownership)) = &*self.role.lock()
                && is_ours(ownership)
                && ownership.recording.strong_count() == 0
                && recorder(path).is_some()
            {
                ownership.begin_leaving();
            }
        }
        while !gate.is_drained() {
            std::thread::sleep(RETRY);
        }
        let mut role = self.role.lock();
        if let Role::Owner(owner, ownership) = &mut *role
            && let Some(ownership) = ownership.take_if(|ownership| is_ours(ownership))
        {
            // Then the journal stays, and the recorder takes it in.
            if let Err(error) = ownership.end(owner) {
                log(Level::Warning, format!("while handing {} over: {error}", path.display()));
            }
            *role = Role::Closed;
        }
    }
}
