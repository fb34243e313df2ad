//! Using a file that nobody owns. It stays open a moment for the next call, and is closed as soon as a writer wants it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::protocol::{Answer, Reply, Request};
use super::spooled::SpooledRows;
use crate::locks::claim::{self, Claim, Holder};
use crate::moving::recover;
use crate::owner::StoreStatus;
use crate::tables::Writer;
use crate::tables::engine::{Engine, OpenMode, closed};
use model::cancel::Cancel;
use model::error::Result;
use process::runtime::spawn_thread;

const WATCH: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_secs(1);
/// Open for moving cursors, it keeps other readers out, so that is kept short.
const LONGEST_WRITE: Duration = Duration::from_millis(250);

pub struct DirectAccess {
    /// Dropped before the engine, whose connection it holds.
    writer: Mutex<Option<Writer>>,
    engine: Engine,
    pub writable: bool,
    linger: Duration,
    /// Calls under way, and when the last one ended.
    usage: Mutex<(usize, Instant)>,
}

fn open_to_write(path: &Path, cancel: &Cancel) -> Result<Option<(Writer, Engine)>> {
    if claim::holder(path).is_some() {
        return Ok(None);
    }
    // Lets in the readers that the last such opening kept waiting.
    cancel.sleep(2 * claim::RETRY)?;
    let claim = match Claim::take(path, false, cancel) {
        Err(_) if claim::holder(path).is_some() => return Ok(None),
        claim => claim?,
    };
    let engine = Engine::open_claimed(path, &claim, cancel)?;
    let mut writer = Writer::load(&engine)?;
    recover(&mut writer, &engine, path, || cancel.check())?;
    Ok(Some((writer, engine)))
}

/// A file of an earlier format, or one whose owner was killed, is brought up to date in an overlay, and stays as it is.
fn open_to_read(path: &Path, cancel: &Cancel) -> Result<Option<(Writer, Engine)>> {
    let open = |mode| -> Result<_> {
        let engine = if claim::holder(path).is_some() { None } else { Engine::try_open(path, mode)? };
        engine.map(|engine| Ok((Writer::load(&engine)?, engine))).transpose()
    };
    match open(OpenMode::Read)? {
        Some((writer, _)) if writer.is_outdated || writer.catalog.owner.is_some() => {}
        current => return Ok(current),
    }
    let Some((mut writer, engine)) = open(OpenMode::Overlay)? else { return Ok(None) };
    let is_wanted = || claim::holder(path).is_some();
    match recover(&mut writer, &engine, path, || if is_wanted() { Err(closed()) } else { cancel.check() }) {
        Err(_) if is_wanted() => Ok(None),
        recovered => recovered.map(|()| Some((writer, engine))),
    }
}

impl DirectAccess {
    /// `None` while another process is in the way.
    pub fn begin(path: &Path, writable: bool, cancel: &Cancel) -> Result<Option<Arc<Self>>> {
        let start = Instant::now();
        let opened = if writable { open_to_write(path, cancel)? } else { open_to_read(path, cancel)? };
        let Some((writer, engine)) = opened else { return Ok(None) };
        // Taking in a long journal again for each call would be slow.
        let (linger, usage) = (LINGER.max(10 * start.elapsed()), Mutex::new((0, Instant::now())));
        let access = Arc::new(Self { writer: Mutex::new(Some(writer)), engine, writable, linger, usage });
        let (watched, path) = (access.clone(), path.to_owned());
        spawn_thread("access", move || watched.watch(&path))?;
        Ok(Some(access))
    }

    fn watch(&self, path: &Path) {
        let start = Instant::now();
        while !self.is_over() {
            std::thread::sleep(WATCH);
            let (calls, last_call) = *self.usage.lock();
            let expired =
                last_call.elapsed() > self.linger || (self.writable && start.elapsed() > LONGEST_WRITE);
            match claim::holder(path) {
                Some(Holder::Owner(_)) => self.end(),
                holder if calls == 0 && (expired || holder.is_some()) => self.end(),
                _ => {}
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.engine.is_closing()
    }

    pub fn end(&self) {
        let mut writer = self.writer.lock();
        writer.take();
        self.engine.close();
    }

    /// `None` if the file was closed first.
    pub fn answer(&self, request: &Request, cancel: &Cancel) -> Option<Result<Reply>> {
        self.usage.lock().0 += 1;
        let reply = match request {
            Request::Read(read) => self.engine.table(read, None, cancel).map(Reply::Table),
            Request::Spool(read) => {
                SpooledRows::of(|on_batch| self.engine.stream(read, None, cancel, on_batch))
                    .map(Reply::Spooled)
            }
            Request::Service(_) => Ok(Reply::Answer(Answer::Service(None))),
            _ => self.writer.lock().as_mut().ok_or_else(closed).and_then(|writer| {
                match request {
                    Request::MoveCursor { stash, name, seq } => writer
                        .transact(&self.engine, |transaction| {
                            transaction.edit().move_cursor(stash, name, *seq)
                        })?,
                    Request::Forward { stash, name, step } => writer
                        .transact(&self.engine, |transaction| {
                            transaction.edit().step_forward(stash, name, *step)
                        })?,
                    _ => {}
                }
                let catalog = writer.catalog.clone();
                Ok(match request {
                    Request::Status { .. } => {
                        Reply::Answer(Answer::Status(StoreStatus { catalog, ..StoreStatus::default() }))
                    }
                    _ => Reply::Catalog(catalog),
                })
            }),
        };
        let mut usage = self.usage.lock();
        *usage = (usage.0 - 1, Instant::now());
        (reply.is_ok() || !self.is_over()).then_some(reply)
    }
}
