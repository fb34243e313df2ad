//! Laying a file out for an archive, where each request costs as much as a megabyte.
//!
//! All summaries of a field come to lie together, as do all its values, all times, and all headers.

use std::io::Write;

use model::error::{Result, error};

use crate::file::{FileReader, IndexFile, packed_footer, put_header};
use crate::header::{BlockEntry, BlockHeader, Footer, Place};

/// The parts of a block, each with the group that it joins.
fn parts(header: &mut BlockHeader) -> impl Iterator<Item = ((u8, u32), &mut Place)> {
    let BlockHeader { columns, arrivals, seqs, kind_of_row, sent_at, .. } = header;
    let of_fields = columns.iter_mut().flat_map(|column| {
        [((0, column.path), &mut column.packed), ((2, column.path), &mut column.summaries)]
    });
    of_fields.chain((0..).map(|number| (1, number)).zip([arrivals, seqs, kind_of_row, sent_at]))
}

/// Writes a file that reads as `file` does, and returns its size.
pub fn regroup(file: IndexFile, out: &mut impl Write) -> Result<u64> {
    let file = FileReader::new(file, true);
    let Footer { paths, blocks } = &file.directory()?.footer;
    let headers = (0..blocks.len()).map(|number| Ok(file.read_header(number)?.0));
    let (mut headers, mut written) = (headers.collect::<Result<Vec<_>>>()?, 0);
    let mut add = |bytes: &[u8]| {
        let offset = u32::try_from(written).map_err(|_| error!(FileError, "an index file is over 4 GiB"))?;
        out.write_all(bytes)?;
        written += bytes.len() as u64;
        Result::<_>::Ok(offset)
    };
    let of_blocks = headers.iter_mut().zip(blocks);
    let mut all =
        Vec::from_iter(of_blocks.flat_map(|(header, block)| parts(header).map(|part| (part, block.start))));
    all.sort_by_key(|((group, _), _)| *group);
    for ((_, place), start) in all {
        place.offset = add(&file.read(start, *place, Ok)?)?;
    }
    let mut footer = Footer { paths: paths.clone(), blocks: Vec::new() };
    for (header, block) in headers.iter().zip(blocks) {
        let mut bytes = Vec::new();
        let place = put_header(&mut bytes, header)?;
        footer.blocks.push(BlockEntry {
            start: 0,
            header: Place { offset: add(&bytes)?, ..place },
            ..block.clone()
        });
    }
    add(&packed_footer(file.entry.id, &footer)?).map(|_| written)
}
