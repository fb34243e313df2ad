//! The one way out: a selection compiles to one parameterised query that yields Arrow batches.

mod blank;
mod filter;
mod follow;
mod source;
mod sql;
mod unpack;

use serde::Deserialize;

pub use filter::{Filter, compile_regex};
pub use follow::next_page;
pub use source::Source;
pub use sql::Order;

use crate::clock;
use crate::duck::Query;
use crate::error::{Result, bail};
use crate::message::Verdict;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub topics: Option<Vec<String>>,
    pub connection: Option<String>,
    pub verdict: Option<Verdict>,
    pub include: Vec<Filter>,
    pub exclude: Vec<Filter>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub after: Option<i64>,
    pub through: Option<i64>,
    pub retained_only: bool,
    pub latest: bool,
    pub limit: Option<usize>,
    pub newest_first: bool,
    pub tz: Option<String>,
    pub unpack: bool,
    pub levels: Option<String>,
    /// Stored columns to leave out.
    #[serde(skip)]
    pub without: Vec<&'static str>,
}

impl Selection {
    pub fn check(&self) -> Result<()> {
        if let (Some(since), Some(until)) = self.range()?
            && since > until
        {
            bail!(InvalidInput, "since ({}) is later than until ({})", clock::iso(since), clock::iso(until));
        }
        unpack::Layout::new(self)?;
        self.select(&mut Query::default(), "messages", "true", Order::Seq).map(drop)
    }

    pub fn range(&self) -> Result<(Option<i64>, Option<i64>)> {
        let zone = clock::zone(self.tz.as_deref())?;
        let bound = |text: &Option<String>| text.as_deref().map(|text| clock::bound(text, &zone)).transpose();
        Ok((bound(&self.since)?, bound(&self.until)?))
    }

    /// How many rows a selection with a fixed end looks through at most.
    fn span(&self) -> i64 {
        self.through.unwrap_or(0).saturating_sub(self.after.unwrap_or(0))
    }

    /// With ages turned into times, so that each of several queries means the same.
    pub fn with_fixed_times(&self) -> Result<Self> {
        let (since, until) = self.range()?;
        Ok(Self { since: since.map(clock::iso), until: until.map(clock::iso), ..self.clone() })
    }
}
