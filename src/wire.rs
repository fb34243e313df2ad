//! A result as `ms.connect` gets it: what goes with the rows as MessagePack, and then the rows as Arrow IPC.

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use columns::Table;
use model::error::{Result, error};
use query::Found;

/// Adds the rows to `bytes`, without the mark that ends a stream.
pub fn ipc(table: &Table, header: bool, bytes: Vec<u8>) -> Result<Vec<u8>> {
    let before = bytes.len();
    let mut writer = StreamWriter::try_new(bytes, &table.schema)?;
    if !header {
        writer.get_mut().truncate(before);
    }
    table.batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(std::mem::take(writer.get_mut()))
}

pub fn to_bytes(Found { table, skipped, notes, decoders, .. }: &Found) -> Result<Vec<u8>> {
    let about = rmp_serde::to_vec_named(&(skipped, notes, decoders));
    ipc(table, true, about.map_err(|cause| error!(InternalError, "a result cannot be sent: {cause}"))?)
}

pub fn from_bytes(parts: &[impl AsRef<[u8]>]) -> Result<Found> {
    let mut whole = Found::from(Table::empty());
    for mut rest in parts.iter().map(AsRef::as_ref) {
        let (skipped, notes, decoders) = rmp_serde::from_read(&mut rest)
            .map_err(|cause| error!(ConnectError, "the server's answer is malformed: {cause}"))?;
        let reader = StreamReader::try_new(rest, None)?;
        let table = Table { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? };
        whole.append(Found { skipped, decoders, ..table.into() });
        whole.notes = notes;
    }
    Ok(whole)
}
