//! Which messages: as a user writes it, and with everything worked out that depends on the user's clock and zone.

mod filter;
mod matching;
mod pushdown;

use std::ops::Range;

use arrow_schema::{Fields, Schema, SchemaRef};
use decode::{DecodeRule, Decoders, Decoding, FieldRule, Value};
use duck::Param;
use model::clock;
use model::error::{Result, bail};
use model::message::Verdict;
use model::{topic, words};
use serde::{Deserialize, Serialize};
use values::{Levels, Unpack, ValueFilter};

pub use filter::{BytesField, BytesTest, Condition, Filter, FilterValue};
pub use pushdown::{Needed, Pushdown};

words!(VerdictChoice, "verdict": Any = "any", Accept = "accept", Deny = "deny");

/// Python's `read/selection.py` gives it under these names. What is left out selects everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub topics: Option<Vec<String>>,
    pub connection: Option<String>,
    /// By default any, but with `latest` only accepted messages.
    pub verdict: Option<VerdictChoice>,
    pub include: Vec<Filter>,
    pub exclude: Vec<Filter>,
    /// A time or an age.
    pub since: Option<String>,
    pub until: Option<String>,
    pub after: Option<i64>,
    pub through: Option<i64>,
    pub latest: bool,
    pub limit: Option<usize>,
    pub newest_first: bool,
    /// As in `Criteria`.
    pub by_arrival: bool,
    pub tz: Option<String>,
    pub unpack: Unpack,
    pub levels: Option<String>,
    /// `where`, with a value for each `?`.
    #[serde(rename = "where")]
    pub condition: Option<(String, Vec<Param>)>,
    pub each: Option<String>,
    /// These go before the stash's own.
    pub decode: Vec<DecodeRule>,
    pub fields: Vec<FieldRule>,
    /// A field that no message has yet is then no mistake.
    pub expects_new_fields: bool,
    /// A lower limit than the usual one on the size of a series, in millions of cells.
    #[serde(skip)]
    pub million_cells: Option<i64>,
}

/// What DuckDB tests of a selection. It means the same at any later time, and in any process.
///
/// An owner that does not know one of the fields refuses the request, as one of another version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Criteria {
    pub topics: Option<Vec<String>>,
    /// Topic filters of which one must match too.
    pub within_topics: Option<Vec<String>>,
    pub connection: Option<String>,
    pub verdict: Option<Verdict>,
    pub include: Vec<Condition>,
    pub exclude: Vec<Condition>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub after: Option<i64>,
    pub through: Option<i64>,
    /// Only the messages with these numbers. To be split into tasks, they must be in order.
    pub seqs: Option<Vec<i64>>,
    pub retained_only: bool,
    /// Only the messages that got their time from our clock.
    pub live_only: bool,
    pub latest: bool,
    pub limit: Option<usize>,
    pub newest_first: bool,
    /// Keeps to the order of storing, which `newest_first` then only reverses. An archive is read recorder by recorder.
    pub by_arrival: bool,
    /// The names of the columns to leave out.
    pub without: Vec<String>,
    /// The names of those of `columns::HIDDEN` to add.
    pub hidden: Vec<String>,
    /// What `Source::split` may leave out.
    pub pushdown: Option<Box<Pushdown>>,
}

impl Selection {
    pub fn check(&self) -> Result<()> {
        if let Criteria { since: Some(since), until: Some(until), .. } = self.criteria()?
            && since > until
        {
            bail!(InvalidInput, "since ({}) is later than until ({})", clock::iso(since), clock::iso(until));
        }
        Decoders::new(&[&self.decoding()])?;
        self.value_filter().map(drop)
    }

    /// For whatever acts on messages, as following, replaying and plotting do: denied ones only if asked for.
    pub fn accepted_by_default(&self) -> Self {
        Self { verdict: self.verdict.or(Some(VerdictChoice::Accept)), ..self.clone() }
    }

    pub fn decoding(&self) -> Decoding {
        Decoding { decode: self.decode.clone(), fields: self.fields.clone() }
    }

