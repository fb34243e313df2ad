//! Reading through the owner: requests as JSON and results as Arrow IPC, over a local socket.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::net::Shutdown;
#[cfg(unix)]
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
#[cfg(windows)]
use uds_windows::{UnixListener, UnixStream};

use super::catalog::Catalog;
use super::claim::beside;
use super::owner::Owner;
use crate::cancel::Cancel;
use crate::columns::Table;
use crate::duck::Query;
use crate::error::{Error, Kind, Result, bail, error};
use crate::fork::Private;
use crate::runtime::spawn_thread;

const LONGEST_REQUEST: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Settle,
    Await { stash: String, after: i64, timeout: Duration },
    Query(Query),
    MoveCursor { stash: String, name: String, seq: Option<i64> },
}

pub enum Reply {
    Catalog(Arc<Catalog>),
    Table(Table),
}

/// The first line of a reply. Without a catalog, an Arrow stream follows.
type Head = Result<Option<Arc<Catalog>>>;

impl Reply {
    pub fn catalog(self) -> Result<Arc<Catalog>> {
        let Self::Catalog(catalog) = self else { bail!(InternalError, "the owner sent rows for a catalog") };
        Ok(catalog)
    }

    pub fn table(self) -> Result<Table> {
        let Self::Table(table) = self else { bail!(InternalError, "the owner sent a catalog for rows") };
        Ok(table)
    }
}

pub fn answer(owner: &Owner, request: &Request, cancel: &Cancel) -> Result<Reply> {
    match request {
        Request::Query(query) => {
            return owner.engine.table(query, cancel).map(Reply::Table);
        }
        Request::Settle => owner.sync(cancel).and_then(|()| owner.tidy(cancel))?,
        Request::Await { stash, after, timeout } => owner.await_seq(stash, *after, *timeout, cancel)?,
        Request::MoveCursor { stash, name, seq } => {
            owner.transact(cancel, |transaction| transaction.edit().move_cursor(stash, name, *seq))?;
        }
    }
    Ok(Reply::Catalog(owner.catalog()))
}

/// The socket sits in a folder of its own, whose mode says who may connect.
fn folder(store: &Path) -> PathBuf {
    beside(store, ".live")
}

/// A socket's path is limited to about 100 bytes. Linux can shorten it through an open folder.
fn at_socket<T>(folder: &Path, open: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    #[cfg(target_os = "linux")]
    if folder.as_os_str().len() > 90 {
        let folder = fs::File::open(folder)?;
        return open(format!("/proc/self/fd/{}/socket", std::os::fd::AsRawFd::as_raw_fd(&folder)).into());
    }
    open(folder.join("socket"))
}

pub struct Server {
    folder: PathBuf,
    stop: Cancel,
}

impl Server {
    pub fn start(owner: &Arc<Owner>, store: &Path, admit_group: bool) -> Result<Self> {
        let server = Self { folder: folder(store), stop: Cancel::default() };
        let listener =
            server.listen(store, admit_group).map_err(|cause| Error::file(&server.folder, cause))?;
        let (listener, owner, stop) = (Private::new(listener), owner.clone(), server.stop.clone());
        spawn_thread("share", move || {
            for stream in listener.incoming().take_while(|_| !stop.is_cancelled()) {
                let (owner, stop) = (owner.clone(), stop.clone());
                match stream {
                    Ok(stream) => {
                        drop(spawn_thread("reader", move || serve(&owner, Private::new(stream), &stop)))
                    }
                    Err(_) => std::thread::sleep(crate::cancel::STEP),
                }
            }
        })?;
        Ok(server)
    }

    #[cfg_attr(not(unix), allow(unused_variables))]
    fn listen(&self, store: &Path, admit_group: bool) -> io::Result<UnixListener> {
        self.clear();
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.create(&self.folder)?;
        let listener = at_socket(&self.folder, UnixListener::bind)?;
        #[cfg(unix)]
        if admit_group {
            use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
            for (path, mode) in [(&self.folder.join("socket"), 0o660), (&self.folder, 0o750)] {
                chown(path, None, Some(fs::metadata(store)?.gid()))?;
                fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
            }
        }
        Ok(listener)
    }

