//! Runs a user's query as `crates/sql` plans it, on a connection of its own, so that it leaves nothing behind.

use ::sql::{Decoding, Definition, DefinitionKind, Parser, Permissions, Plan, Sql, Statement};
use columns::gather;
use decode::DecodersByStash;
use duck::{Connection, Database, DecodersLoan, Param, Query};
use model::cancel::Cancel;
use model::error::{Kind, Result, bail, error};
use parking_lot::Mutex;
use process::fork::PerProcess;

use super::SIZED;
use super::select::literal;

/// DuckDB's own limit.
const MOST_PIVOT_COLUMNS: usize = 100_000;

const DEFINITIONS: &str = "
    SELECT function_type, function_name, macro_definition FROM duckdb_functions()
    WHERE NOT internal AND macro_definition IS NOT NULL
    UNION ALL SELECT 'view', view_name, sql FROM duckdb_views()
    WHERE NOT internal AND view_name NOT IN ('messages', $1)";

/// DuckDB 2 leaves out of a syntax tree what the database's storage version does not know. So the parser is not the
/// store's database, but an empty one.
struct DuckParser;

impl DuckParser {
    fn call(&self, function: &str, argument: &str) -> Result<String> {
        static IDLE: PerProcess<Mutex<Option<Connection>>> = PerProcess::new(Mutex::default);
        let mut idle = IDLE.lock();
        let open = || Database::open(None, &[("threads", "1"), ("temp_directory", "")])?.connect();
        let connection = idle.take().map_or_else(open, Ok)?;
        let found =
            connection.execute(&format!("SELECT {function}($1::VARCHAR)::VARCHAR"), [argument.into()]);
        // After a failure it may refuse all work, so it is not kept.
        let found = found.map_err(|error| error.with_kind(Kind::QueryError))?;
        *idle = Some(connection);
        let text = found.rows().next().and_then(|row| row.text(0));
        text.map(Into::into).ok_or_else(|| error!(QueryError, "DuckDB could not parse the query"))
    }
}

impl Parser for DuckParser {
    fn serialize(&self, sql: &str) -> Result<String> {
        self.call("json_serialize_sql", sql)
    }

    fn deserialize(&self, json: &str) -> Result<String> {
        self.call("json_deserialize_sql", json)
    }
}

/// Takes some 30 ms, in which DuckDB lists all its functions.
pub fn permissions(connection: &Connection) -> Result<Permissions> {
    let found = connection.execute(DEFINITIONS, [SIZED.into()])?;
    let definitions = found.rows().filter_map(|row| {
        let kind = match row.text(0)? {
            "view" => DefinitionKind::View,
            "macro" => DefinitionKind::Macro,
            _ => DefinitionKind::TableMacro,
        };
        Some(Definition { kind, name: row.text(1)?.into(), sql: row.text(2)?.into() })
    });
    Ok(Permissions::with(&definitions.collect::<Vec<_>>(), &DuckParser))
}

pub struct UserSql<'a> {
    statement: Statement,
    params: &'a [Param],
    /// `None` if the query decodes nothing.
    loan: Option<DecodersLoan>,
}

impl<'a> UserSql<'a> {
    pub fn parse(text: &str, params: &'a [Param], permissions: &Permissions) -> Result<Self> {
        let statement = Statement::parse(text, &DuckParser, permissions)?;
        statement.check_parameter_count(params.len())?;
        Ok(Self { statement, params, loan: None })
    }

    /// `are_set` says whether a stash has decoders of its own. `decoders` is called only if the query needs them.
    pub fn lend(&mut self, are_set: bool, decoders: impl FnOnce() -> Result<DecodersByStash>) -> Result<()> {
        if self.statement.may_decode() {
            self.loan = Some(DecodersLoan::new(decoders()?, are_set));
        }
        Ok(())
    }

    pub fn query(&self, connection: &Connection, cancel: &Cancel) -> Result<Query> {
        let prepare =
            |decoding| self.prepare(self.statement.plan(&DuckParser, decoding)?, connection, cancel);
        let Some(DecodersLoan { key }) = self.loan else { return prepare(None)? };
        let decoding = |has_context| Some(Decoding { key, has_context });
        if let Ok(query) = prepare(decoding(true))? {
            return Ok(query);
        }
        match prepare(decoding(false))? {
            // If the query is wrong in itself, the error should be in its own words.
            Err(error) => prepare(None)?.and(Err(error)),
            query => query,
        }
    }

    /// The inner error says that names or types make no sense, which another plan may mend.
    fn prepare(&self, plan: Plan, connection: &Connection, cancel: &Cancel) -> Result<Result<Query>> {
        let query_of = |sql: Sql| {
            let params: Vec<_> =
                sql.parameters.iter().map(|position| self.params[*position].clone()).collect();
            connection.check(&sql.text).map(|()| Query::new(sql.text, params))
        };
        for (name, values) in plan.enums {
            match query_of(values) {
                Ok(query) => create_enum(&name, &query, connection, cancel)?,
                wrong => return Ok(wrong),
            }
        }
        Ok(query_of(plan.query))
    }
}

fn create_enum(name: &str, values: &Query, connection: &Connection, cancel: &Cancel) -> Result<()> {
    let mut count = 0;
    let found = gather(|keep| {
        connection.read(values, cancel, &mut |batch| {
            count += batch.num_rows();
            if count > MOST_PIVOT_COLUMNS {
                bail!(QueryError, "the PIVOT would have more than {MOST_PIVOT_COLUMNS} columns");
            }
            keep(batch)
        })
    })?;
    let mut seen = foldhash::HashSet::default();
    let values = found.rows().filter_map(|row| row.text(0)).filter(|value| seen.insert(*value));
    // A type's definition takes no parameter.
    let values: Vec<_> = values.map(literal).collect();
    let sql = format!("CREATE OR REPLACE TEMP TYPE {name} AS ENUM ({})", values.join(", "));
    connection.execute(&sql, []).map(drop).map_err(|error| error.with_kind(Kind::QueryError))
}
