//! Which messages.

use ::store::{Filter, FilterValue, Selection, VerdictChoice};
use pyo3::prelude::*;
use values::Unpack;

use crate::decoders::{DecodeArgument, decode_rules};
use crate::error::Result;
use crate::value::Parameter;

#[derive(FromPyObject)]
enum TextOrBytes {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(FromPyObject)]
enum FlagOrNames {
    Flag(bool),
    Names(Vec<String>),
}

#[pyclass(frozen, name = "Filter", module = "mqttstash._native")]
pub struct PyFilter(Filter);

#[pymethods]
impl PyFilter {
    #[new]
    fn new(field: &str, r#type: &str, value: TextOrBytes) -> Result<Self> {
        let value = match value {
            TextOrBytes::Text(text) => FilterValue::Text(text),
            TextOrBytes::Bytes(bytes) => FilterValue::Bytes(bytes),
        };
        Ok(Self(Filter::new(field, r#type, value)?))
    }
}

#[pyclass(frozen, name = "Selection", module = "mqttstash._native")]
pub struct PySelection(pub Selection);

#[pymethods]
impl PySelection {
    #[new]
    #[pyo3(signature = (*, topics, connection, verdict, include, exclude, since, until, after, through, latest, limit, newest_first, tz, unpack, levels, r#where, each, decode, expects_new_fields=false, by_arrival=false))]
    fn new(
        topics: Option<Vec<String>>,
        connection: Option<String>,
        verdict: Option<&str>,
        include: Vec<PyRef<PyFilter>>,
        exclude: Vec<PyRef<PyFilter>>,
        since: Option<String>,
        until: Option<String>,
        after: Option<i64>,
        through: Option<i64>,
        latest: bool,
        limit: Option<usize>,
        newest_first: bool,
        tz: Option<String>,
        unpack: FlagOrNames,
        levels: Option<String>,
        r#where: Option<(String, Vec<Option<Parameter>>)>,
        each: Option<String>,
        decode: DecodeArgument,
        expects_new_fields: bool,
        by_arrival: bool,
    ) -> Result<Self> {
        let verdict = verdict.map(VerdictChoice::parse).transpose()?;
        let [include, exclude] =
            [include, exclude].map(|filters| filters.iter().map(|filter| filter.0.clone()).collect());
        Ok(Self(Selection {
            topics,
            connection,
            verdict,
            include,
            exclude,
            since,
            until,
            after,
            through,
            latest,
            limit,
            newest_first,
            by_arrival,
            tz,
            unpack: match unpack {
                FlagOrNames::Flag(false) => Unpack::Nothing,
                FlagOrNames::Flag(true) => Unpack::All,
                FlagOrNames::Names(names) => Unpack::Only(names),
            },
            levels,
            condition: r#where.map(|(text, values)| {
                (
                    text,
                    values
                        .into_iter()
                        .map(|value| value.map(Parameter::for_where).unwrap_or_default())
                        .collect(),
                )
            }),
            each,
            decode: decode_rules(decode),
            expects_new_fields,
        }))
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.check()?)
    }

    fn accepted_by_default(&self) -> Self {
        Self(self.0.accepted_by_default())
    }
}
