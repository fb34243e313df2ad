//! A user's query: checked that it only reads, and rewritten so that it decodes payloads.
//!
//! The syntax tree is DuckDB's own, so what is checked is what runs. This crate runs nothing itself.

#![forbid(unsafe_code)]

mod payloads;
mod pivot;
mod read_only;
mod stored;
mod tokens;
mod tree;

use std::collections::BTreeMap;

use model::error::{Result, bail};
use serde_json::Value;

pub use payloads::Decoding;
pub use read_only::Permissions;
pub use stored::{Definition, DefinitionKind};
pub use tree::Parser;

use pivot::Enum;
use tokens::Tokens;
use tree::Syntax;

/// One query that only reads.
pub struct Statement {
    /// `EXPLAIN` with its options, or nothing.
    explain: String,
    text: String,
    tree: Value,
    enums: Vec<Enum>,
    /// The position of each parameter, from 0, by its name or number.
    positions: BTreeMap<String, usize>,
}

/// A query, and which of the statement's parameters it takes.
pub struct Sql {
    pub text: String,
    pub parameters: Vec<usize>,
}

pub struct Plan {
    /// Enum types that must be made first, in this order, each of the texts that its query gives.
    pub enums: Vec<(String, Sql)>,
    pub query: Sql,
}

impl Statement {
    pub fn parse(text: &str, parser: &dyn Parser, permissions: &Permissions) -> Result<Self> {
        let (syntax, mut explain, mut text, mut enums) =
            (Syntax::new(parser), String::new(), text.to_owned(), Vec::new());
        let mut statement = syntax.statement(&text)?;
        // DuckDB has no tree for an EXPLAIN, nor for a PIVOT that takes its columns from the rows.
        if statement.is_none() {
            let tokens = Tokens::new(&text);
            let (prefix, query) = tokens.explain();
            explain = prefix;
            (text, enums) = pivot::name_enums(&tokens, query, &syntax)?;
            statement = syntax.statement(&text)?;
        }
        let Some(mut statement) = statement else { return Err(read_only::not_a_query()) };
        let named = tree::items(&statement["named_param_map"]).iter();
        let positions = named
            .filter_map(|entry| {
                Some((entry["key"].as_str()?.into(), entry["value"].as_u64()?.checked_sub(1)? as usize))
            })
            .collect();
        let tree = statement["node"].take();
        let subqueries = enums.iter().flat_map(|found| &found.subquery);
        subqueries.chain([&tree]).try_for_each(|tree| permissions.check(tree))?;
        Ok(Self { explain, text, tree, enums, positions })
    }

    pub fn check_parameter_count(&self, given: usize) -> Result<()> {
        let wanted = self.positions.values().max().map_or(0, |last| last + 1);
        if wanted != given {
            bail!(QueryError, "the query has {wanted} parameters, but {given} were given");
        }
        Ok(())
    }

    /// Whether a payload may be read as a value.
    pub fn may_decode(&self) -> bool {
        self.enums.iter().flat_map(|found| &found.subquery).chain([&self.tree]).any(payloads::may_decode)
    }

    /// Without a `decoding`, the query stays as it was written.
    pub fn plan(&self, parser: &dyn Parser, decoding: Option<Decoding>) -> Result<Plan> {
        let syntax = Syntax::new(parser);
        let rewrite = |mut tree: Value| {
            decoding.map_or(Ok(()), |decoding| payloads::rewrite(&mut tree, &syntax, decoding)).map(|()| tree)
        };
        let mut enums = self.enums.clone();
        for found in &mut enums {
            found.subquery = found.subquery.take().map(rewrite).transpose()?;
        }
        let tree = rewrite(self.tree.clone())?;
        let enums = pivot::enum_queries(&tree, &enums, &syntax)?
            .into_iter()
            .map(|(name, query)| Ok((name, self.print(query, &syntax)?)))
            .collect::<Result<_>>()?;
        let mut query = match decoding {
            Some(_) => self.print(tree, &syntax)?,
            None => Sql { text: self.text.clone(), parameters: (0..self.positions.len()).collect() },
        };
        query.text.insert_str(0, &self.explain);
        Ok(Plan { enums, query })
    }

    /// Numbers the parameters anew, as a part of the statement may take only some of them.
    fn print(&self, mut query: Value, syntax: &Syntax) -> Result<Sql> {
        let mut parameters = Vec::new();
        tree::change_each(&mut query, &mut |node| {
            if node["class"] == "PARAMETER" {
                let Some(position) = self.positions.get(tree::text(&node["identifier"])) else {
                    bail!(InternalError, "DuckDB did not list a parameter");
                };
                if !parameters.contains(position) {
                    parameters.push(*position);
                }
                let number = parameters.iter().take_while(|other| *other != position).count() + 1;
                node["identifier"] = number.to_string().into();
            }
            Ok(())
        })?;
        Ok(Sql { text: syntax.print(query)?, parameters })
    }
}
