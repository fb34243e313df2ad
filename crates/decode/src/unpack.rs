//! `unpack` and `levels`: JSON fields and topic levels as further columns.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, new_null_array,
};
use arrow_schema::{DataType, Field, Schema};
use foldhash::HashMap;
use serde_json::value::RawValue;

use crate::json::{self, Members};
use columns::{PAYLOAD, SCHEMA, TOPIC, Table};
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};

const MOST_FIELDS: usize = 2000;
/// Objects below this depth stay JSON text.
const DEEPEST: usize = 16;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum FieldType {
    Unknown,
    Flag,
    Integer,
    /// An integer that a float would round.
    Long,
    Real,
    Text,
}

impl FieldType {
    fn of(value: &FieldValue) -> Self {
        let FieldValue::Bare(text) = value else { return Self::Text };
        match (*text, text.parse::<i64>()) {
            ("null", _) => Self::Unknown,
            ("true" | "false", _) => Self::Flag,
            (_, Ok(number)) if number.unsigned_abs() <= 1 << 53 => Self::Integer,
            (_, Ok(_)) => Self::Long,
            _ if text.contains(['.', 'e', 'E']) => Self::Real,
            _ => Self::Text,
        }
    }

    /// The narrowest type that holds both without loss.
    fn join(self, other: Self) -> Self {
        match if self <= other { (self, other) } else { (other, self) } {
            (Self::Flag, Self::Integer | Self::Long | Self::Real) | (Self::Long, Self::Real) => Self::Text,
            (_, wider) => wider,
        }
    }

    fn arrow(self) -> DataType {
        match self {
            Self::Flag => DataType::Boolean,
            Self::Integer | Self::Long => DataType::Int64,
            Self::Real => DataType::Float64,
            Self::Unknown | Self::Text => DataType::Utf8,
        }
    }
}

#[derive(Clone)]
enum FieldValue<'a> {
    /// A JSON number, boolean or null, as written.
    Bare(&'a str),
    Text(Cow<'a, str>),
}

fn each_field<'a>(payload: &'a [u8], path: &mut String, found: &mut impl FnMut(&str, FieldValue<'a>)) {
    let Some(text) = std::str::from_utf8(payload).ok().filter(|text| !text.is_empty()) else { return };
    path.clear();
    if let Ok(members) = serde_json::from_str(text) {
        return each_member(members, path, 0, found);
    }
    found("value", serde_json::from_str(text).map_or(FieldValue::Text(text.into()), scalar));
}

fn each_member<'a>(
    members: Members<'a>,
    path: &mut String,
    depth: usize,
    found: &mut impl FnMut(&str, FieldValue<'a>),
) {
    let parent = path.len();
    for (key, value) in members.0 {
        path.truncate(parent);
        path.push_str(&key);
        match (depth < DEEPEST && value.get().starts_with('{')).then(|| serde_json::from_str(value.get())) {
            Some(Ok(members)) => {
                path.push('.');
                each_member(members, path, depth + 1, found);
            }
            _ => found(path, scalar(value)),
        }
    }
}

fn scalar(value: &RawValue) -> FieldValue<'_> {
    if value.get().starts_with(['"', '[', '{']) {
        FieldValue::Text(json::text(value).unwrap_or(value.get().into()))
    } else {
        FieldValue::Bare(value.get())
    }
}

/// The columns to add.
#[derive(Clone, Default)]
pub struct ExtraColumns {
    pub unpack: bool,
    levels: Vec<(usize, String)>,
    fields: Vec<(String, FieldType)>,
    positions: HashMap<String, usize>,
}

impl ExtraColumns {
    pub fn new(unpack: bool, levels: Option<&str>) -> Result<Self> {
        let pattern = levels.unwrap_or_default();
        let named = pattern.split('/').enumerate().filter(|(_, name)| !["", "_", "+", "#"].contains(name));
        let levels: Vec<_> = named.map(|(index, name)| (index, name.to_owned())).collect();
        if (1..levels.len()).any(|at| levels[..at].iter().any(|(_, name)| *name == levels[at].1)) {
            bail!(InvalidInput, "levels {} uses a name twice; write _ for a level to skip", quoted(pattern));
        }
        Ok(Self { unpack, levels, fields: Vec::new(), positions: HashMap::default() })
    }

