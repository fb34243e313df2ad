//! All that a reader can ask of the tables. The process that has the file open turns it into SQL.

use std::collections::BTreeMap;

use duck::{Connection, Memory, Param, Query};
use model::error::Result;
use serde::{Deserialize, Serialize};

use query::Summary;
use query::sql::SIZED;
use query::sql::select::{self, Rows};
use query::sql::totals::{self, Coverage};

use super::{births, confirmations, deleted, events};
use crate::catalog::{Catalog, StashInfo};
use query::{Criteria, Pushdown};

#[derive(Clone, Serialize, Deserialize)]
pub enum Read {
    /// A user's own query.
    Sql {
        text: String,
        params: Vec<Param>,
        /// For their decoders.
        stashes: BTreeMap<String, StashInfo>,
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
    /// The `seq` and the bytes of the first large payloads within the range and in the order of the criteria.
    LargePayloads {
        stash: String,
        criteria: Criteria,
        limit: usize,
    },
    /// The Sparkplug births among the messages and those that were deleted, or only the latter.
    Births {
        stash: String,
        criteria: Criteria,
        only_deleted: bool,
    },
    Confirmations {
        stash: String,
        topics: Option<Vec<String>>,
    },
    Deleted {
        stash: String,
    },
    Events {
        connection: Option<String>,
    },
    /// The `key` and the `value` of each note whose key begins so.
    Notes(String),
    /// `stash`, `messages`, `first_time`, `last_time` and `description`, for these stashes.
    Overview(BTreeMap<String, StashInfo>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Extent {
    Whole,
    /// Ends after the batch that brings it to `bytes`.
    Page {
        bytes: Option<usize>,
        memory: Memory,
    },
}

const NOTES: &str = "SELECT key, arg_max(value, serial) AS text FROM notes WHERE starts_with(key, $1)
    GROUP BY key HAVING text <> ''";
const OVERVIEW: &str = r#"
    SELECT known[1] AS stash, coalesce(messages, 0) AS messages, first_time, last_time, known[2] AS description
    FROM (SELECT unnest(from_json($1, '[["VARCHAR"]]')) AS known) LEFT JOIN (
        SELECT stash, count(*) AS messages, min(time) AS first_time, max(time) AS last_time
        FROM messages GROUP BY stash
    ) ON stash = known[1] ORDER BY 1"#;

impl Read {
    /// Whether it asks for messages that follow those in `catalog`.
    pub fn reaches_beyond(&self, catalog: &Catalog) -> bool {
        let is_beyond =
            |name: &str, seq| catalog.stashes.get(name).is_some_and(|stash| seq > Some(stash.last_seq));
        match self {
            Self::Messages { stash, criteria, .. }
            | Self::Summary { stash, criteria, .. }
            | Self::Births { stash, criteria, .. } => is_beyond(stash, criteria.through),
            Self::Sql { stashes, .. } | Self::Overview(stashes) => {
                stashes.iter().any(|(name, stash)| is_beyond(name, Some(stash.last_seq)))
            }
            _ => false,
        }
    }

    /// The filters of which each message that it needs matches one, if there are any.
    pub fn topics(&self) -> Option<&[String]> {
        match self {
            Self::Messages { criteria, .. } | Self::Summary { criteria, .. } => criteria.topics.as_deref(),
            _ => None,
        }
    }

    /// Only a page has one, as the owner holds all its rows at once.
    pub fn pushdown(&self) -> Option<&Pushdown> {
        let Self::Messages { criteria, extent: Extent::Page { .. }, .. } = self else { return None };
        criteria.pushdown.as_deref()
    }

    pub(super) fn memory(&self) -> Memory {
        match self {
            Self::Messages { extent: Extent::Page { memory, .. }, .. } => *memory,
            Self::Summary { summary: Summary::Count | Summary::Runs | Summary::StampRuns, .. }
            | Self::Events { .. }
            | Self::Notes(_)
            | Self::LargePayloads { .. } => Memory::Keep,
            _ => Memory::Raise,
        }
    }

    pub(super) fn served_by_totals(&self) -> Option<(&str, &Criteria)> {
        let (stash, criteria, is_by_topic) = match self {
            Self::Messages { stash, criteria, .. } => (stash, criteria, criteria.latest),
            Self::Summary { stash, criteria, summary } => (
                stash,
                criteria,
                criteria.latest || (matches!(summary, Summary::Topics) && criteria.is_only_a_scope()),
            ),
            _ => return None,
        };
        (is_by_topic && totals::can_answer(criteria)).then_some((stash, criteria))
    }

    pub(super) fn query(&self, connection: &Connection, coverage: Option<Coverage>) -> Result<Query> {
        let mut query = Query::default();
        query.sql = match self {
            Self::Sql { text, params, .. } => return Ok(Query::new(text, params.clone())),
            Self::Births { stash, criteria, only_deleted } => {
                births::select(connection, stash, criteria, *only_deleted, &mut query)?
            }
            Self::Confirmations { stash, topics } => confirmations::select(stash, topics.clone(), &mut query),
            Self::Deleted { stash } => return Ok(deleted::query(stash)),
            Self::Events { connection } => return Ok(events::query(connection.as_deref())),
            Self::Notes(prefix) => return Ok(Query::new(NOTES, [prefix.as_str().into()])),
            Self::Overview(stashes) => {
                let stashes: Vec<_> =
                    stashes.iter().map(|(name, stash)| (name, &stash.description)).collect();
                return Ok(Query::new(OVERVIEW, [serde_json::to_string(&stashes)?.as_str().into()]));
            }
            Self::LargePayloads { stash, criteria, limit } => {
                let Criteria { after, through, seqs, .. } = criteria.clone();
                let range = Criteria { after, through, seqs, ..Criteria::default() };
                let scope =
                    select::scope(&range, &format!("stash = {}", query.bind(stash.as_str())), &mut query);
                let order = if criteria.newest_first { "ORDER BY seq DESC" } else { "" };
                format!(
                    "SELECT seq, large_bytes FROM {SIZED} WHERE {scope} AND large_bytes > 0 {order} LIMIT {limit}"
                )
            }
            Self::Summary { stash, criteria, summary } => {
                summary.sql(criteria, Rows::of_stash(stash, coverage), &mut query)
            }
            Self::Messages { stash, criteria, extent } => {
                query.recurring = coverage.is_none();
                if let Extent::Page { bytes, .. } = *extent {
                    query.budget = bytes;
                }
                if query.budget.is_none()
                    && criteria.limit.is_none()
                    && !criteria.latest
                    && !criteria.newest_first
                {
                    query.messages = Some(criteria.schema());
                }
                select::from_stash(criteria, stash, coverage, &mut query)
            }
        };
        Ok(query)
    }
}
