//! Quirks of MQTTX's exports.

use serde_json::value::RawValue;

use crate::column::Column;
use crate::json;
use crate::row::Row;
use columns::Cell;
use model::error::Result;

/// The name of its time, by which its rows are known.
pub const TIME: &str = "createAt";

/// Node.js writes bytes into JSON like this.
#[derive(serde::Deserialize)]
#[serde(tag = "type")]
enum Bytes {
    Buffer { data: Vec<u8> },
}

/// MQTTX saves a received payload as it showed it, and notes how that was.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    msg_type: String,
    function_name: Option<String>,
    schema_name: Option<String>,
}

/// The payload's encoding, by a message's `meta`. What a user's script or schema has rewritten is text.
pub fn payload_encoding(meta: &RawValue) -> Option<&'static str> {
    let meta: Meta = serde_json::from_str(&json::text(meta).ok()?).ok()?;
    let is_rewritten = meta.function_name.is_some() || meta.schema_name.is_some();
    ["hex", "base64"].into_iter().find(|name| !is_rewritten && name.eq_ignore_ascii_case(&meta.msg_type))
}

pub fn adapt(row: &mut Row) -> Result<()> {
    let correlation = row.text(Column::Correlation)?.and_then(|text| serde_json::from_str(&text).ok());
    if let Some(Bytes::Buffer { data }) = correlation {
        row.set(Some(Column::Correlation), "", Cell::Bytes(data.into()));
    }
    // The client id is MQTTX's own, and so the publisher's only for what MQTTX sent.
    if row.text(Column::Direction)?.is_some_and(|direction| direction.eq_ignore_ascii_case("received")) {
        row.set(Some(Column::ClientId), "", Cell::Null);
    }
    Ok(())
}
