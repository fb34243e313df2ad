//! Messages as Arrow columns, and tables of any other columns.

#![forbid(unsafe_code)]

mod builder;
mod cell;
mod schema;
mod stored;
mod table;

pub use builder::Builder;
pub use cell::Cell;
pub use schema::{
    HIDDEN, PAYLOAD, SCHEMA, TOPIC, WITH_LIVE, content_sizes, last_seq, numbered, row_sizes, seqs,
    split_live, stamps, with_live,
};
pub use stored::{NOT_SENT, StoredMessage, stored_messages};
pub use table::{OnBatch, Table, TableRow, gather};
