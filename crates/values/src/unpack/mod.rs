//! `unpack`, `each` and `levels`: fields and topic levels as further columns.

mod column;
mod types;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use columns::Table;
use decode::{DecodersByStash, Fields, Value, Wanted};
use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};
use process::parallel;

use crate::names::column_names;
use crate::page::Rows;
use crate::readings::Content;
use crate::{Page, Skipped, ValueFilter};
use column::Column;
pub use column::check_size;
pub use types::FieldType;

const MOST_FIELDS: usize = 2000;
const BATCHES_PER_TASK: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Unpack {
    #[default]
    Nothing,
    All,
    Only(Vec<String>),
}

/// The columns to add. A stream calls `learn` for all of its pages, and then `apply` on each batch.
#[derive(Clone)]
pub struct ExtraColumns {
    unpack: Unpack,
    filter: ValueFilter,
    fields: Vec<KnownField>,
    places: HashMap<String, usize>,
}

#[derive(Clone)]
struct KnownField {
    name: String,
    kind: FieldType,
    /// Set if `unpack` found it by itself.
    first_topic: Arc<str>,
}

impl ExtraColumns {
    /// `each` by itself unpacks everything.
    pub fn new(unpack: &Unpack, filter: ValueFilter) -> Self {
        let unpack =
            if filter.each.is_some() && *unpack == Unpack::Nothing { Unpack::All } else { unpack.clone() };
        let mut extra =
            Self { unpack: unpack.clone(), filter, fields: Vec::new(), places: HashMap::default() };
        if let Unpack::Only(names) = &unpack {
            names.iter().for_each(|name| _ = extra.type_of(name, ""));
        }
        extra
    }

    pub fn has_fields(&self) -> bool {
        self.unpack != Unpack::Nothing
    }

    /// Those that the user has named.
    pub fn field_names(&self) -> &[String] {
        if let Unpack::Only(names) = &self.unpack { names } else { &[] }
    }

    /// The same, with nothing learnt.
    pub fn blank(&self) -> Self {
        Self::new(&self.unpack, self.filter.clone())
    }

