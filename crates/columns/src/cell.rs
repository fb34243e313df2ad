//! One value of any Arrow column, or of a line of a file.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, StructArray, downcast_dictionary_array};
use arrow_schema::{DataType, TimeUnit};

use model::clock;
use model::error::Result;

#[derive(Clone, Default)]
pub enum Cell<'a> {
    #[default]
    Null,
    Flag(bool),
    Integer(i128),
    Real(f64),
    Decimal(String),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Time(i64),
    /// A timestamp without a zone, in microseconds.
    WallTime(i64),
    /// In days.
    Date(i32),
    /// In microseconds.
    Duration(i64),
    List(ArrayRef),
    Struct(&'a StructArray, usize),
}

impl<'a> Cell<'a> {
    pub fn of(array: &'a dyn Array, row: usize) -> Result<Self> {
        macro_rules! at {
            ($type:ty) => {
                array.as_primitive::<$type>().value(row)
            };
        }
        Ok(match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Null => Self::Null,
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row).into()),
            DataType::LargeUtf8 => Self::Text(array.as_string::<i64>().value(row).into()),
            DataType::Utf8View => Self::Text(array.as_string_view().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::LargeBinary => Self::Bytes(array.as_binary::<i64>().value(row).into()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row).into()),
            DataType::Boolean => Self::Flag(array.as_boolean().value(row)),
            DataType::Int8 => Self::Integer(at!(Int8Type).into()),
            DataType::Int16 => Self::Integer(at!(Int16Type).into()),
            DataType::Int32 => Self::Integer(at!(Int32Type).into()),
            DataType::Int64 => Self::Integer(at!(Int64Type).into()),
            DataType::UInt8 => Self::Integer(at!(UInt8Type).into()),
            DataType::UInt16 => Self::Integer(at!(UInt16Type).into()),
            DataType::UInt32 => Self::Integer(at!(UInt32Type).into()),
            DataType::UInt64 => Self::Integer(at!(UInt64Type).into()),
            DataType::Decimal128(_, 0) => Self::Integer(at!(Decimal128Type)),
            DataType::Decimal128(..) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value_as_string(row))
            }
            // Through its shortest text, so that 0.1 stays 0.1.
            DataType::Float32 => Self::Real(at!(Float32Type).to_string().parse().unwrap_or(f64::NAN)),
            DataType::Float64 => Self::Real(at!(Float64Type)),
            DataType::Date32 => Self::Date(at!(Date32Type)),
            DataType::Timestamp(unit, zone) => {
                let micros = match unit {
                    TimeUnit::Second => at!(TimestampSecondType).saturating_mul(clock::SECOND),
                    TimeUnit::Millisecond => at!(TimestampMillisecondType).saturating_mul(1000),
                    TimeUnit::Microsecond => at!(TimestampMicrosecondType),
                    TimeUnit::Nanosecond => at!(TimestampNanosecondType).div_euclid(1000),
                };
                if zone.is_some() { Self::Time(micros) } else { Self::WallTime(micros) }
            }
            DataType::Duration(TimeUnit::Microsecond) => Self::Duration(at!(DurationMicrosecondType)),
            DataType::List(_) => Self::List(array.as_list::<i32>().value(row)),
            DataType::LargeList(_) => Self::List(array.as_list::<i64>().value(row)),
            DataType::FixedSizeList(..) => Self::List(array.as_fixed_size_list().value(row)),
            DataType::Map(..) => Self::List(std::sync::Arc::new(array.as_map().value(row))),
            DataType::Struct(_) => Self::Struct(array.as_struct(), row),
            _ => downcast_dictionary_array!(
                array => array.key(row).map_or(Ok(Self::Null), |key| Self::of(array.values(), key))?,
                _ => Self::Text(arrow_cast::display::array_value_to_string(array, row)?.into())
            ),
        })
    }

    /// A struct of `key` and `value`, as in user properties and maps.
    pub fn is_pair(members: &StructArray) -> bool {
        members.fields().iter().map(|field| field.name().as_str()).eq(["key", "value"])
    }

    /// Null is empty, a duration is in seconds, and lists and structs are JSON.
    pub fn text(&self) -> Result<Cow<'_, str>> {
        Ok(match self {
            Self::Null => "".into(),
            Self::Flag(flag) => if *flag { "true" } else { "false" }.into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Real(number) => format!("{number:?}").into(),
            Self::Duration(micros) => format!("{:?}", *micros as f64 / 1e6).into(),
            Self::Decimal(text) => text.into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Bytes(bytes) => String::from_utf8_lossy(bytes),
            Self::Time(time) => clock::iso(*time).into(),
            Self::WallTime(time) => clock::iso(*time).trim_end_matches('Z').to_owned().into(),
            Self::Date(days) => clock::timestamp(i64::from(*days).saturating_mul(clock::DAY))
                .strftime("%F")
                .to_string()
                .into(),
            Self::List(_) | Self::Struct(..) => {
                let mut json = Vec::new();
                self.write_json(&mut json)?;
                String::from_utf8_lossy(&json).into_owned().into()
            }
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> Result<()> {
        let mut each =
            |count: usize, [open, close]: [u8; 2], write: &dyn Fn(usize, &mut Vec<u8>) -> Result<()>| {
                out.push(open);
                for index in 0..count {
                    out.extend((index > 0).then_some(b','));
                    write(index, out)?;
                }
                out.push(close);
                Ok(())
            };
        match self {
            Self::List(items) => {
                return each(items.len(), *b"[]", &|index, out| Cell::of(items, index)?.write_json(out));
            }
            Self::Struct(members, row) if Self::is_pair(members) => {
                return each(2, *b"[]", &|index, out| Cell::of(members.column(index), *row)?.write_json(out));
            }
            Self::Struct(members, row) => {
                return each(members.num_columns(), *b"{}", &|index, out| {
                    serde_json::to_writer(&mut *out, members.fields()[index].name())?;
                    out.push(b':');
                    Cell::of(members.column(index), *row)?.write_json(out)
                });
            }
            Self::Null => out.extend(b"null"),
            Self::Real(number) => serde_json::to_writer(out, number)?,
            Self::Flag(_) | Self::Integer(_) | Self::Decimal(_) | Self::Duration(_) => {
                out.extend(self.text()?.as_bytes())
            }
            _ => serde_json::to_writer(out, &self.text()?)?,
        }
        Ok(())
    }
}