    fn clear(&self) {
        fs::remove_file(self.folder.join("socket")).ok();
        fs::remove_dir(&self.folder).ok();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
        // Wakes the thread that accepts.
        at_socket(&self.folder, UnixStream::connect).ok();
        self.clear();
    }
}

/// Answers one reader. A second thread watches its socket, so that a reader that dies stops its query.
fn serve(owner: &Owner, stream: Private<UnixStream>, stop: &Cancel) {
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
        lines.iter().try_for_each(|line| reply(owner, &line, &stream, &cancel)).ok();
    }
    gone.cancel();
}

fn reply(owner: &Owner, line: &str, mut stream: &UnixStream, cancel: &Cancel) -> io::Result<()> {
    // The result is written aside first: a query held open by a slow reader would hold up checkpoints.
    let mut spool = tempfile::spooled_tempfile(32 << 20);
    let head: Head = match serde_json::from_str(line) {
        Ok(Request::Query(query)) => spool_rows(owner, &query, &mut spool, cancel).map(|()| None),
        Ok(request) => answer(owner, &request, cancel).and_then(Reply::catalog).map(Some),
        Err(cause) => Err(error!(StoreError, "the owner runs another version of mqttstash ({cause})")),
    };
    stream.write_all(format!("{}\n", serde_json::to_string(&head)?).as_bytes())?;
    if let Ok(None) = head {
        stream.write_all(&spool.stream_position()?.to_le_bytes())?;
        spool.rewind()?;
        io::copy(&mut BufReader::with_capacity(1 << 18, spool), &mut stream)?;
    }
    Ok(())
}

fn spool_rows(owner: &Owner, query: &Query, spool: impl Write, cancel: &Cancel) -> Result<()> {
    let (mut spool, mut writer) = (Some(BufWriter::with_capacity(1 << 18, spool)), None);
    owner.engine.read(query, cancel, &mut |batch| {
        match (spool.take(), &mut writer) {
            (Some(spool), _) => writer = Some(StreamWriter::try_new(spool, batch.schema_ref())?),
            (None, writer) => writer.iter_mut().try_for_each(|writer| writer.write(&batch))?,
        }
        Ok(true)
    })?;
    writer.map_or(Ok(()), |writer| Ok(writer.into_inner()?.flush()?))
}

/// A reader's connection to the owner.
pub struct Link(Arc<UnixStream>);

impl Link {
    /// `None` if no owner listens.
    pub fn connect(store: &Path) -> Result<Option<Self>> {
        match at_socket(&folder(store), UnixStream::connect) {
            Ok(stream) => Ok(Some(Self(Arc::new(stream)))),
            Err(cause)
                if cause.kind() == io::ErrorKind::PermissionDenied
                    && super::claim::holder(store).is_some() =>
            {
                bail!(
                    StoreLocked,
                    "{} is owned by another user's process, which admits the file's group only with admit_group=True",
                    store.display()
                )
            }
            Err(_) => Ok(None),
        }
    }

    /// `None` if the owner went away before it had answered.
    pub fn ask(&self, request: &Request, cancel: &Cancel) -> Option<Result<Reply>> {
        let stream = self.0.clone();
        let _hook = cancel.on_cancel(move || drop(stream.shutdown(Shutdown::Both)));
        (&*self.0).write_all(format!("{}\n", serde_json::to_string(request).ok()?).as_bytes()).ok()?;
        let (mut incoming, mut line) = (BufReader::with_capacity(1 << 16, &*self.0), String::new());
        incoming.read_line(&mut line).ok()?;
        match serde_json::from_str::<Head>(&line).ok()? {
            Err(error) if error.kind == Kind::Closed => None,
            Err(error) => Some(Err(error)),
            Ok(Some(catalog)) => Some(Ok(Reply::Catalog(catalog))),
            Ok(None) => {
                // An Arrow stream that is cut between batches looks whole, so its length comes first.
                let mut length = [0; 8];
                incoming.read_exact(&mut length).ok()?;
                let mut body = incoming.take(u64::from_le_bytes(length));
                let reader = StreamReader::try_new(&mut body, None).ok()?;
                let table =
                    Table { schema: reader.schema(), batches: reader.collect::<Result<_, _>>().ok()? };
                (body.limit() == 0).then_some(Ok(Reply::Table(table)))
            }
        }
    }
}