    fn type_of(&mut self, name: &str, topic: &str) -> &mut FieldType {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.fields.len());
            let same_topic =
                self.fields.last().map(|last| last.first_topic.clone()).filter(|last| **last == *topic);
            self.fields.push(KnownField {
                name: name.to_owned(),
                kind: FieldType::default(),
                first_topic: same_topic.unwrap_or_else(|| topic.into()),
            });
            self.fields.len() - 1
        });
        &mut self.fields[place].kind
    }

    fn wanted(&self) -> Wanted {
        if self.unpack == Unpack::All {
            Wanted::All
        } else {
            self.filter.wanted(self.field_names().iter().map(String::as_str))
        }
    }

    fn for_each_field<'v>(
        &self,
        fields: Fields<'v, 'v>,
        room: &mut String,
        mut visit: impl FnMut(&str, &'v Value<'v>),
    ) {
        match &self.unpack {
            Unpack::Only(names) => names
                .iter()
                .for_each(|name| fields.get(name).into_iter().for_each(|value| visit(name, value))),
            _ => fields.for_each(room, &mut visit),
        }
    }

    /// The fields of these messages, for `merge`.
    pub fn learn(&self, page: &Page) -> Self {
        let (mut learnt, wanted, mut room) = (self.blank(), self.wanted(), String::new());
        page.for_each_row(|row| {
            let decoded = row.decode(&wanted);
            self.filter.for_each_decoded(row, &decoded, &mut Skipped::default(), |fields, _| {
                self.for_each_field(fields, &mut room, |name, value| {
                    if learnt.fields.len() <= MOST_FIELDS {
                        learnt.type_of(name, row.topic()).include(value);
                    }
                });
            });
        });
        learnt
    }

    pub fn merge(&mut self, learnt: &Self) -> Result<()> {
        learnt
            .fields
            .iter()
            .for_each(|field| self.type_of(&field.name, &field.first_topic).merge(&field.kind));
        if self.fields.len() <= MOST_FIELDS {
            return Ok(());
        } else if self.unpack != Unpack::All {
            bail!(InvalidInput, "unpack takes at most {MOST_FIELDS} fields");
        }
        let mut counts = HashMap::<&str, usize>::default();
        self.fields.iter().for_each(|field| *counts.entry(&field.first_topic).or_default() += 1);
        let widest = counts.into_iter().map(|(topic, count)| (count, topic)).max().unwrap_or_default().1;
        bail!(
            InvalidInput,
            "unpack found more than {MOST_FIELDS} different fields, the most on {}; \
             select other topics, or name the fields, as in unpack=['a', 'b']",
            quoted(widest)
        )
    }

    /// `stored` and then the columns that are known so far.
    pub fn schema(&self, stored: &Schema) -> SchemaRef {
        let levels: Vec<_> = self.filter.levels.0.iter().map(|(_, name)| name.as_str()).collect();
        let fields: Vec<_> = self.fields.iter().map(|field| field.name.as_str()).collect();
        let types =
            levels.iter().map(|_| DataType::Utf8).chain(self.fields.iter().map(|field| field.kind.arrow()));
        let added = column_names(&levels, &fields)
            .into_iter()
            .zip(types)
            .map(|(name, kind)| Arc::new(Field::new(name, kind, true)));
        Arc::new(Schema::new(stored.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    /// For a whole result.
    pub fn add_to(
        &mut self,
        table: Table,
        decoders: &Arc<DecodersByStash>,
        skipped: &mut Skipped,
        cancel: &Cancel,
    ) -> Result<Table> {
        if !self.has_fields() && self.filter.levels.0.is_empty() {
            return Ok(table);
        }
        let tasks = || table.batches.chunks(BATCHES_PER_TASK);
        if self.has_fields() {
            let blank = self.blank();
            parallel::map_in_order(
                |submit| {
                    tasks().try_for_each(|batches| cancel.check().and_then(|()| submit(batches)).map(drop))
                },
                |batches| Ok(blank.learn(&Page::new(batches.to_vec(), decoders.clone()))),
                |learnt| self.merge(&learnt).map(|()| true),
            )?;
        }
        let (schema, mut all) = (self.schema(&table.schema), Vec::new());
        let apply = |batches: &[RecordBatch]| {
            let mut skipped = Skipped::default();
            let batches = batches.iter().map(|batch| {
                cancel.check().and_then(|()| self.apply(batch, &schema, decoders, &mut skipped))
            });
            Ok((batches.collect::<Result<Vec<_>>>()?, skipped))
        };
        for (batches, skipped_there) in parallel::map(tasks(), apply)? {
            all.extend(batches);
            skipped.merge(skipped_there);
        }
        Ok(Table { schema, batches: all })
    }

    /// `schema` is this one's for `batch`.
    pub fn apply(
        &self,
        batch: &RecordBatch,
        schema: &SchemaRef,
        decoders: &DecodersByStash,
        skipped: &mut Skipped,
    ) -> Result<RecordBatch> {
        let types = &schema.fields()[schema.fields().len() - self.fields.len()..];
        let mut built: Vec<Option<Column>> = self.fields.iter().map(|_| None).collect();
        let (rows, wanted, mut room) = (Rows::of(batch, decoders), self.wanted(), String::new());
        // For each row of the result, its message.
        let (mut origins, mut failure) = (Vec::with_capacity(batch.num_rows()), None);
        for row in rows.iter().filter(|_| self.has_fields()) {
            let decoded = row.decode(&wanted);
            let mut add_row = |fields: Option<Fields>, skipped: &mut Skipped| {
                let Some(fields) = fields else { return origins.push(row.index as u32) };
                self.for_each_field(fields, &mut room, |name, value| {
                    let Some(&place) = self.places.get(name) else { return };
                    let column = built[place]
                        .get_or_insert_with(|| Column::new(types[place].data_type(), batch.num_rows()));
                    column.pad(origins.len());
                    match (column.len() == origins.len()).then(|| column.push(value)) {
                        Some(Ok(false)) => skipped.value(name, Content::why_unknown(value), row.topic()),
                        Some(Err(error)) => failure = Some(error),
                        _ => {}
                    }
                });
                origins.push(row.index as u32);
            };
            match (&decoded, &self.filter.each) {
                // What the condition cannot use was counted when the message was selected.
                (_, Some(_)) => {
                    self.filter.for_each_match(row, &decoded, &mut Skipped::default(), |fields, _| {
                        add_row(fields, skipped)
                    })
                }
                (Ok(root), None) => add_row(Some(Fields::of(root)), skipped),
                (Err(reason), None) => {
                    skipped.payload(*reason, row.topic());
                    add_row(None, skipped);
                }
            }
            failure.take().map_or(Ok(()), Err)?;
        }
        let batch = if self.filter.each.is_some() { repeated(batch, origins)? } else { batch.clone() };
        let mut columns = batch.columns().to_vec();
        for (place, _) in &self.filter.levels.0 {
            let rows = Rows::of(&batch, decoders);
            columns.push(Arc::new(
                rows.iter().map(|row| row.topic().split('/').nth(*place)).collect::<StringArray>(),
            ));
        }
        let mut nulls = HashMap::<&DataType, ArrayRef>::default();
        columns.extend(built.into_iter().zip(types).map(|(column, field)| {
            match column {
                Some(mut column) => {
                    column.pad(batch.num_rows());
                    column.finish()
                }
                None => nulls
                    .entry(field.data_type())
                    .or_insert_with(|| new_null_array(field.data_type(), batch.num_rows()))
                    .clone(),
            }
        }));
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

/// Each element's row has its whole message.
fn repeated(batch: &RecordBatch, origins: Vec<u32>) -> Result<RecordBatch> {
    let sizes: Vec<_> = columns::content_sizes(batch).collect();
    if check_size(origins.iter().map(|origin| sizes[*origin as usize]).sum()).is_err() {
        bail!(
            InvalidInput,
            "each would repeat these payloads to over 1 GiB in a run of rows; select fewer messages, or use series"
        );
    }
    Ok(arrow_select::take::take_record_batch(batch, &UInt32Array::from(origins))?)
}
