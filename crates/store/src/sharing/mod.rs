//! This process's way to a file: as its owner, through its owner's socket, or directly while there is no owner.

mod client;
mod control;
mod direct;
mod gate;
mod ownership;
mod protocol;
mod server;
mod spooled;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::locks::claim::{self, Holder, PATIENCE, RETRY};
use crate::owner::{BackgroundJob, Owner};
use crate::tables::engine::{self, Engine};
use client::OwnerSocket;
pub use control::Writing;
use direct::DirectAccess;
use model::cancel::{Cancel, POLL};
use model::error::{Error, Result, bail};
use ownership::Ownership;
pub use ownership::Tenure;
use process::fork::PerProcess;
use process::log::{Level, log};
pub use protocol::{Answer, Reply, Request};

/// Each file that is open, with the number of its handles. It is never locked for long.
static OPEN: PerProcess<Mutex<Vec<Handles>>> = PerProcess::new(Mutex::default);

type Handles = (Arc<Access>, usize);

/// Held while a file is created, joined or closed. That may take long, so each file has its own.
fn turn_at(path: &Path) -> Arc<Mutex<()>> {
    static TURNS: PerProcess<Mutex<BTreeMap<PathBuf, Arc<Mutex<()>>>>> = PerProcess::new(Mutex::default);
    let mut turns = TURNS.lock();
    turns.retain(|_, turn| Arc::strong_count(turn) > 1);
    turns.entry(path.into()).or_default().clone()
}

#[derive(Default)]
pub struct Access {
    pub path: Option<PathBuf>,
    role: Mutex<Role>,
    /// For each `Socket`.
    idle_sockets: Mutex<[Vec<OwnerSocket>; 2]>,
    /// What this process does for as long as it owns the file.
    background: Option<BackgroundJob>,
}

#[derive(Default)]
enum Role {
    #[default]
    Closed,
    Direct(Arc<DirectAccess>),
    Owner(Arc<Owner>, Option<Ownership>),
}

impl Access {
    pub fn join(
        path: Option<&Path>,
        read_only: bool,
        background: BackgroundJob,
        cancel: &Cancel,
    ) -> Result<Arc<Self>> {
        let Some(path) = path else {
            let role = Mutex::new(Role::Owner(Owner::start(Engine::in_memory()?, cancel)?, None));
            return Ok(Arc::new(Self { role, ..Self::default() }));
        };
        let path = process::files::real_path(path)?;
        let turn = turn_at(&path);
        let _turn = loop {
            match turn.try_lock_for(POLL) {
                Some(turn) => break turn,
                None => cancel.check()?,
            }
        };
        let is_ours = |(access, _): &Handles| access.path.as_ref() == Some(&path);
        let known = OPEN.lock().iter().find(|handles| is_ours(handles)).map(|(access, _)| access.clone());
        if let Some(orphan) = known.filter(|access| access.is_orphan(&path)) {
            log(Level::Warning, format!("{} was deleted or replaced while open; closing it", path.display()));
            OPEN.lock().retain(|handles| !is_ours(handles));
            orphan.release().ok();
        }
        match fs::metadata(&path) {
            Ok(found) if !found.is_file() => return Err(crate::locks::no_store(&path, "it is not a file")),
            Ok(_) => {}
            Err(cause) if read_only => return Err(Error::file(&path, cause)),
            Err(_) => engine::create(&path, cancel)?,
        }
        let mut open = OPEN.lock();
        let index = open.iter().position(is_ours).unwrap_or_else(|| {
            open.push((
                Arc::new(Self { path: Some(path), background: Some(background), ..Self::default() }),
                0,
            ));
            open.len() - 1
        });
        open[index].1 += 1;
        Ok(open[index].0.clone())
    }

    /// A way to this owner and no other, for its own threads. It must not be left.
    pub fn within(owner: &Arc<Owner>) -> Arc<Self> {
        let role = Mutex::new(Role::Owner(owner.clone(), None));
        Arc::new(Self { path: owner.engine.path.clone(), role, ..Self::default() })
    }

    /// Whether we own a file that `path` no longer names.
    fn is_orphan(&self, path: &Path) -> bool {
        let role = self.role.lock();
        if let Role::Direct(direct) = &*role
            && !path.exists()
        {
            direct.end();
        }
        matches!(&*role, Role::Owner(owner, Some(_)) if !owner.engine.is_at(path))
    }

