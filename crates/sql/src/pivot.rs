//! A PIVOT that takes its columns from the rows.
//!
//! DuckDB makes it several statements: a `CREATE TYPE … AS ENUM` for each such column, and a query that names those
//! types. It shows none of them, so they are made here, where they can be checked and rewritten.

use model::error::{Result, bail};
use serde_json::{Value, json};
use sqlparser::tokenizer::Token;

use crate::read_only::not_a_query;
use crate::tokens::Tokens;
use crate::tree::{Syntax, items, nodes};

const PIVOT: &[&str] = &["PIVOT", "PIVOT_WIDER"];
const AFTER_STATEMENT: &[&str] = &["UNION", "EXCEPT", "INTERSECT"];
const AFTER_COLUMNS: &[&str] = &["USING", "GROUP", "ORDER", "LIMIT", "OFFSET"];

#[derive(Clone)]
pub struct Enum {
    name: String,
    /// From `IN (SELECT …)`. Otherwise the enum has all values of its column.
    pub subquery: Option<Value>,
}

/// The text from the token `first` on, in which each column after a PIVOT's ON has an IN list or names an enum.
pub fn name_enums(tokens: &Tokens, first: usize, syntax: &Syntax) -> Result<(String, Vec<Enum>)> {
    let pivots = (first..tokens.count()).filter(|index| tokens.is_keyword(*index, PIVOT));
    let mut replaced = Vec::new();
    for (column, end) in pivots.flat_map(|pivot| columns(tokens, pivot)) {
        match column.iter().rfind(|index| tokens.is_keyword(**index, &["IN"])) {
            None => replaced.push((column[0], end, end, None)),
            Some(&list) if tokens.is(list + 1, Token::LParen) && tokens.begins_query(list + 2) => {
                let query = tokens.text(tokens.start(list + 2)..tokens.start(tokens.closing(list + 1)));
                let mut statement = syntax.statement(query)?.ok_or_else(not_a_query)?;
                if nodes(&statement).any(|node| node["class"] == "PARAMETER") {
                    bail!(QueryError, "the subquery after a PIVOT's IN cannot have parameters");
                }
                replaced.push((column[0], list, end, Some(statement["node"].take())));
            }
            Some(_) => {}
        }
    }
    replaced.sort_by_key(|(from, ..)| *from);
    let (mut text, mut enums, mut done) = (String::new(), Vec::new(), first);
    for (column, from, to, subquery) in replaced {
        let name = format!("mqttstash_pivot_{}", enums.len());
        let [before, column] = [(done, column), (column, from)]
            .map(|(from, to)| tokens.text(tokens.start(from)..tokens.start(to)));
        // Without brackets DuckDB 2 takes IN for an operator. The column may end in a comment.
        text += &format!("{before}({column}\n) IN {name} ");
        enums.push(Enum { name, subquery });
        done = to;
    }
    Ok((text + tokens.text(tokens.start(done)..tokens.start(tokens.count())), enums))
}

/// Each column after the ON of the statement at `pivot`: its outermost tokens, and the token after it.
fn columns(tokens: &Tokens, pivot: usize) -> Vec<(Vec<usize>, usize)> {
    let is_any = |keywords| move |index: &usize| tokens.is_keyword(*index, keywords);
    // `table PIVOT (sum(a) FOR b IN (…))` always has its list, and an ON after it is that of a join.
    if tokens.is(pivot + 1, Token::LParen) && tokens.level(pivot + 2).iter().any(is_any(&["FOR"])) {
        return Vec::new();
    }
    let level = tokens.level(pivot + 1);
    let end = level.iter().position(is_any(AFTER_STATEMENT)).unwrap_or(level.len() - 1);
    // Any earlier ON is that of a join in the source.
    let Some(on) = level[..end].iter().rposition(is_any(&["ON"])) else { return Vec::new() };
    let end = level[on..end].iter().position(is_any(AFTER_COLUMNS)).map_or(end, |offset| on + offset);
    let (mut found, mut start) = (Vec::new(), on + 1);
    for at in (on + 1..=end).filter(|at| *at == end || tokens.is(level[*at], Token::Comma)) {
        // A list may end with a comma.
        if at > start {
            found.push((level[start..at].to_vec(), level[at]));
        }
        start = at + 1;
    }
    found
}

/// The name of each enum and the query for its values, those of inner pivots first.
pub fn enum_queries(query: &Value, enums: &[Enum], syntax: &Syntax) -> Result<Vec<(String, Value)>> {
    let mut search = Search { enums, syntax, ctes: Vec::new(), found: Vec::new() };
    if !enums.is_empty() {
        search.visit(query)?;
    }
    Ok(search.found)
}

struct Search<'a> {
    enums: &'a [Enum],
    syntax: &'a Syntax<'a>,
    /// The common table expressions that the present node can see, the outermost first.
    ctes: Vec<&'a Value>,
    found: Vec<(String, Value)>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, node: &'a Value) -> Result<()> {
        let outer = self.ctes.len();
        for cte in items(&node["cte_map"]["map"]) {
            self.visit(cte)?;
            self.ctes.push(cte);
        }
        let members = node.as_object().into_iter().flatten().filter(|(name, _)| *name != "cte_map");
        for child in members.map(|(_, member)| member).chain(items(node)) {
            self.visit(child)?;
        }
        for column in items(&node["pivots"]) {
            if let Some(found) = self.enums.iter().find(|found| column["pivot_enum"] == *found.name) {
                self.found.push((found.name.clone(), self.values(found, column, &node["source"])?));
            }
        }
        self.ctes.truncate(outer);
        Ok(())
    }

    fn values(&self, found: &Enum, column: &Value, source: &Value) -> Result<Value> {
        let around = |template: &str, inner: Value| -> Result<Value> {
            let mut outer = self.syntax.query(template, &Value::Null, &Value::Null)?;
            outer["from_table"]["subquery"]["node"] = inner;
            Ok(outer)
        };
        let mut query = match (&found.subquery, items(&column["pivot_expressions"])) {
            (Some(subquery), _) => around("SELECT #1::VARCHAR FROM (SELECT 1)", subquery.clone())?,
            (None, [expression]) => {
                self.syntax.query("SELECT DISTINCT hole::VARCHAR FROM hole ORDER BY 1", expression, source)?
            }
            (None, _) => bail!(QueryError, "a PIVOT on a row of several columns needs its IN list"),
        };
        for cte in self.ctes.iter().rev() {
            query = around("FROM (SELECT 1)", query)?;
            query["cte_map"] = json!({"map": [cte]});
        }
        Ok(query)
    }
}
