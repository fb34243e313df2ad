//! A result that is written aside before it is read, as a query held open by a slow reader would hold up checkpoints.

use std::io::{self, BufReader, BufWriter, Read, Write};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;
use columns::OnBatch;
use model::error::{Error, Result};
use process::scratch::Spool;
use query::pass_on;

const BUFFER: usize = 1 << 18;

/// An Arrow stream.
#[derive(Default)]
pub struct SpooledRows(Spool);

/// A spool that has no room says so in its own words.
fn unwrapped(cause: ArrowError) -> Error {
    match cause {
        ArrowError::IoError(_, cause) => cause.into(),
        other => other.into(),
    }
}

impl SpooledRows {
    /// The first batch that `produce` gives has no rows, and tells the columns.
    pub fn of(produce: impl FnOnce(OnBatch) -> Result<()>) -> Result<Self> {
        let mut rows = Self::default();
        let (mut spool, mut writer) = (Some(BufWriter::with_capacity(BUFFER, &mut rows.0)), None);
        produce(&mut |batch| {
            match (spool.take(), &mut writer) {
                (Some(spool), _) => writer = Some(StreamWriter::try_new(spool, batch.schema_ref())?),
                (None, writer) => {
                    writer.iter_mut().try_for_each(|writer| writer.write(&batch)).map_err(unwrapped)?
                }
            }
            Ok(true)
        })?;
        drop(spool);
        writer.map(|writer| -> Result<_> { Ok(writer.into_inner()?.flush()?) }).transpose()?;
        Ok(rows)
    }

    /// An Arrow stream that is cut between batches looks whole, so its length comes first.
    pub(super) fn send(self, out: &mut impl Write) -> io::Result<()> {
        let (length, rows) = self.0.finish()?;
        out.write_all(&length.to_le_bytes())?;
        io::copy(&mut BufReader::with_capacity(BUFFER, rows), out).map(drop)
    }

    /// `None` if `body` fails.
    pub(super) fn receive(body: &mut impl Read) -> Option<Result<Self>> {
        let mut rows = Self::default();
        match io::copy(body, &mut rows.0) {
            Err(cause) if cause.kind() == io::ErrorKind::StorageFull => Some(Err(cause.into())),
            copied => copied.ok().map(|_| Ok(rows)),
        }
    }

    /// Gives the batches as `of` got them.
    pub fn scan(self, on_batch: OnBatch) -> Result<()> {
        let batches = StreamReader::try_new_buffered(self.0.finish()?.1, None)?;
        let columns = Ok(RecordBatch::new_empty(batches.schema()));
        pass_on([columns].into_iter().chain(batches), |batch| on_batch(batch?)).map(drop)
    }
}
