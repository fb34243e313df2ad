//! Copies between Arrow's arrays and DuckDB's vectors, for the column types of a store.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    BinaryType, ByteArrayType, Int64Type, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type,
    Utf8Type,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, GenericByteArray, ListArray, PrimitiveArray,
    StructArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, TimeUnit};
use libduckdb_sys as ffi;

use super::{Owned, c_string, check_state, non_null};
use model::error::{Result, bail};

/// DuckDB keeps text of up to this many bytes in the vector's cell, and longer text behind a pointer.
const MAX_INLINED: usize = 12;

pub fn logical_type(kind: &DataType) -> Result<Owned<ffi::duckdb_logical_type>> {
    // SAFETY: DuckDB copies the members' names and types.
    let raw = unsafe {
        let plain = ffi::duckdb_create_logical_type;
        match kind {
            DataType::Boolean => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN),
            DataType::UInt8 => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_UTINYINT),
            DataType::UInt16 => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_USMALLINT),
            DataType::UInt32 => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_UINTEGER),
            DataType::Int64 => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT),
            DataType::Timestamp(TimeUnit::Microsecond, _) => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ),
            DataType::Utf8 => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR),
            DataType::Binary => plain(ffi::DUCKDB_TYPE_DUCKDB_TYPE_BLOB),
            DataType::List(item) => ffi::duckdb_create_list_type(logical_type(item.data_type())?.raw),
            DataType::Struct(fields) => {
                let members = fields
                    .iter()
                    .map(|field| Ok((c_string(field.name())?, logical_type(field.data_type())?)));
                let members = members.collect::<Result<Vec<_>>>()?;
                let (mut names, mut kinds): (Vec<_>, Vec<_>) =
                    members.iter().map(|(name, kind)| (name.as_ptr(), kind.raw)).unzip();
                ffi::duckdb_create_struct_type(kinds.as_mut_ptr(), names.as_mut_ptr(), fields.len() as _)
            }
            other => bail!(InternalError, "a store has no column of {other}"),
        }
    };
    Owned::non_null(raw, ffi::duckdb_destroy_logical_type, "create a type")
}

/// Puts `rows` of `array` at the start of `vector`.
///
/// # Safety
/// `vector` is flat, of the array's `logical_type`, and has room. The array outlives every use of it.
pub unsafe fn fill(vector: ffi::duckdb_vector, array: &dyn Array, rows: Range<usize>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    non_null(vector, "provide a vector")?;
    // SAFETY: the caller vouches for the type and the room. A list's child gets its room before it is filled.
    unsafe {
        if let Some(nulls) = array.nulls() {
            ffi::duckdb_vector_ensure_validity_writable(vector);
            let mask = non_null(ffi::duckdb_vector_get_validity(vector), "provide a validity mask")?;
            let words = slice::from_raw_parts_mut(mask, rows.len().div_ceil(64));
            let valid = nulls.inner().slice(rows.start, rows.len());
            words.iter_mut().zip(valid.bit_chunks().iter_padded()).for_each(|(word, bits)| *word = bits);
        }
        match array.data_type() {
            DataType::Boolean => {
                write(vector, array.as_boolean().values().slice(rows.start, rows.len()).iter())
            }
            DataType::UInt8 => write_numbers::<UInt8Type>(vector, array, rows),
            DataType::UInt16 => write_numbers::<UInt16Type>(vector, array, rows),
            DataType::UInt32 => write_numbers::<UInt32Type>(vector, array, rows),
            DataType::Int64 => write_numbers::<Int64Type>(vector, array, rows),
            DataType::Timestamp(..) => write_numbers::<TimestampMicrosecondType>(vector, array, rows),
            DataType::Utf8 => write_strings(vector, array.as_string::<i32>(), rows),
            DataType::Binary => write_strings(vector, array.as_binary::<i32>(), rows),
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                let offsets = &lists.value_offsets()[rows.start..=rows.end];
                let items = offsets[0] as usize..offsets[rows.len()] as usize;
                let entry = |ends: &[i32]| ffi::duckdb_list_entry {
                    offset: (ends[0] - offsets[0]) as _,
                    length: (ends[1] - ends[0]) as _,
                };
                write(vector, offsets.windows(2).map(entry));
                if ffi::duckdb_list_vector_reserve(vector, items.len() as _) != ffi::DuckDBSuccess {
                    bail!(StoreError, "DuckDB has no room for {} user properties", items.len());
                }
                check_state(ffi::duckdb_list_vector_set_size(vector, items.len() as _), "size a list")?;
                fill(ffi::duckdb_list_vector_get_child(vector), lists.values(), items)?;
            }
            _ => {
                for (index, member) in (0..).zip(array.as_struct().columns()) {
                    fill(ffi::duckdb_struct_vector_get_child(vector, index), member, rows.clone())?;
                }
            }
        }
    }
    Ok(())
}

