//! The views and macros that a user has put into a store with plain DuckDB. A query that names one runs its SQL.

use model::error::{Result, bail, quoted};
use serde_json::Value;

use crate::payloads;
use crate::read_only::{Permissions, not_a_query};
use crate::tokens::Tokens;
use crate::tree::{Parser, Syntax};

#[derive(Clone, Copy, PartialEq)]
pub enum DefinitionKind {
    /// Its SQL is the whole `CREATE VIEW`.
    View,
    /// Its SQL is an expression.
    Macro,
    TableMacro,
}

pub struct Definition {
    pub kind: DefinitionKind,
    pub name: String,
    pub sql: String,
}

impl Definition {
    fn tree(&self, syntax: &Syntax) -> Result<Value> {
        let query = match self.kind {
            DefinitionKind::View => Tokens::new(&self.sql).after_keyword("AS").into(),
            DefinitionKind::Macro => format!("SELECT {}", self.sql),
            DefinitionKind::TableMacro => self.sql.clone(),
        };
        let tree = syntax.statement(&query)?.ok_or_else(not_a_query)?;
        // It cannot be rewritten.
        if payloads::reads_payload_as_json(&tree) {
            bail!(
                QueryError,
                "it reads payload as JSON, which gives NULL there; write decode(payload) in it"
            );
        }
        Ok(tree)
    }
}

impl Permissions {
    pub fn with(definitions: &[Definition], parser: &dyn Parser) -> Self {
        let (syntax, name_of) = (Syntax::new(parser), |found: &Definition| found.name.to_lowercase());
        let table_macros = definitions.iter().filter(|found| found.kind == DefinitionKind::TableMacro);
        let mut permissions = Self { table_macros: table_macros.map(name_of).collect(), ..Self::default() };
        let mut allowed: Vec<_> = definitions.iter().map(|found| (found, found.tree(&syntax))).collect();
        let reading_json = allowed.iter().filter(|(found, tree)| {
            found.kind != DefinitionKind::View && tree.as_ref().is_ok_and(payloads::may_decode)
        });
        permissions.json_macros = reading_json.map(|(found, _)| name_of(found)).collect();
        // Each refusal may lead to that of another, which uses the first.
        while let Some((index, cause)) = allowed.iter().enumerate().find_map(|(index, (_, tree))| {
            Some((
                index,
                tree.as_ref()
                    .map_or_else(|cause| Some(cause.clone()), |tree| permissions.check(tree).err())?,
            ))
        }) {
            let (found, _) = allowed.swap_remove(index);
            let (refused, kind) = match found.kind {
                DefinitionKind::View => (&mut permissions.refused_views, "view"),
                _ => (&mut permissions.refused_macros, "macro"),
            };
            refused.insert(name_of(found), cause.context(format_args!("the {kind} {}", quoted(&found.name))));
        }
        permissions
    }
}