    pub fn leave(self: &Arc<Self>) -> Result<()> {
        let turn = self.path.as_deref().map(turn_at);
        let _turn = turn.as_deref().map(Mutex::lock);
        let mut open = OPEN.lock();
        if let Some(index) = open.iter().position(|(access, _)| Arc::ptr_eq(access, self)) {
            open[index].1 -= 1;
            if open[index].1 > 0 {
                return Ok(());
            }
            open.swap_remove(index);
        }
        drop(open);
        self.release()
    }

    fn release(&self) -> Result<()> {
        self.idle_sockets.lock().iter_mut().for_each(Vec::clear);
        match &mut *self.role.lock() {
            Role::Closed => {}
            Role::Direct(direct) => direct.end(),
            Role::Owner(owner, ownership) => {
                ownership.take().map_or_else(|| owner.close(), |ownership| ownership.end(owner))?
            }
        }
        Ok(())
    }

    /// Carries on across an owner's stopping and starting.
    pub fn ask(&self, request: &Request, cancel: &Cancel) -> Result<Reply> {
        let mut refused_since = None;
        loop {
            cancel.check()?;
            let asked_at = Instant::now();
            if let Some(reply) = self.try_ask(request, cancel)? {
                return Ok(reply);
            }
            let path = self.path.as_deref().ok_or_else(engine::closed)?;
            // A long call that was cut off is not a refusal.
            refused_since =
                refused_since.filter(|_| asked_at.elapsed() < PATIENCE / 10).or(Some(Instant::now()));
            match (refused_since.map_or(Duration::ZERO, |since| since.elapsed()), claim::holder(path)) {
                (waited, None) if waited > PATIENCE / 4 => return Err(claim::busy(path)),
                (waited, Some(Holder::Owner(pid))) if waited > 3 * PATIENCE => {
                    bail!(StoreLocked, "{} is owned by process {pid}, which does not answer", path.display())
                }
                _ => cancel.sleep(RETRY)?,
            }
        }
    }

    /// Not so after a handover.
    fn is_owned_by(&self, owner: &Arc<Owner>) -> bool {
        matches!(&*self.role.lock(), Role::Owner(present, _) if Arc::ptr_eq(present, owner))
    }

    fn try_ask(&self, request: &Request, cancel: &Cancel) -> Result<Option<Reply>> {
        let mut role = self.role.lock();
        cancel.check()?;
        if let Role::Owner(owner, _) = &*role {
            let owner = owner.clone();
            drop(role);
            return match server::answer(&owner, request, cancel) {
                Err(_) if !self.is_owned_by(&owner) => Ok(None),
                reply => reply.map(Some),
            };
        }
        let path = self.path.as_deref().ok_or_else(engine::closed)?;
        let kind = request.socket();
        let idle = self.idle_sockets.lock()[kind as usize].pop();
        if let Some(socket) =
            idle.map_or_else(|| OwnerSocket::connect(path, kind), |socket| Ok(Some(socket)))?
        {
            drop(role);
            let reply = socket.ask(request, cancel);
            let is_read_whole =
                reply.as_ref().is_some_and(|reply| reply.is_ok() || !matches!(request, Request::Spool(_)));
            self.idle_sockets.lock()[kind as usize]
                .extend(Some(socket).filter(|_| is_read_whole && !cancel.is_cancelled()));
            return reply.transpose();
        }
        let writes = matches!(request, Request::MoveCursor { .. } | Request::Forward { .. });
        let direct = match &*role {
            Role::Direct(direct) if !direct.is_over() && (direct.writable || !writes) => direct.clone(),
            earlier => {
                if let Role::Direct(direct) = earlier {
                    direct.end();
                }
                let Some(direct) = DirectAccess::begin(path, writes, cancel)? else { return Ok(None) };
                *role = Role::Direct(direct.clone());
                direct
            }
        };
        drop(role);
        let written = modified(path);
        let reply = direct.answer(request, cancel).transpose()?;
        if let (Request::AwaitSeq { stash, after, timeout, .. }, Some(Reply::Catalog(catalog))) =
            (request, &reply)
            && catalog.stash(stash)?.last_seq <= *after
        {
            // Only an owner adds messages, so wait for one to come, or to have come and gone.
            let start = Instant::now();
            while start.elapsed() < *timeout && claim::holder(path).is_none() && modified(path) == written {
                cancel.sleep(POLL.min(timeout.saturating_sub(start.elapsed())))?;
            }
        }
        Ok(reply)
    }
}

fn modified(path: &Path) -> impl PartialEq + use<> {
    [path.to_owned(), claim::beside(path, ".wal")]
        .map(|path| fs::metadata(path).and_then(|found| found.modified()).ok())
}
