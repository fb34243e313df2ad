//! DuckDB's syntax tree, as the JSON of `json_serialize_sql`. Its shape differs between DuckDB 1 and 2, so new nodes
//! are made by parsing templates.

use std::cell::RefCell;
use std::collections::BTreeMap;

use model::error::{Result, bail, error};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Of the JSON. The tree is walked recursively, and a thread's stack must hold that.
const DEEPEST: usize = 1000;
/// The column or table in a template whose place another node takes.
const HOLE: &str = "hole";

pub trait Parser {
    /// DuckDB's `json_serialize_sql`.
    fn serialize(&self, sql: &str) -> Result<String>;
    /// DuckDB's `json_deserialize_sql`.
    fn deserialize(&self, json: &str) -> Result<String>;
}

pub struct Syntax<'a> {
    parser: &'a dyn Parser,
    templates: RefCell<BTreeMap<String, Value>>,
}

impl<'a> Syntax<'a> {
    pub fn new(parser: &'a dyn Parser) -> Self {
        Self { parser, templates: RefCell::default() }
    }

    /// `None` if it is valid SQL, but no plain SELECT.
    pub fn statement(&self, sql: &str) -> Result<Option<Value>> {
        if sql.contains('\0') {
            bail!(InvalidInput, "SQL text cannot hold NUL");
        }
        let json = self.parser.serialize(sql)?;
        let raw = serde_json::from_str(&json)
            .map_err(|_| error!(QueryError, "a number in the query is out of range"))?;
        let mut found = read(raw, 0)?;
        match (text(&found["error_message"]), items(&found["statements"]).len()) {
            ("", 1) => Ok(Some(found["statements"][0].take())),
            ("", count) => bail!(QueryError, "expected one SQL statement, found {count}"),
            (message, _)
                if message.starts_with("Only SELECT") || message.starts_with("PIVOT statements with") =>
            {
                Ok(None)
            }
            (message, _) => bail!(QueryError, "Parser Error: {message}"),
        }
    }

    /// A query of our own, in which `hole` stands for `expression`, or as a table for `table`.
    pub fn query(&self, template: &str, expression: &Value, table: &Value) -> Result<Value> {
        let mut templates = self.templates.borrow_mut();
        if !templates.contains_key(template) {
            let mut parsed =
                self.statement(template)?.ok_or_else(|| error!(InternalError, "bad SQL: {template}"))?;
            templates.insert(template.into(), parsed["node"].take());
        }
        let mut query = templates[template].clone();
        change_each(&mut query, &mut |node| {
            if items(&node["column_names"]) == [HOLE] {
                *node = expression.clone();
            } else if node["table_name"] == HOLE {
                *node = table.clone();
            }
            Ok(())
        })?;
        Ok(query)
    }

    /// An expression of our own, in which `hole` stands for `inner`.
    pub fn expression(&self, template: &str, inner: &Value) -> Result<Value> {
        Ok(self.query(&format!("SELECT {template}"), inner, &Value::Null)?["select_list"][0].take())
    }

    pub fn print(&self, mut query: Value) -> Result<String> {
        change_each(&mut query, &mut |node| {
            if let Some(number) = misprinted_double(node) {
                let alias = node["alias"].take();
                *node = self.expression(&format!("'{number:e}'::DOUBLE"), &Value::Null)?;
                node["alias"] = alias;
            }
            Ok(())
        })?;
        self.deserialize(query)
    }

    /// What DuckDB calls a column that is this expression.
    pub fn name_of(&self, expression: &Value) -> Result<String> {
        let sql = self.deserialize(self.query("SELECT hole", expression, &Value::Null)?)?;
        Ok(sql.strip_prefix("SELECT ").unwrap_or(&sql).into())
    }

    fn deserialize(&self, query: Value) -> Result<String> {
        let mut all = json!({"error": false, "statements": [{}]});
        all["statements"][0]["node"] = query;
        self.parser.deserialize(&all.to_string())
    }
}

/// DuckDB 1 prints the constant 1e3 as 1000.0, which is a DECIMAL.
pub fn misprinted_double(node: &Value) -> Option<f64> {
    let is_double = node["class"] == "CONSTANT" && node["value"]["type"]["id"] == "DOUBLE";
    node["value"]["value"].as_f64().filter(|_| is_double)
}

/// One level at a time, because serde stops at 128 levels, which a sum of 50 terms has, and may round a float.
fn read(raw: &RawValue, depth: usize) -> Result<Value> {
    if depth > DEEPEST {
        bail!(QueryError, "the query is nested too deeply");
    }
    let json = raw.get();
    if json.starts_with('{') {
        let mut members = serde_json::Map::new();
        for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json)? {
            members.insert(name, read(member, depth + 1)?);
        }
        Ok(members.into())
    } else if json.starts_with('[') {
        let mut items = Vec::new();
        for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
            items.push(read(item, depth + 1)?);
        }
        Ok(items.into())
    } else {
        match json.parse::<f64>() {
            Ok(float) if json.contains(['.', 'e', 'E']) => Ok(float.into()),
            _ => Ok(serde_json::from_str(json)?),
        }
    }
}

/// Empty for anything but a string.
pub fn text(node: &Value) -> &str {
    node.as_str().unwrap_or_default()
}

/// Empty for anything but a list.
pub fn items(node: &Value) -> &[Value] {
    node.as_array().map_or(&[], Vec::as_slice)
}

pub fn items_mut<'a>(node: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    node.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

pub fn children(node: &Value) -> Vec<&Value> {
    node.as_object().map_or_else(|| items(node).iter().collect(), |members| members.values().collect())
}

pub fn children_mut(node: &mut Value) -> Vec<&mut Value> {
    match node {
        Value::Object(members) => members.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    }
}

/// The node and every one below it.
pub fn nodes(root: &Value) -> impl Iterator<Item = &Value> {
    let mut ahead = vec![root];
    std::iter::from_fn(move || ahead.pop().inspect(|node| ahead.extend(children(node))))
        .filter(|node| node.is_object())
}

/// From the leaves up, so what `change` puts in is not visited.
pub fn change_each(node: &mut Value, change: &mut dyn FnMut(&mut Value) -> Result<()>) -> Result<()> {
    for child in children_mut(node) {
        change_each(child, change)?;
    }
    if node.is_object() { change(node) } else { Ok(()) }
}

/// In lower case. Empty for anything but a call.
pub fn function_name(node: &Value) -> String {
    text(&node["function_name"]).to_lowercase()
}

pub fn arguments(call: &Value) -> Vec<&Value> {
    let named = items(&call["arguments"]).iter().map(|argument| &argument["expression"]);
    items(&call["children"]).iter().chain(named).collect()
}

pub fn arguments_mut(call: &mut Value) -> Vec<&mut Value> {
    if call["arguments"].is_array() {
        items_mut(call, "arguments").filter_map(|argument| argument.get_mut("expression")).collect()
    } else {
        items_mut(call, "children").collect()
    }
}

/// The name of the type to which a cast leads, in lower case, if that type is known by its name.
pub fn cast_target(cast: &Value) -> String {
    let names =
        [&cast["type_expr"]["type_name"], &cast["cast_type"]["type_info"]["name"], &cast["cast_type"]["id"]];
    names.into_iter().find_map(Value::as_str).unwrap_or_default().to_lowercase()
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
