//! The owner's side of requests from other processes.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow_array::RecordBatch;
use columns::Table;
use model::cancel::{Cancel, POLL};
use model::error::{Error, Result, bail, error};
use process::fork::Private;
use process::privacy::Privacy;
use process::runtime::spawn_thread;
use query::pass_on;

use super::gate::Gate;
use super::protocol::{
    Answer, Reply, ReplyHeader, Request, Socket, UnixListener, UnixStream, VERSION, Versioned, at_socket,
    other_version,
};
use super::spooled::SpooledRows;
use crate::locks::claim::live_folder;
use crate::owner::{Arrival, Owner};
use crate::tables::engine::closed;
use crate::tables::{self, TailRows};

const LONGEST_REQUEST: u64 = 256 << 20;
/// A backup that has stalled is cut off once DuckDB's log and the journal have grown by this much.
const MOST_GROWTH: u64 = 8 << 30;

pub fn answer(owner: &Owner, request: &Request, cancel: &Cancel) -> Result<Reply> {
    match request {
        Request::Read(read) => {
            return reviving(owner, read, cancel, |tail| owner.engine.table(read, tail, cancel))
                .map(Reply::Table);
        }
        Request::Spool(read) => {
            let spool = |tail: Option<&TailRows>| {
                SpooledRows::of(|on_batch| owner.engine.stream(read, tail, cancel, on_batch))
            };
            return reviving(owner, read, cancel, spool).map(Reply::Spooled);
        }
        Request::Catalog { stash } => {
            return owner.prepare_read(stash.as_deref(), cancel).map(Reply::Catalog);
        }
        Request::SyncedCatalog => owner.sync(cancel)?,
        Request::CatalogWithoutSync => {}
        Request::AwaitSeq { stash, after, timeout, from_journal, takes_unsynced } => {
            return Ok(
                match owner.await_seq(stash, *after, *timeout, *from_journal, *takes_unsynced, cancel)? {
                    Arrival::Stored(catalog) => Reply::Catalog(catalog),
                    Arrival::Journaled(rows) => Reply::Table(rows),
                },
            );
        }
        Request::MoveCursor { stash, name, seq } => {
            owner.transact(cancel, |transaction| transaction.edit().move_cursor(stash, name, *seq))?;
        }
        Request::Forward { stash, name, step } => owner.step_forward(stash, name, *step, cancel)?,
        Request::Status { catches_up } => {
            return Ok(Reply::Answer(Answer::Status(owner.status(*catches_up, cancel))));
        }
        Request::Service(command) => {
            return owner.ask_service(*command, cancel).map(Answer::Service).map(Reply::Answer);
        }
        Request::Change(change) => return change.apply(owner, cancel).map(Answer::Count).map(Reply::Answer),
        Request::BeginChange | Request::PauseCheckpoints => {
            bail!(InternalError, "this request takes a connection")
        }
    }
    Ok(Reply::Catalog(owner.catalog()))
}

/// Runs a read with the journal's tail, and once more if DuckDB had failed and is reopened.
fn reviving<T>(
    owner: &Owner,
    read: &tables::Read,
    cancel: &Cancel,
    mut run: impl FnMut(Option<&TailRows>) -> Result<T>,
) -> Result<T> {
    let mut attempt = || run(owner.tail_for(read, cancel)?.as_ref());
    attempt().or_else(|error| if owner.revive(cancel)? { attempt() } else { Err(error) })
}

pub struct Server {
    folder: PathBuf,
    stop: Cancel,
}

impl Server {
    pub fn start(owner: &Arc<Owner>, gate: &Arc<Gate>, store: &Path, admit_group: bool) -> Result<Self> {
        let server = Self { folder: live_folder(store), stop: Cancel::default() };
        let listeners =
            server.listen(store, admit_group).map_err(|cause| Error::file(&server.folder, cause))?;
        for (socket, listener) in Socket::BOTH.into_iter().zip(listeners) {
            let (listener, owner, stop) = (Private::new(listener), owner.clone(), server.stop.clone());
            let gate = gate.clone();
            spawn_thread("share", move || {
                for stream in listener.incoming().take_while(|_| !stop.is_cancelled()) {
                    let (owner, gate, stop) = (owner.clone(), gate.clone(), stop.clone());
                    match stream.map(Private::new) {
                        Ok(stream) => {
                            drop(spawn_thread("reader", move || serve(&owner, &gate, socket, stream, &stop)))
                        }
                        Err(_) => std::thread::sleep(POLL),
                    }
                }
            })?;
        }
        Ok(server)
    }

