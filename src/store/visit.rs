//! Using a file that nobody owns. A visit lingers a moment for the next call, and yields to any writer.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::claim::{self, Claim, Holder};
use super::engine::{Engine, closed};
use super::ledger::Ledger;
use super::share::{Reply, Request};
use crate::cancel::Cancel;
use crate::error::Result;
use crate::runtime::spawn_thread;

const WATCH: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_secs(1);
/// A visit that moves cursors keeps other readers out, so it is short.
const LONGEST_WRITE: Duration = Duration::from_millis(250);

pub struct Visit {
    /// Dropped before the engine, whose connection it holds.
    ledger: Mutex<Option<Ledger>>,
    engine: Engine,
    pub writable: bool,
    /// Calls under way, and when the last one ended.
    usage: Mutex<(usize, Instant)>,
}

impl Visit {
    /// `None` while another process is in the way.
    pub fn begin(path: &Path, writable: bool, cancel: &Cancel) -> Result<Option<Arc<Self>>> {
        let engine = match claim::holder(path) {
            Some(_) => None,
            None if writable => {
                // Lets in the readers that the last such visit kept waiting.
                cancel.sleep(2 * claim::RETRY)?;
                match Claim::take(path, false, cancel) {
                    Ok(claim) => Some(Engine::open_claimed(path, &claim, cancel)?),
                    Err(_) if claim::holder(path).is_some() => None,
                    Err(error) => return Err(error),
                }
            }
            None => Engine::try_open(path, false)?,
        };
        let Some(engine) = engine else { return Ok(None) };
        let ledger = Mutex::new(Some(Ledger::load(&engine)?));
        let visit = Arc::new(Self { ledger, engine, writable, usage: Mutex::new((0, Instant::now())) });
        let (watched, path) = (visit.clone(), path.to_owned());
        spawn_thread("visit", move || watched.watch(&path))?;
        Ok(Some(visit))
    }

    fn watch(&self, path: &Path) {
        let start = Instant::now();
        while !self.is_over() {
            std::thread::sleep(WATCH);
            let (calls, last_call) = *self.usage.lock();
            let expired = last_call.elapsed() > LINGER || (self.writable && start.elapsed() > LONGEST_WRITE);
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
        let mut ledger = self.ledger.lock();
        ledger.take();
        self.engine.close();
    }

    /// `None` if the visit ended first.
    pub fn answer(&self, request: &Request, cancel: &Cancel) -> Option<Result<Reply>> {
        self.usage.lock().0 += 1;
        let reply = match request {
            Request::Query(query) => self.engine.table(query, cancel).map(Reply::Table),
            _ => self.ledger.lock().as_mut().ok_or_else(closed).and_then(|ledger| {
                if let Request::MoveCursor { stash, name, seq } = request {
                    ledger.transact(&self.engine, |transaction| {
                        transaction.edit().move_cursor(stash, name, *seq)
                    })?;
                }
                Ok(Reply::Catalog(ledger.catalog.clone()))
            }),
        };
        let mut usage = self.usage.lock();
        *usage = (usage.0 - 1, Instant::now());
        (reply.is_ok() || !self.is_over()).then_some(reply)
    }
}
