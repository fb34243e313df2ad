//! What MQTTX's exports have in a way of their own.

use crate::row::{Column, Row};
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