    /// For a whole result. A stream calls `learn` on all batches, and then `apply` on each.
    pub fn add_to(mut self, table: Table, cancel: &Cancel) -> Result<Table> {
        if !self.unpack && self.levels.is_empty() {
            return Ok(table);
        }
        for batch in table.batches.iter().filter(|_| self.unpack).collect::<Vec<_>>() {
            cancel.check()?;
            self.learn(batch)?;
        }
        let batches = table.batches.iter().map(|batch| cancel.check().and_then(|()| self.apply(batch)));
        let schema = self.apply(&RecordBatch::new_empty(table.schema.clone()))?.schema();
        Ok(Table { schema, batches: batches.collect::<Result<_>>()? })
    }

    pub fn learn(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut path = String::new();
        for payload in batch.column(PAYLOAD).as_binary::<i32>().iter().flatten() {
            each_field(payload, &mut path, &mut |name, value| match self.positions.get(name) {
                Some(&at) => self.fields[at].1 = self.fields[at].1.join(FieldType::of(&value)),
                None if self.fields.len() > MOST_FIELDS => {}
                None => {
                    self.positions.insert(name.to_owned(), self.fields.len());
                    self.fields.push((name.to_owned(), FieldType::of(&value)));
                }
            });
            if self.fields.len() > MOST_FIELDS {
                bail!(
                    InvalidInput,
                    "unpack found more than {MOST_FIELDS} different JSON fields; select fewer topics"
                );
            }
        }
        Ok(())
    }

    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        // SQL ignores case in names.
        let mut taken: foldhash::HashSet<_> =
            SCHEMA.fields().iter().map(|field| field.name().clone()).collect();
        let mut add = |prefix: &str, name: &str, column: ArrayRef| {
            let mut name = name.replace('\0', "\u{fffd}");
            while !taken.insert(name.to_lowercase()) {
                name = format!("{prefix}.{name}");
            }
            fields.push(Arc::new(Field::new(name, column.data_type().clone(), true)));
            columns.push(column);
        };
        for (index, name) in &self.levels {
            let topics = batch.column(TOPIC).as_string::<i32>().iter();
            add(
                "level",
                name,
                Arc::new(topics.map(|topic| topic?.split('/').nth(*index)).collect::<StringArray>()),
            );
        }
        let mut nulls: HashMap<DataType, ArrayRef> = HashMap::default();
        for ((name, kind), cells) in self.fields.iter().zip(self.cells(batch)) {
            let column = if cells.is_empty() {
                nulls
                    .entry(kind.arrow())
                    .or_insert_with(|| new_null_array(&kind.arrow(), batch.num_rows()))
                    .clone()
            } else {
                column(*kind, &cells)
            };
            add("payload", name, column);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// For each field its cells, or none if no row has it.
    fn cells<'a>(&self, batch: &'a RecordBatch) -> Vec<Vec<Option<Cow<'a, str>>>> {
        let (mut cells, mut path) = (vec![Vec::new(); self.fields.len()], String::new());
        let payloads =
            batch.column(PAYLOAD).as_binary::<i32>().iter().take_while(|_| !self.fields.is_empty());
        for (row, payload) in payloads.enumerate() {
            each_field(payload.unwrap_or_default(), &mut path, &mut |name, value| {
                let Some(&at) = self.positions.get(name) else { return };
                cells[at].resize(batch.num_rows(), None);
                cells[at][row] = match value {
                    FieldValue::Bare("null") => None,
                    FieldValue::Bare(text) => Some(text.into()),
                    FieldValue::Text(text) => Some(text),
                };
            });
        }
        cells
    }
}

fn column(kind: FieldType, cells: &[Option<Cow<str>>]) -> ArrayRef {
    let cells = cells.iter().map(Option::as_deref);
    match kind.arrow() {
        DataType::Boolean => Arc::new(cells.map(|cell| cell?.parse::<bool>().ok()).collect::<BooleanArray>()),
        DataType::Int64 => Arc::new(cells.map(|cell| cell?.parse::<i64>().ok()).collect::<Int64Array>()),
        DataType::Float64 => Arc::new(cells.map(|cell| cell?.parse::<f64>().ok()).collect::<Float64Array>()),
        _ => Arc::new(cells.collect::<StringArray>()),
    }
}
