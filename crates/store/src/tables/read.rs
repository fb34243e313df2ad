//! All that a reader can ask of the tables. The process that has the file open turns it into SQL.

use std::sync::Arc;

use arrow_schema::{Fields, Schema};
use columns::{FIRST_NULLABLE, SCHEMA};
use duck::{Memory, Param, Query};
use model::error::Result;
use serde::{Deserialize, Serialize};

use super::select::{self, Order};
use super::{Event, Summary};
use crate::selection::Criteria;

#[derive(Clone, Serialize, Deserialize)]
pub enum Read {
    /// A user's own query.
    Sql {
        text: String,
        params: Vec<Param>,
    },
    Messages {
        stash: String,
        criteria: Criteria,
        extent: Extent,
    },
    Summary {
        stash: String,
        criteria: Criteria,
        summary: Summary,
    },
    /// One row with DuckDB's statistics for each column that may be null.
    Statistics,
    Events {
        connection: Option<String>,
    },
    /// `stash`, `messages`, `first_time`, `last_time` and `description`, for these names and descriptions.
    Overview(Vec<(String, Option<String>)>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Extent {
    Whole,
    /// Ends after the batch that brings it to `bytes`. The pages of a long stream use less memory.
    Page {
        bytes: Option<usize>,
        is_of_long_stream: bool,
    },
}

const OVERVIEW: &str = r#"
    SELECT known[1] AS stash, coalesce(messages, 0) AS messages, first_time, last_time, known[2] AS description
    FROM (SELECT unnest(from_json($1, '[["VARCHAR"]]')) AS known) LEFT JOIN (
        SELECT stash, count(*) AS messages, min(time) AS first_time, max(time) AS last_time
        FROM messages GROUP BY stash
    ) ON stash = known[1] ORDER BY 1"#;

impl Read {
    pub(super) fn query(&self) -> Result<Query> {
        let mut query = Query::default();
        query.sql = match self {
            Self::Sql { text, params } => return Ok(Query::new(text, params.clone())),
            Self::Events { connection } => return Ok(Event::query(connection.as_deref())),
            Self::Overview(stashes) => {
                return Ok(Query::new(OVERVIEW, [serde_json::to_string(stashes)?.as_str().into()]));
            }
            Self::Statistics => {
                query.memory = Memory::Keep;
                let columns = SCHEMA.fields()[FIRST_NULLABLE..]
                    .iter()
                    .map(|field| format!("stats({})::VARCHAR", field.name()));
                format!("SELECT {} FROM messages LIMIT 1", columns.collect::<Vec<_>>().join(", "))
            }
            Self::Summary { stash, criteria, summary } => {
                query.memory = if matches!(summary, Summary::Count) { Memory::Keep } else { Memory::Raise };
                summary.sql(&select::from_stash(criteria, stash, &mut query), Order::Seq, &mut query)
            }
            Self::Messages { stash, criteria, extent } => {
                query.recurring = true;
                match *extent {
                    Extent::Page { bytes, is_of_long_stream } => {
                        (query.budget, query.memory) =
                            (bytes, if is_of_long_stream { Memory::Lower } else { Memory::Keep });
                    }
                    Extent::Whole
                        if criteria.limit.is_none() && !criteria.latest && !criteria.newest_first =>
                    {
                        let fields =
                            SCHEMA.fields().iter().filter(|field| !criteria.leaves_out(field.name()));
                        query.messages = Some(Arc::new(Schema::new(fields.cloned().collect::<Fields>())));
                    }
                    Extent::Whole => {}
                }
                select::from_stash(criteria, stash, &mut query)
            }
        };
        Ok(query)
    }
}