    #[cfg_attr(not(unix), allow(unused_variables))]
    fn listen(&self, store: &Path, admit_group: bool) -> io::Result<Vec<UnixListener>> {
        self.clear();
        Privacy::USER_ONLY.create_folder(&self.folder)?;
        let listeners =
            Socket::BOTH.into_iter().map(|socket| at_socket(&self.folder, socket, UnixListener::bind));
        let listeners = listeners.collect::<io::Result<_>>()?;
        // Root's script may own the store for a while, and must not lock out the store's own user.
        for path in
            Socket::BOTH.map(|socket| self.folder.join(socket.file_name())).iter().chain([&self.folder])
        {
            Privacy::of(store).give_to_owner(path);
        }
        #[cfg(unix)]
        if admit_group {
            use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
            let [readers, control] = Socket::BOTH.map(|socket| self.folder.join(socket.file_name()));
            // The folder is opened last.
            for (path, mode) in [(&control, 0o600), (&readers, 0o660), (&self.folder, 0o750)] {
                chown(path, None, Some(fs::metadata(store)?.gid()))?;
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
        }
        Ok(listeners)
    }

    fn clear(&self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        // Wakes the threads that accept.
        for socket in Socket::BOTH {
            at_socket(&self.folder, socket, UnixStream::connect).ok();
        }
        self.clear();
    }
}

/// Answers one reader. A second thread watches its socket, so that a reader that dies stops its query.
fn serve(owner: &Owner, gate: &Gate, socket: Socket, stream: Private<UnixStream>, stop: &Cancel) {
    let (stream, gone) = (Arc::new(stream), Cancel::default());
    let (cancel, _hooks) = Cancel::either(stop, &gone);
    let hung_up = stream.clone();
    let _hook = cancel.on_cancel(move || drop(hung_up.shutdown(Shutdown::Both)));
    let (sender, lines) = mpsc::sync_channel(1);
    let (incoming, watched) = (stream.clone(), gone.when_dropped());
    let watcher = spawn_thread("reader", move || {
        let (_watched, mut incoming) = (watched, BufReader::new(&**incoming));
        loop {
            let mut line = String::new();
            let read = incoming.by_ref().take(LONGEST_REQUEST).read_line(&mut line);
            if !matches!(read, Ok(1..)) || sender.send(line).is_err() {
                break;
            }
        }
    });
    if watcher.is_ok() {
        let mut pass = None;
        let mut enter = || pass.insert(gate.enter()).is_some();
        lines.iter().try_for_each(|line| reply(owner, &mut enter, socket, &line, &stream, &cancel)).ok();
    }
    gone.cancel();
}

fn send_header(header: &ReplyHeader, mut stream: &UnixStream) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(header)?).as_bytes())
}

/// `enter` keeps the owner for the rest of this connection, and says whether it could.
fn reply(
    owner: &Owner,
    enter: &mut dyn FnMut() -> bool,
    socket: Socket,
    line: &str,
    mut stream: &UnixStream,
    cancel: &Cancel,
) -> io::Result<()> {
    let mut rows = None;
    let request =
        serde_json::from_str::<Versioned<Request>>(line).ok().filter(|request| request.version == VERSION);
    let outcome = match request.map(|request| request.request) {
        Some(request) if request.socket() == Socket::Control && socket != Socket::Control => {
            Err(error!(StoreLocked, "only the owner's user may change this store"))
        }
        Some(Request::BeginChange) => {
            enter().then_some(ReplyHeader::Answer(Answer::Count(0))).ok_or_else(closed)
        }
        Some(Request::PauseCheckpoints) => {
            let wait_for_copy = |wal_bytes| {
                let unsaved = || owner.engine.wal_bytes() + owner.backlog_bytes();
                let most = unsaved() + MOST_GROWTH;
                send_header(&ReplyHeader::Answer(Answer::Count(wal_bytes as i64)), stream)?;
                while cancel.sleep(POLL).is_ok() && unsaved() <= most {}
                Ok(())
            };
            match owner.with_stable_files(cancel, wait_for_copy) {
                Ok(()) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Err(error) => Err(error),
            }
        }
        Some(request) => {
            let request = match request {
                Request::Read(read) if read.pushdown().is_none() => Request::Spool(read),
                request => request,
            };
            answer(owner, &request, cancel).and_then(|reply| {
                rows = Some(match reply {
                    Reply::Catalog(catalog) => return Ok(ReplyHeader::Catalog(catalog)),
                    Reply::Answer(answer) => return Ok(ReplyHeader::Answer(answer)),
                    Reply::Spooled(rows) => rows,
                    Reply::Table(Table { schema, batches }) => SpooledRows::of(|on_batch| {
                        pass_on([RecordBatch::new_empty(schema)].into_iter().chain(batches), on_batch)
                            .map(drop)
                    })?,
                });
                Ok(ReplyHeader::Rows)
            })
        }
        None => Ok(ReplyHeader::OtherVersion(other_version())),
    };
    send_header(&outcome.unwrap_or_else(ReplyHeader::Failed), stream)?;
    rows.map_or(Ok(()), |rows| rows.send(&mut stream))
}
