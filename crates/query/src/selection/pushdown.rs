//! What a source may leave out of the messages that it reads, so that less is copied and sent. It is free not to.

use std::sync::Arc;

use duck::Param;
use jiff::tz::TimeZone;
use model::error::{Result, error};
use serde::{Deserialize, Serialize};
use values::reducing::{DefaultDecoding, Folding, Matching, Reducer};
use values::{Levels, ValueFilter};

use super::{Selection, value_of};

/// It is parsed for each task, and tested on DuckDB's threads, whose stacks may be small.
const LONGEST_CONDITION: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pushdown {
    pub needed: Needed,
    /// Topic filters for the messages that may have a decoder of their own. Those stay as they are.
    pub ruled: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Needed {
    /// Only the readings of these fields, which `ReadingRules::read` also finds in folded messages.
    Readings(Vec<String>),
    /// Only the messages that match this `where`, or that it counts as skipped.
    Matches(String, Vec<Param>),
}

impl Needed {
    /// `None` unless the payload alone decides, in any process and any time zone. `filter` is the selection's.
    pub fn matches(selection: &Selection, filter: &ValueFilter) -> Option<Self> {
        let (text, params) =
            selection.condition.as_ref().filter(|(text, _)| text.len() <= LONGEST_CONDITION)?;
        let has_time = params.iter().any(|param| matches!(param, Param::Time(_)));
        (Matching::can_test(filter) && !has_time).then(|| Self::Matches(text.clone(), params.clone()))
    }
}

impl Pushdown {
    pub fn reducer(&self) -> Result<Arc<dyn Reducer>> {
        let default_decoding = DefaultDecoding::except(&self.ruled);
        let refusal = || error!(InvalidInput, "the store cannot apply this to its messages");
        match &self.needed {
            Needed::Readings(names) if names.len() <= Folding::MOST_FIELDS => {
                Ok(Arc::new(Folding::new(names.clone(), default_decoding)))
            }
            Needed::Matches(text, params) if text.len() <= LONGEST_CONDITION => {
                let values: Vec<_> = params.iter().map(value_of).collect();
                let filter =
                    ValueFilter::new(Some((text, &values)), None, Levels::default(), &TimeZone::UTC)?;
                Ok(Arc::new(Matching::new(filter, default_decoding).ok_or_else(refusal)?))
            }
            _ => Err(refusal()),
        }
    }
}
