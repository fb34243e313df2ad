//! Changing and copying a store that another process may own.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use model::cancel::Cancel;
use model::error::{Kind, Result, bail};

use super::client::OwnerSocket;
use super::gate::Pass;
use super::ownership::recorder;
use super::protocol::{Answer, Reply, Request, Socket};
use super::{Access, Role, modified, server};
use crate::change::Change;
use crate::locks::claim::{self, Holder, PATIENCE, RETRY};
use crate::locks::file_lock::FileHeader;
use crate::owner::Owner;
use crate::tables::engine::closed;

/// An owner that stays until this is dropped.
pub enum Writing {
    Here { owner: Arc<Owner>, _pass: Pass },
    Through(OwnerSocket),
}

impl Access {
    /// The owner, here or in another process. `None` if none listens, or if this one is leaving.
    fn present_owner(&self) -> Result<Option<Writing>> {
        if let Role::Owner(owner, ownership) = &*self.role.lock() {
            let pass = ownership.as_ref().map_or(Some(Pass::default()), |ownership| ownership.gate.enter());
            return Ok(pass.map(|pass| Writing::Here { owner: owner.clone(), _pass: pass }));
        }
        Ok(OwnerSocket::connect(self.path.as_deref().ok_or_else(closed)?, Socket::Control)?
            .map(Writing::Through))
    }

    /// Makes this process the owner, unless there is one or a recorder is starting.
    pub fn writing(self: &Arc<Self>, admit_group: bool, cancel: &Cancel) -> Result<Writing> {
        let mut silent_since = Instant::now();
        loop {
            match self.present_owner()? {
                Some(Writing::Through(socket))
                    if socket.ask(&Request::BeginChange, cancel).transpose()?.is_none() => {}
                Some(writing) => return Ok(writing),
                None => {}
            }
            let path = self.path.as_deref().ok_or_else(closed)?;
            // An owner that is starting or leaving takes no change.
            match (claim::holder(path), recorder(path)) {
                (None, None) => match self.own_meanwhile(admit_group, cancel) {
                    Err(error) if error.kind == Kind::StoreLocked && self.has_holder() => {}
                    owned => owned?,
                },
                (Some(Holder::Passing), _) => silent_since = Instant::now(),
                (Some(Holder::Owner(pid)), _) | (None, Some(pid))
                    if silent_since.elapsed() > 3 * PATIENCE =>
                {
                    bail!(StoreLocked, "{} is owned by process {pid}, which does not answer", path.display())
                }
                _ => {}
            }
            cancel.sleep(RETRY)?;
        }
    }

    fn has_holder(&self) -> bool {
        self.path.as_deref().and_then(claim::holder).is_some()
    }

    pub fn change(self: &Arc<Self>, change: Change, admit_group: bool, cancel: &Cancel) -> Result<i64> {
        let (may_repeat, request) = (change.may_repeat(), Request::Change(Box::new(change)));
        loop {
            match self.writing(admit_group, cancel)?.ask(&request, cancel) {
                None if may_repeat => cancel.sleep(RETRY)?,
                outcome => return counted(outcome, cancel),
            }
        }
    }

    /// Calls `copy` until the files have stayed whole during a call, and says whether there was an owner. If so, the
    /// argument is how much of DuckDB's log to copy. Without one it takes no lock, so that a recorder can start.
    pub fn with_stable_files(
        &self,
        cancel: &Cancel,
        copy: &mut dyn FnMut(Option<u64>) -> Result<()>,
    ) -> Result<bool> {
        let (path, mut refused_since) = (self.path.as_deref().ok_or_else(closed)?, Instant::now());
        loop {
            if let Some(writing) = self.present_owner()? {
                if let Some(outcome) = writing.copy_while_paused(path, cancel, copy)? {
                    return outcome.map(|()| true);
                }
                refused_since = Instant::now();
            } else if !self.has_holder() {
                let (before, outcome) = (modified(path), copy(None));
                if !self.has_holder() && modified(path) == before {
                    return outcome.map(|()| false);
                }
            }
            if refused_since.elapsed() > 3 * PATIENCE && self.present_owner()?.is_none() {
                bail!(StoreLocked, "{} is being written by a process that does not answer", path.display());
            }
            cancel.sleep(RETRY)?;
        }
    }
}

impl Writing {
    /// `None` if the owner left, or reopened DuckDB after a failure, as both make a checkpoint.
    fn copy_while_paused(
        &self,
        path: &Path,
        cancel: &Cancel,
        copy: &mut dyn FnMut(Option<u64>) -> Result<()>,
    ) -> Result<Option<Result<()>>> {
        // Taken before the pause, as a checkpoint just after its reply would outdate the log's length.
        let before = FileHeader::of(path)?;
        let mut copy_once = |wal_bytes| {
            let header = FileHeader::of(path)?;
            if header.is_none() || (before.is_some() && header != before) {
                return Ok(None);
            }
            let outcome = copy(Some(wal_bytes));
            let has_left = matches!(self, Self::Through(socket) if !socket.is_open());
            Ok((!has_left && FileHeader::of(path)? == header).then_some(outcome))
        };
        match self {
            Self::Here { owner, .. } => owner.with_stable_files(cancel, copy_once),
            Self::Through(socket) => match socket.ask(&Request::PauseCheckpoints, cancel).transpose()? {
                Some(Reply::Answer(Answer::Count(bytes))) => copy_once(bytes as u64),
                _ => Ok(None),
            },
        }
    }

    /// `None` if the owner went away before it had answered.
    fn ask(&self, request: &Request, cancel: &Cancel) -> Option<Result<Reply>> {
        match self {
            Self::Here { owner, .. } => Some(server::answer(owner, request, cancel)),
            Self::Through(socket) => socket.ask(request, cancel),
        }
    }

    pub fn change(&self, change: Change, cancel: &Cancel) -> Result<i64> {
        counted(self.ask(&Request::Change(Box::new(change)), cancel), cancel)
    }
}

fn counted(outcome: Option<Result<Reply>>, cancel: &Cancel) -> Result<i64> {
    if let Some(Reply::Answer(Answer::Count(count))) = outcome.transpose()? {
        return Ok(count);
    }
    cancel.check()?;
    bail!(
        StoreError,
        "the recorder stopped before it answered; read the stash to see whether the change was made"
    )
}
