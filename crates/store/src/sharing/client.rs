//! A reader's connection to the process that owns the store.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::sync::Arc;

use arrow_ipc::reader::StreamReader;
use columns::Table;
use model::cancel::Cancel;
use model::error::{Kind, Result, bail};

use super::protocol::{
    Reply, ReplyHeader, Request, Socket, UnixStream, VERSION, Versioned, at_socket, other_version,
};
use super::spooled::SpooledRows;
use crate::locks::claim::live_folder;

pub struct OwnerSocket(Arc<UnixStream>);

impl OwnerSocket {
    /// `None` if no owner listens.
    pub fn connect(store: &Path, socket: Socket) -> Result<Option<Self>> {
        match at_socket(&live_folder(store), socket, UnixStream::connect) {
            Ok(stream) => Ok(Some(Self(Arc::new(stream)))),
            Err(cause)
                if cause.kind() == io::ErrorKind::PermissionDenied
                    && crate::locks::claim::holder(store).is_some() =>
            {
                let rule = match socket {
                    Socket::Readers => "which admits the file's group only with admit_group=True",
                    Socket::Control => "and only that user may change it or back it up",
                };
                bail!(StoreLocked, "{} is owned by another user's process, {rule}", store.display())
            }
            Err(_) => Ok(None),
        }
    }

    /// Whether the owner has not hung up.
    pub fn is_open(&self) -> bool {
        let peek = || self.0.set_nonblocking(true).and_then(|()| (&*self.0).read(&mut [0]));
        peek().is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
    }

    /// `None` if the owner went away before it had answered.
    pub fn ask(&self, request: &Request, cancel: &Cancel) -> Option<Result<Reply>> {
        let stream = self.0.clone();
        let _hook = cancel.on_cancel(move || drop(stream.shutdown(Shutdown::Both)));
        let request = Versioned { version: VERSION.into(), request };
        (&*self.0).write_all(format!("{}\n", serde_json::to_string(&request).ok()?).as_bytes()).ok()?;
        let (mut incoming, mut line) = (BufReader::with_capacity(1 << 16, &*self.0), String::new());
        incoming.read_line(&mut line).ok()?;
        match serde_json::from_str(&line).ok()? {
            ReplyHeader::OtherVersion(_) => Some(Err(other_version())),
            ReplyHeader::Failed(error) if error.kind == Kind::Closed => None,
            ReplyHeader::Failed(error) => Some(Err(error)),
            ReplyHeader::Catalog(catalog) => Some(Ok(Reply::Catalog(catalog))),
            ReplyHeader::Answer(answer) => Some(Ok(Reply::Answer(answer))),
            ReplyHeader::Rows => {
                let mut length = [0; 8];
                incoming.read_exact(&mut length).ok()?;
                let mut body = incoming.take(u64::from_le_bytes(length));
                if let Request::Spool(_) = request.request {
                    let rows = SpooledRows::receive(&mut body)?;
                    return (rows.is_err() || body.limit() == 0).then(|| rows.map(Reply::Spooled));
                }
                let reader = StreamReader::try_new(&mut body, None).ok()?;
                let table =
                    Table { schema: reader.schema(), batches: reader.collect::<Result<_, _>>().ok()? };
                (body.limit() == 0).then_some(Ok(Reply::Table(table)))
            }
        }
    }
}
