//! The owner's side of reading from other processes.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use columns::{OnBatch, Table};
use model::cancel::Cancel;
use model::error::{Error, Result};
use process::fork::Private;
use process::runtime::spawn_thread;
use tempfile::SpooledTempFile;

use super::protocol::{
    Reply, ReplyHeader, Request, UnixListener, UnixStream, VERSION, Versioned, at_socket, other_version,
    socket_folder,
};
use crate::owner::{Arrival, Owner};

const LONGEST_REQUEST: u64 = 256 << 20;

pub fn answer(owner: &Owner, request: &Request, cancel: &Cancel) -> Result<Reply> {
    match request {
        Request::Read(read) => {
            return reviving(owner, cancel, || owner.engine.table(read, cancel)).map(Reply::Table);
        }
        Request::Catalog => owner.sync(cancel).and_then(|()| owner.apply_retention(cancel))?,
        Request::CatalogAsItIs => {}
        Request::AwaitSeq { stash, after, timeout, from_journal } => {
            return Ok(match owner.await_seq(stash, *after, *timeout, *from_journal, cancel)? {
                Arrival::Stored(catalog) => Reply::Catalog(catalog),
                Arrival::Journaled(rows) => Reply::Table(rows),
            });
        }
        Request::MoveCursor { stash, name, seq } => {
            owner.transact(cancel, |transaction| transaction.edit().move_cursor(stash, name, *seq))?;
        }
    }
    Ok(Reply::Catalog(owner.catalog()))
}

/// Reads once more if DuckDB had failed and is reopened.
fn reviving<T>(owner: &Owner, cancel: &Cancel, mut read: impl FnMut() -> Result<T>) -> Result<T> {
    read().or_else(|error| if owner.revive(cancel)? { read() } else { Err(error) })
}

pub struct Server {
    folder: PathBuf,
    stop: Cancel,
}

impl Server {
    pub fn start(owner: &Arc<Owner>, store: &Path, admit_group: bool) -> Result<Self> {
        let server = Self { folder: socket_folder(store), stop: Cancel::default() };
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
                    Err(_) => std::thread::sleep(model::cancel::POLL),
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
    let request =
        serde_json::from_str::<Versioned<Request>>(line).ok().filter(|request| request.version == VERSION);
    let outcome = match request.map(|request| request.request) {
        Some(Request::Read(read)) => reviving(owner, cancel, || {
            spool_rows(&mut spool, |on_batch| owner.engine.stream(&read, cancel, on_batch))
        }),
        Some(request) => answer(owner, &request, cancel).and_then(|reply| match reply {
            Reply::Catalog(catalog) => Ok(ReplyHeader::Catalog(catalog)),
            Reply::Table(Table { schema, batches }) => spool_rows(&mut spool, |on_batch| {
                [RecordBatch::new_empty(schema)]
                    .into_iter()
                    .chain(batches)
                    .try_for_each(|batch| on_batch(batch).map(drop))
            }),
        }),
        None => Ok(ReplyHeader::OtherVersion(other_version())),
    };
    let header = outcome.unwrap_or_else(ReplyHeader::Failed);
    stream.write_all(format!("{}\n", serde_json::to_string(&header)?).as_bytes())?;
    if let ReplyHeader::Rows = header {
        stream.write_all(&spool.stream_position()?.to_le_bytes())?;
        spool.rewind()?;
        io::copy(&mut BufReader::with_capacity(1 << 18, spool), &mut stream)?;
    }
    Ok(())
}

fn spool_rows(
    spool: &mut SpooledTempFile,
    produce: impl FnOnce(OnBatch) -> Result<()>,
) -> Result<ReplyHeader> {
    spool.rewind().and_then(|()| spool.set_len(0))?;
    let (mut spool, mut writer) = (Some(BufWriter::with_capacity(1 << 18, spool)), None);
    produce(&mut |batch| {
        match (spool.take(), &mut writer) {
            (Some(spool), _) => writer = Some(StreamWriter::try_new(spool, batch.schema_ref())?),
            (None, writer) => writer.iter_mut().try_for_each(|writer| writer.write(&batch))?,
        }
        Ok(true)
    })?;
    if let Some(writer) = writer {
        writer.into_inner()?.flush()?;
    }
    Ok(ReplyHeader::Rows)
}
