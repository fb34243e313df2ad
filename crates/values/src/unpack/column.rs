//! One field's values as an Arrow column.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, ListArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, FieldRef};
use decode::Value;
use model::error::{Result, bail};

/// An Arrow column holds under 2 GiB.
const MOST_BYTES: usize = 1 << 30;

pub enum Column {
    Flag(BooleanBuilder),
    Integer(Int64Builder),
    Real(Float64Builder),
    Time(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    /// Each list's length, or `None` for null, and the elements of all.
    List(FieldRef, Vec<Option<usize>>, Box<Column>),
}

impl Column {
    pub fn new(kind: &DataType, rows: usize) -> Self {
        match kind {
            DataType::Boolean => Self::Flag(BooleanBuilder::with_capacity(rows)),
            DataType::Int64 => Self::Integer(Int64Builder::with_capacity(rows)),
            DataType::Float64 => Self::Real(Float64Builder::with_capacity(rows)),
            DataType::Timestamp(..) => {
                Self::Time(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone("UTC"))
            }
            DataType::Binary => Self::Bytes(BinaryBuilder::with_capacity(rows, 0)),
            DataType::List(item) => {
                Self::List(item.clone(), Vec::with_capacity(rows), Box::new(Self::new(item.data_type(), 0)))
            }
            _ => Self::Text(StringBuilder::with_capacity(rows, 0)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Flag(flags) => flags.len(),
            Self::Integer(numbers) => numbers.len(),
            Self::Real(numbers) => numbers.len(),
            Self::Time(times) => times.len(),
            Self::Text(texts) => texts.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::List(_, lengths, _) => lengths.len(),
        }
    }

    /// Adds nulls until it has this many rows.
    pub fn pad(&mut self, rows: usize) {
        match (rows.saturating_sub(self.len()), self) {
            (0, _) => {}
            (count, Self::Flag(flags)) => flags.append_nulls(count),
            (count, Self::Integer(numbers)) => numbers.append_nulls(count),
            (count, Self::Real(numbers)) => numbers.append_nulls(count),
            (count, Self::Time(times)) => times.append_nulls(count),
            (count, Self::Text(texts)) => texts.append_nulls(count),
            (count, Self::Bytes(bytes)) => bytes.append_nulls(count),
            (_, Self::List(_, lengths, _)) => lengths.resize(rows, None),
        }
    }

    /// Says whether the value fits. One that does not, such as a placeholder among numbers, becomes null.
    pub fn push(&mut self, value: &Value) -> Result<bool> {
        match (&mut *self, value) {
            (Self::Flag(flags), Value::Bool(flag)) => flags.append_value(*flag),
            (Self::Integer(numbers), Value::Integer(number)) => {
                numbers.append_option(i64::try_from(*number).ok())
            }
            (Self::Real(numbers), Value::Integer(_) | Value::Float(_)) => {
                numbers.append_option(value.number())
            }
            (Self::Integer(_) | Self::Real(_), Value::Text(_)) if let Some(number) = value.unquoted() => {
                return self.push(&number);
            }
            (Self::Time(times), Value::Time(time)) => times.append_value(*time),
            (Self::Bytes(all), Value::Bytes(bytes)) => {
                check_size(all.values_slice().len() + bytes.len())?;
                all.append_value(bytes);
            }
            (Self::Text(texts), _) if !value.is_null() => {
                let text = value.text();
                check_size(texts.values_slice().len() + text.len())?;
                texts.append_value(text);
            }
            (Self::List(_, lengths, elements), Value::List(items)) => {
                check_size(8 * (elements.len() + items.len()))?;
                lengths.push(Some(items.len()));
                return items.iter().try_fold(true, |all_fit, item| Ok(elements.push(item)? && all_fit));
            }
            _ => {
                self.pad(self.len() + 1);
                return Ok(matches!(value, Value::Null));
            }
        }
        Ok(true)
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Flag(mut flags) => Arc::new(flags.finish()),
            Self::Integer(mut numbers) => Arc::new(numbers.finish()),
            Self::Real(mut numbers) => Arc::new(numbers.finish()),
            Self::Time(mut times) => Arc::new(times.finish()),
            Self::Text(mut texts) => Arc::new(texts.finish()),
            Self::Bytes(mut bytes) => Arc::new(bytes.finish()),
            Self::List(item, lengths, elements) => {
                let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
                let valid: NullBuffer = lengths.iter().map(Option::is_some).collect();
                Arc::new(ListArray::new(item, offsets, elements.finish(), Some(valid)))
            }
        }
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MOST_BYTES {
        bail!(
            InvalidInput,
            "one column would hold over 1 GiB in a run of rows; select fewer messages or other fields"
        );
    }
    Ok(())
}
