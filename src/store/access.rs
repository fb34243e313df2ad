//! This process's way to a file: as its owner, through its owner, or by a visit.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::claim::{self, Claim, Holder, PATIENCE, RETRY};
use super::engine::{self, Engine};
use super::owner::Owner;
use super::share::{self, Link, Reply, Request, Server};
use super::visit::Visit;
use crate::cancel::{Cancel, STEP};
use crate::error::{Error, Result, bail};
use crate::fork::PerProcess;
use crate::log::{Level, log};

/// Each file that is open, with the number of its handles.
static OPEN: PerProcess<Mutex<Vec<Handles>>> = PerProcess::new(Mutex::default);

type Handles = (Arc<Access>, usize);

#[derive(Default)]
pub struct Access {
    pub path: Option<PathBuf>,
    role: Mutex<Role>,
    links: Mutex<Vec<Link>>,
}

#[derive(Default)]
enum Role {
    #[default]
    Away,
    Visitor(Arc<Visit>),
    Owner(Arc<Owner>, Option<Post>),
}

/// What the owner of a file holds besides the database.
struct Post {
    server: Option<Server>,
    is_at: Box<dyn Fn(&Path) -> bool + Send>,
    _claim: Claim,
}

impl Access {
    pub fn join(path: Option<&Path>, read_only: bool, cancel: &Cancel) -> Result<Arc<Self>> {
        let Some(path) = path else {
            let role = Mutex::new(Role::Owner(Owner::start(Engine::in_memory()?)?, None));
            return Ok(Arc::new(Self { role, ..Self::default() }));
        };
        let path = crate::files::real_path(path)?;
        let mut open = OPEN.lock();
        let mut known = open.iter().position(|(access, _)| access.path.as_ref() == Some(&path));
        if let Some(index) = known.take_if(|index| open[*index].0.is_orphan(&path)) {
            log(Level::Warning, format!("{} was deleted or replaced while open; closing it", path.display()));
            open.swap_remove(index).0.release().ok();
        }
        match fs::metadata(&path) {
            Ok(found) if !found.is_file() => return Err(super::schema::no_store(&path, "it is not a file")),
            Ok(_) => {}
            Err(cause) if read_only => return Err(Error::file(&path, cause)),
            Err(_) => engine::create(&path, cancel)?,
        }
        let index = known.unwrap_or_else(|| {
            open.push((Arc::new(Self { path: Some(path), ..Self::default() }), 0));
            open.len() - 1
        });
        open[index].1 += 1;
        Ok(open[index].0.clone())
    }

    /// Whether we own a file that `path` no longer names.
    fn is_orphan(&self, path: &Path) -> bool {
        let role = self.role.lock();
        if let Role::Visitor(visit) = &*role
            && !path.exists()
        {
            visit.end();
        }
        matches!(&*role, Role::Owner(_, Some(post)) if !(post.is_at)(path))
    }

    pub fn leave(self: &Arc<Self>) -> Result<()> {
        let mut open = OPEN.lock();
        if let Some(index) = open.iter().position(|(access, _)| Arc::ptr_eq(access, self)) {
            open[index].1 -= 1;
            if open[index].1 > 0 {
                return Ok(());
            }
            open.swap_remove(index);
        }
        self.release()
    }

    fn release(&self) -> Result<()> {
        self.links.lock().clear();
        match &mut *self.role.lock() {
            Role::Away => {}
            Role::Visitor(visit) => visit.end(),
            Role::Owner(owner, post) => {
                let mut post = post.take();
                post.as_mut().map(|post| post.server.take());
                owner.close()?;
            }
        }
        Ok(())
    }

    pub fn own(&self, admit_group: bool, cancel: &Cancel) -> Result<Arc<Owner>> {
        let mut role = self.role.lock();
        cancel.check()?;
        match &*role {
            Role::Owner(owner, _) => return Ok(owner.clone()),
            Role::Visitor(visit) => visit.end(),
            Role::Away => {}
        }
        let path = self.path.as_deref().ok_or_else(engine::closed)?;
        let claim = Claim::take(path, true, cancel)?;
        let engine = Engine::open_claimed(path, &claim, cancel)?;
        let identity = claim::identity(&fs::metadata(path).map_err(|cause| Error::file(path, cause))?);
        let is_at = Box::new(move |path: &Path| {
            fs::metadata(path).is_ok_and(|found| claim::identity(&found) == identity)
        });
        let owner = Owner::start(engine)?;
        // Some file systems cannot hold a socket, which is no reason not to record.
        let server = Server::start(&owner, path, admit_group).inspect_err(|error| {
            log(Level::Warning, format!("other processes cannot read this store: {error}"))
        });
        *role = Role::Owner(owner.clone(), Some(Post { server: server.ok(), is_at, _claim: claim }));
        Ok(owner)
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

    fn try_ask(&self, request: &Request, cancel: &Cancel) -> Result<Option<Reply>> {
        let mut role = self.role.lock();
        cancel.check()?;
        if let Role::Owner(owner, _) = &*role {
            let owner = owner.clone();
            drop(role);
            return share::answer(&owner, request, cancel).map(Some);
        }
        let path = self.path.as_deref().ok_or_else(engine::closed)?;
        let idle = self.links.lock().pop();
        if let Some(link) = idle.map_or_else(|| Link::connect(path), |link| Ok(Some(link)))? {
            drop(role);
            let reply = link.ask(request, cancel);
            self.links.lock().extend(Some(link).filter(|_| reply.is_some() && !cancel.is_cancelled()));
            return reply.transpose();
        }
        let writes = matches!(request, Request::MoveCursor { .. });
        let visit = match &*role {
            Role::Visitor(visit) if !visit.is_over() && (visit.writable || !writes) => visit.clone(),
            earlier => {
                if let Role::Visitor(visit) = earlier {
                    visit.end();
                }
                let Some(visit) = Visit::begin(path, writes, cancel)? else { return Ok(None) };
                *role = Role::Visitor(visit.clone());
                visit
            }
        };
        drop(role);
        let written = stamp(path);
        let reply = visit.answer(request, cancel).transpose()?;
        if let (Request::Await { stash, after, timeout }, Some(Reply::Catalog(catalog))) = (request, &reply)
            && catalog.stash(stash)?.last_seq <= *after
        {
            // Only an owner adds messages, so wait for one to come, or to have come and gone.
            let start = Instant::now();
            while start.elapsed() < *timeout && claim::holder(path).is_none() && stamp(path) == written {
                cancel.sleep(STEP.min(timeout.saturating_sub(start.elapsed())))?;
            }
        }
        Ok(reply)
    }
}

fn stamp(path: &Path) -> impl PartialEq + use<> {
    [path.to_owned(), claim::beside(path, ".wal")]
        .map(|path| fs::metadata(path).and_then(|found| found.modified()).ok())
}