/// # Safety
/// `vector` is flat, its cells are `T`s, and it has room for `values`.
unsafe fn write<T>(vector: ffi::duckdb_vector, values: impl Iterator<Item = T>) {
    // SAFETY: the caller vouches for the cell type and the room.
    unsafe {
        let cells = ffi::duckdb_vector_get_data(vector).cast::<T>();
        values.enumerate().for_each(|(row, value)| cells.add(row).write(value));
    }
}

/// # Safety
/// As for `fill`.
unsafe fn write_numbers<T: ArrowPrimitiveType>(
    vector: ffi::duckdb_vector,
    array: &dyn Array,
    rows: Range<usize>,
) {
    // SAFETY: Arrow and DuckDB lay out these numbers alike.
    unsafe { write(vector, array.as_primitive::<T>().values()[rows].iter().copied()) }
}

/// # Safety
/// As for `fill`.
unsafe fn write_strings<T: ByteArrayType>(
    vector: ffi::duckdb_vector,
    array: &GenericByteArray<T>,
    rows: Range<usize>,
) {
    // SAFETY: the cells point into the array, which outlives every use of the vector.
    unsafe { write(vector, rows.map(|row| string_cell(array.value(row).as_ref()))) }
}

/// DuckDB's `string_t`: the length, and then the text, or its first four bytes and its address.
fn string_cell(bytes: &[u8]) -> [u8; 16] {
    let mut cell = [0; 16];
    cell[..4].copy_from_slice(&(bytes.len() as u32).to_ne_bytes());
    if bytes.len() <= MAX_INLINED {
        cell[4..4 + bytes.len()].copy_from_slice(bytes);
    } else {
        cell[4..8].copy_from_slice(&bytes[..4]);
        cell[8..8 + size_of::<usize>()].copy_from_slice(&bytes.as_ptr().expose_provenance().to_ne_bytes());
    }
    cell
}

/// # Safety
/// The cell belongs to a row that is not null, in a vector that is still alive.
pub unsafe fn bytes(string: &ffi::duckdb_string_t) -> &[u8] {
    // SAFETY: both forms of the union start with the length, which tells the form.
    unsafe {
        let length = string.value.inlined.length as usize;
        let start = if length <= MAX_INLINED {
            string.value.inlined.inlined.as_ptr()
        } else {
            string.value.pointer.ptr
        };
        slice::from_raw_parts(start.cast(), length)
    }
}

/// # Safety
/// `mask` is the validity of a vector that has this row.
pub unsafe fn is_valid(mask: *const u64, row: usize) -> bool {
    // SAFETY: the mask has a bit for each row of its vector.
    unsafe { *mask.add(row / 64) >> (row % 64) & 1 == 1 }
}

/// # Safety
/// `vector` is a function's result, and has this row.
pub unsafe fn set_null(vector: ffi::duckdb_vector, row: usize) {
    // SAFETY: a writable mask has a bit for each row.
    unsafe {
        ffi::duckdb_vector_ensure_validity_writable(vector);
        *ffi::duckdb_vector_get_validity(vector).add(row / 64) &= !(1 << (row % 64));
    }
}

/// # Safety
/// `vector` is a function's result of blobs, or of text if `string` is UTF-8, and has this row.
pub unsafe fn set_string(vector: ffi::duckdb_vector, row: usize, string: &[u8]) {
    // SAFETY: DuckDB copies the string.
    unsafe {
        ffi::duckdb_vector_assign_string_element_len(
            vector,
            row as _,
            string.as_ptr().cast(),
            string.len() as _,
        )
    }
}