    pub fn value_filter(&self) -> Result<ValueFilter> {
        let values: Vec<_> = self.condition.iter().flat_map(|(_, params)| params).map(value_of).collect();
        let condition = self.condition.as_ref().map(|(text, _)| (text.as_str(), &values[..]));
        let (levels, zone) = (Levels::parse(self.levels.as_deref())?, clock::zone(self.tz.as_deref())?);
        ValueFilter::new(condition, self.each.clone(), levels, &zone)
    }

    pub fn criteria(&self) -> Result<Criteria> {
        let zone = clock::zone(self.tz.as_deref())?;
        let bound = |text: &Option<String>| text.as_deref().map(|text| clock::bound(text, &zone)).transpose();
        let conditions = |filters: &[Filter]| {
            filters.iter().map(|filter| filter.condition(self.tz.as_deref())).collect::<Result<Vec<_>>>()
        };
        // Without `..`, so that a new field cannot be forgotten. The reader's own process applies those left out.
        #[rustfmt::skip]
        let Self {
            topics, connection, verdict, include, exclude, since, until, after, through, latest, limit,
            newest_first, by_arrival,
            tz: _, unpack: _, levels: _, condition: _, each: _, decode: _, fields: _, expects_new_fields: _,
            million_cells: _,
        } = self.clone();
        topics.iter().flatten().try_for_each(|filter| topic::check_filter(filter))?;
        Ok(Criteria {
            topics,
            connection,
            verdict: match verdict.or(latest.then_some(VerdictChoice::Accept)) {
                None | Some(VerdictChoice::Any) => None,
                Some(VerdictChoice::Accept) => Some(Verdict::Accept),
                Some(VerdictChoice::Deny) => Some(Verdict::Deny),
            },
            include: conditions(&include)?,
            exclude: conditions(&exclude)?,
            since: bound(&since)?,
            until: bound(&until)?,
            after,
            through,
            latest,
            limit,
            newest_first,
            by_arrival,
            ..Criteria::default()
        })
    }
}

fn value_of(param: &Param) -> Value<'static> {
    match param.clone() {
        Param::Null => Value::Null,
        Param::Flag(flag) => Value::Bool(flag),
        Param::Integer(number) => Value::Integer(number.into()),
        Param::Real(number) => Value::float(number),
        Param::Text(text) => Value::Text(text.into()),
        Param::Blob(bytes) => Value::Bytes(bytes.into()),
        Param::Time(micros) => Value::Time(micros),
    }
}

impl Criteria {
    /// What `latest` looks within.
    pub fn before_latest(&self) -> Self {
        Self { latest: false, limit: None, include: Vec::new(), exclude: Vec::new(), ..self.clone() }
    }

    /// Narrowed to the messages after the start of this range, and through its end.
    pub fn within(&self, Range { start, end }: Range<i64>) -> Self {
        let (after, through) =
            (self.after.max(Some(start)), Some(self.through.map_or(end, |own| own.min(end))));
        let is_within = |seq: &i64| *seq > start && *seq <= end;
        let seqs = self.seqs.as_ref().map(|all| all.iter().copied().filter(is_within).collect());
        Self { after, through, seqs, ..self.clone() }
    }

    /// How many rows it looks through at most, once its end is fixed.
    pub fn span(&self) -> i64 {
        self.through.unwrap_or(0).saturating_sub(self.after.unwrap_or(0))
    }

    /// The columns that it gives.
    pub fn schema(&self) -> SchemaRef {
        let fields = columns::SCHEMA.fields().iter().filter(|field| !self.leaves_out(field.name()));
        let hidden = columns::HIDDEN.iter().filter(|field| self.hidden.contains(field.name()));
        SchemaRef::new(Schema::new(fields.chain(hidden).cloned().collect::<Fields>()))
    }

    /// The same, with only `seq` and these columns, among which may be `live` and `recorder`.
    pub fn with_columns(self, columns: &[&str]) -> Self {
        let names = columns::SCHEMA.fields().iter().map(|field| field.name());
        Self {
            without: names
                .filter(|name| *name != "seq" && !columns.contains(&name.as_str()))
                .cloned()
                .collect(),
            hidden: columns::HIDDEN
                .iter()
                .map(|field| field.name())
                .filter(|name| columns.contains(&name.as_str()))
                .cloned()
                .collect(),
            ..self
        }
    }

    pub fn leaves_out(&self, column: &str) -> bool {
        self.without.iter().any(|name| name == column)
    }
}
