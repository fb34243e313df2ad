//! Lets a user's SQL decode payloads.
//!
//! A decoder depends on the message's stash, topic, content type and time, which `mqtt_value(payload, 'a')` does not
//! pass. And DuckDB's JSON operators read a blob as its escaped text. So `payload` is wrapped where these take it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use columns::Table;
use decode::DecodersByStash;
use duck::{Connection, DecodersLoan, Param, Query};
use model::error::{Result, bail};
use regex::{Captures, Regex};

use super::Read;
use super::births::BirthCache;
use crate::catalog::StashInfo;

const CONTEXT: [&str; 5] = ["stash", "topic", "content_type", "\"time\"", "seq"];

/// Finds `payload` with what stands on either side of it. Strings and comments match too, so that they are passed over.
static PAYLOAD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let quoted = r#""(?:[^"]|"")*""#;
    let readers = "extract|value|keys|type|valid|exists|contains|structure|transform|array_length|each|tree";
    let call =
        format!(r"(?<call>\b(?:mqtt_(?:value|number|json)|json|from_json\w*|json_(?:{readers})\w*)\s*\(\s*)");
    let payload = format!(r#"(?<table>(?:(?:\w+|{quoted})\.)*)(?<column>\bpayload\b|"payload")"#);
    let next = r"(?:(?<operator>\s*(?:->|::\s*json\b|as\s+json\s*\)))|(?<end>\s*[,)]))";
    Regex::new(&format!(
        r"(?is){call}?{payload}{next}|'(?:[^']|'')*'|{quoted}|\$\$.*?\$\$|--[^\n]*|/\*.*?\*/"
    ))
    .ok()
});

/// Without a key, only payloads that need no decoder to be set are read.
fn rewrite(sql: &str, key: Option<i64>) -> String {
    let wrap = |found: &Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let [call, table, column, operator, end] = ["call", "table", "column", "operator", "end"].map(part);
        let context = CONTEXT.map(|name| format!("{table}{name}")).join(", ");
        let payload = key.map_or(format!("{table}{column}"), |key| {
            format!("mqttstash_decoded({table}{column}, {context}, {key})")
        });
        match (call, operator) {
            ("", "") => found[0].to_owned(),
            (_, "") if call.to_lowercase().starts_with("mqtt_") => format!("{call}{payload}{end}"),
            _ => format!("{call}mqtt_json({payload}){operator}{end}"),
        }
    };
    PAYLOAD.as_ref().map_or(sql.into(), |pattern| pattern.replace_all(sql, wrap).into_owned())
}

pub fn decodes(sql: &str) -> bool {
    sql.to_lowercase().contains("payload") && rewrite(sql, Some(0)) != sql
}

/// Takes the wrapper out of the names that DuckDB has made of expressions.
pub fn restore_names(table: Table) -> Result<Table> {
    static WRAPPER: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"mqttstash_decoded\(([^,]+),[^()]*\)").ok());
    let Some(wrapper) = &*WRAPPER else { return Ok(table) };
    let fields = table
        .schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_name(wrapper.replace_all(field.name(), "$1")));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let batches =
        table.batches.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()));
    Ok(Table { batches: batches.collect::<Result<_, _>>()?, schema })
}

pub(super) struct UserSql<'a> {
    text: &'a str,
    params: &'a [Param],
    loan: DecodersLoan,
    /// Some payloads cannot be decoded by themselves.
    needs_context: bool,
}

impl<'a> UserSql<'a> {
    /// `None` if the query decodes nothing.
    pub fn new(
        text: &'a str,
        params: &'a [Param],
        stashes: &BTreeMap<String, StashInfo>,
        births: &BirthCache,
        read: &dyn Fn(Read) -> Result<Table>,
    ) -> Result<Option<Self>> {
        if !decodes(text) {
            return Ok(None);
        }
        let all =
            stashes.iter().map(|(name, stash)| Ok((name.clone(), births.decoders(name, stash, &[], read)?)));
        let all: BTreeMap<_, _> = all.collect::<Result<_>>()?;
        let needs_context = stashes.values().any(|stash| !stash.decode.is_empty())
            || all.values().any(|decoders| !decoders.births.is_empty());
        Ok(Some(Self { text, params, loan: DecodersLoan::new(DecodersByStash(all)), needs_context }))
    }

    pub fn query(&self, connection: &Connection) -> Result<Query> {
        let [whole, alone] = [Some(self.loan.key), None].map(|key| rewrite(self.text, key));
        let sql = match () {
            _ if connection.can_prepare(&whole) => &whole,
            // The query is wrong in itself, or its `payload` is not ours.
            _ if !connection.can_prepare(&alone) => self.text,
            _ if self.needs_context => bail!(
                QueryError,
                "to decode payload, the columns stash, topic, content_type, time and seq must be at hand: \
                 select them in the subquery too, or decode there, as in mqtt_json(payload) AS decoded"
            ),
            _ => &alone,
        };
        Ok(Query::new(sql, self.params))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payload_is_wrapped_only_where_it_is_read_as_json() {
        for (sql, expected) in [
            ("payload->>'a', m.payload -> 'b'", "mqtt_json(payload)->>'a', mqtt_json(m.payload) -> 'b'"),
            ("JSON_EXTRACT( \"payload\", '$.a')", "JSON_EXTRACT( mqtt_json(\"payload\"), '$.a')"),
            (
                "payload::JSON, cast(payload AS json)",
                "mqtt_json(payload)::JSON, cast(mqtt_json(payload) AS json)",
            ),
            ("json_keys(payload->'a')", "json_keys(mqtt_json(payload)->'a')"),
        ] {
            assert_eq!(rewrite(sql, None), expected);
        }
        for sql in [
            "'payload->>''a''', \"a payload->b\" -- payload->>'a'",
            "payload, octet_length(payload), my_payload->>'a', cast(payload AS VARCHAR), decode(payload)->>'a'",
        ] {
            assert!(!decodes(sql), "{sql}");
        }
    }
}