/// Copies `rows` of `vector`.
///
/// # Safety
/// `vector` is flat, of the `logical_type` of `kind`, and has those rows.
pub unsafe fn read(vector: ffi::duckdb_vector, kind: &DataType, rows: &[usize]) -> Result<ArrayRef> {
    non_null(vector, "provide a vector")?;
    // SAFETY: the caller vouches for the type and the rows. A list's entries name rows of its child.
    unsafe {
        let mask = ffi::duckdb_vector_get_validity(vector);
        let nulls = (!mask.is_null())
            .then(|| NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| is_valid(mask, rows[at]))));
        let source = VectorRows { vector, rows, nulls: nulls.filter(|nulls| nulls.null_count() > 0) };
        Ok(match kind {
            DataType::Boolean => {
                let flags = source.cells::<u8>().map(|cell| cell.is_some_and(|flag| *flag != 0));
                Arc::new(BooleanArray::new(flags.collect(), source.nulls))
            }
            DataType::UInt8 => source.numbers::<UInt8Type>(kind),
            DataType::UInt16 => source.numbers::<UInt16Type>(kind),
            DataType::UInt32 => source.numbers::<UInt32Type>(kind),
            DataType::Int64 => source.numbers::<Int64Type>(kind),
            DataType::Timestamp(..) => source.numbers::<TimestampMicrosecondType>(kind),
            DataType::Utf8 => source.strings::<Utf8Type>()?,
            DataType::Binary => source.strings::<BinaryType>()?,
            DataType::List(item) => {
                let span = |list: &ffi::duckdb_list_entry| {
                    list.offset as usize..(list.offset + list.length) as usize
                };
                let spans = || source.cells().map(|list| list.map_or(0..0, span));
                let items: Vec<_> = spans().flatten().collect();
                let values = read(ffi::duckdb_list_vector_get_child(vector), item.data_type(), &items)?;
                let offsets = OffsetBuffer::from_lengths(spans().map(|span| span.len()));
                Arc::new(ListArray::try_new(item.clone(), offsets, values, source.nulls)?)
            }
            DataType::Struct(fields) => {
                let member = |index| ffi::duckdb_struct_vector_get_child(vector, index);
                let members =
                    (0..).zip(fields).map(|(index, field)| read(member(index), field.data_type(), rows));
                Arc::new(StructArray::try_new(fields.clone(), members.collect::<Result<_>>()?, source.nulls)?)
            }
            other => bail!(InternalError, "a store has no column of {other}"),
        })
    }
}

/// Some rows of a flat vector. The unsafe methods require that the rows exist and have cells of type `T`.
struct VectorRows<'a> {
    vector: ffi::duckdb_vector,
    rows: &'a [usize],
    nulls: Option<NullBuffer>,
}

impl VectorRows<'_> {
    /// Yields `None` for a null row, whose cell may hold anything.
    unsafe fn cells<T: 'static>(&self) -> impl Iterator<Item = Option<&T>> {
        // SAFETY: the vector is alive and not null.
        let cells = unsafe { ffi::duckdb_vector_get_data(self.vector) }.cast::<T>();
        self.rows.iter().enumerate().map(move |(at, row)| {
            // SAFETY: the row exists and is not null, so its cell holds a `T`.
            self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)).then(|| unsafe { &*cells.add(*row) })
        })
    }

    unsafe fn numbers<T: ArrowPrimitiveType>(self, kind: &DataType) -> ArrayRef {
        // SAFETY: Arrow and DuckDB lay out these numbers alike.
        let values = unsafe { self.cells::<T::Native>() }.map(|cell| cell.copied().unwrap_or_default());
        Arc::new(PrimitiveArray::<T>::new(values.collect(), self.nulls).with_data_type(kind.clone()))
    }

    unsafe fn strings<T: ByteArrayType<Offset = i32>>(self) -> Result<ArrayRef> {
        // SAFETY: the cells are strings of a live vector, and null rows are skipped.
        let strings = || unsafe { self.cells().map(|cell| cell.map_or(&[][..], |cell| bytes(cell))) };
        let total = strings().map(<[u8]>::len).sum();
        if i32::try_from(total).is_err() {
            bail!(QueryError, "2,048 of these rows hold over 2 GiB; read them with a limit");
        }
        let (mut values, mut offsets) = (Vec::with_capacity(total), Vec::with_capacity(self.rows.len() + 1));
        offsets.push(0);
        for string in strings() {
            values.extend_from_slice(string);
            offsets.push(values.len() as i32);
        }
        // SAFETY: the offsets start at 0 and never fall.
        let offsets = unsafe { OffsetBuffer::new_unchecked(offsets.into()) };
        // SAFETY: the last offset is the end of the values, and DuckDB's text is UTF-8.
        Ok(Arc::new(unsafe { GenericByteArray::<T>::new_unchecked(offsets, values.into(), self.nulls) }))
    }
}
