//! Makes a query decode the payloads that it reads as values.
//!
//! DuckDB's JSON functions take a blob for one string of escaped text, in which they find no field. And a decoder
//! depends on the message's stash, topic, content type and time, which `mqtt_value(payload, 'a')` does not pass.

use model::error::{Result, bail};
use serde_json::Value;

use crate::tree::{
    Syntax, arguments, arguments_mut, cast_target, children_mut, function_name, identifier, items, items_mut,
    misprinted_double, nodes, text,
};

/// What chooses a message's decoder.
const CONTEXT: [&str; 5] = ["stash", "topic", "content_type", "time", "seq"];

/// These give one of the values of their first argument, whatever it holds. So it can be decoded before.
const PICKING: &[&str] = &[
    "any_value",
    "arbitrary",
    "arg_max",
    "arg_max_null",
    "arg_min",
    "arg_min_null",
    "argmax",
    "argmin",
    "first",
    "first_value",
    "lag",
    "last",
    "last_value",
    "lead",
    "max_by",
    "min_by",
    "nth_value",
];

/// What these give is no message's payload.
const MAKING_BLOBS: &[&str] = &["encode", "from_base64", "from_binary", "from_hex", "unbin", "unhex"];

/// In the arguments of these, `->` is a lambda.
const TAKING_LAMBDAS: &[&str] = &[
    "apply",
    "array_apply",
    "array_filter",
    "array_reduce",
    "array_transform",
    "filter",
    "invoke",
    "list_apply",
    "list_filter",
    "list_reduce",
    "list_transform",
    "reduce",
];

/// An expression of unknown type is repeated in its own rewriting, so nested ones grow exponentially.
const MOST_REPEATED_NODES: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Decoding {
    /// Of the decoders that are lent to the query.
    pub key: i64,
    /// Whether the other columns of a message are at hand wherever a column is called `payload`.
    pub has_context: bool,
}

/// How an expression is used.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// By one of our functions, which take a blob.
    Payload,
    /// As the text of a JSON document.
    Document,
    /// As a value to put into JSON.
    Member,
}

fn use_of_argument(function: &str, index: usize) -> Option<Use> {
    match function {
        "mqtt_json" | "mqtt_number" | "mqtt_value" => (index == 0).then_some(Use::Payload),
        "json_array" | "json_group_array" | "json_group_structure" | "json_quote" | "to_json" => {
            Some(Use::Member)
        }
        "json_group_object" | "json_object" => (index % 2 == 1).then_some(Use::Member),
        "json_contains" | "json_deep_merge" | "json_merge_patch" | "json_merge_patch_diff" => {
            Some(Use::Document)
        }
        "json_deserialize_sql" | "json_serialize_sql" => None,
        "->>" | "json" | "from_json" | "from_json_strict" => (index == 0).then_some(Use::Document),
        _ => (function.starts_with("json_") && index == 0).then_some(Use::Document),
    }
}

/// The key of the operand that `->` or a cast to JSON reads. A lambda looks like the first.
fn json_operand(node: &Value) -> Option<&'static str> {
    match text(&node["class"]) {
        "LAMBDA" => Some("lhs"),
        "CAST" if cast_target(node) == "json" => Some("child"),
        _ => None,
    }
}

pub fn is_payload(node: &Value) -> bool {
    items(&node["column_names"]).last().is_some_and(|name| text(name).eq_ignore_ascii_case("payload"))
}

fn takes_values(function: &str) -> bool {
    (0..2).any(|index| use_of_argument(function, index).is_some())
}

pub fn may_decode(query: &Value) -> bool {
    nodes(query).any(|node| json_operand(node).is_some() || takes_values(&function_name(node)))
}

pub fn reads_payload_as_json(query: &Value) -> bool {
    nodes(query).any(|node| {
        let is_document = use_of_argument(&function_name(node), 0) == Some(Use::Document);
        let operand = json_operand(node).map(|key| &node[key]);
        operand.or(arguments(node).first().copied().filter(|_| is_document)).is_some_and(is_payload)
    })
}

/// Whether its form alone shows that an expression has no blob.
fn is_no_blob(node: &Value) -> bool {
    match function_name(node).as_str() {
        "decode" => true,
        "unnest" => arguments(node).first().is_some_and(|list| is_no_blob(list)),
        // They give the type that they are asked for.
        "from_json" | "from_json_strict" | "json_transform" | "json_transform_strict" => false,
        function => {
            takes_values(function)
                || json_operand(node).is_some()
                || (node["class"] == "CONSTANT")
                || (node["class"] == "CAST" && ["varchar", "text"].contains(&cast_target(node).as_str()))
        }
    }
}

fn is_no_payload(node: &Value) -> bool {
    match text(&node["class"]) {
        "CONSTANT" | "PARAMETER" => true,
        "CAST" => is_no_payload(&node["child"]) || is_no_blob(&node["child"]),
        _ => MAKING_BLOBS.contains(&function_name(node).as_str()),
    }
}

pub fn rewrite(query: &mut Value, syntax: &Syntax, decoding: Decoding) -> Result<()> {
    Rewriter { syntax, decoding }.visit(query)
}

#[derive(Clone, Copy)]
struct Rewriter<'a> {
    syntax: &'a Syntax<'a>,
    decoding: Decoding,
}

impl Rewriter<'_> {
    fn visit(&self, node: &mut Value) -> Result<()> {
        if node["type"] == "PIVOT" {
            return self.visit_pivot(node);
        } else if node["function_name"].is_string() {
            return self.visit_call(node);
        } else if node["select_list"].is_array() {
            let mut columns = node["select_list"].take();
            for column in children_mut(&mut columns) {
                self.visit_keeping_name(column)?;
            }
            self.visit(node)?;
            node["select_list"] = columns;
            return Ok(());
        }
        for child in children_mut(node) {
            self.visit(child)?;
        }
        json_operand(node).map_or(Ok(()), |key| self.decode(&mut node[key], Use::Document))
    }

    /// DuckDB names a column without an alias after its expression.
    fn visit_keeping_name(&self, column: &mut Value) -> Result<()> {
        let is_star = |node: &Value| node["class"] == "STAR" && node["columns"] == true;
        let is_named =
            !text(&column["alias"]).is_empty() || column["class"] == "STAR" || nodes(column).any(is_star);
        let written = (!is_named).then(|| column.clone());
        self.visit(column)?;
        let has_double = nodes(column).any(|node| misprinted_double(node).is_some());
        if let Some(written) = written.filter(|written| written != column || has_double) {
            column["alias"] = self.syntax.name_of(&written)?.into();
        }
        Ok(())
    }

    fn visit_pivot(&self, pivot: &mut Value) -> Result<()> {
        self.visit(&mut pivot["source"])?;
        // Without GROUP BY it groups by the columns that it does not mention, so no more may be mentioned.
        let has_context = self.decoding.has_context && !items(&pivot["groups"]).is_empty();
        let within = Self { decoding: Decoding { has_context, ..self.decoding }, ..*self };
        // The name of a single aggregate is no part of the result's names.
        let is_single = items(&pivot["aggregates"]).len() == 1;
        for aggregate in items_mut(pivot, "aggregates") {
            if is_single { within.visit(aggregate)? } else { within.visit_keeping_name(aggregate)? }
        }
        within.visit(&mut pivot["pivots"])
    }

    fn visit_call(&self, call: &mut Value) -> Result<()> {
        let function = function_name(call);
        if takes_values(&function) {
            self.unchain(call)?;
        }
        let mut given: Vec<_> = arguments_mut(call).into_iter().map(Value::take).collect();
        // Its filter, order and window.
        for child in children_mut(call) {
            self.visit(child)?;
        }
        for (index, argument) in given.iter_mut().enumerate() {
            let is_lambda = argument["class"] == "LAMBDA" && TAKING_LAMBDAS.contains(&function.as_str());
            self.visit(if is_lambda { &mut argument["expr"] } else { argument })?;
            use_of_argument(&function, index).map_or(Ok(()), |used| self.decode(argument, used))?;
        }
        arguments_mut(call).into_iter().zip(given).for_each(|(place, argument)| *place = argument);
        Ok(())
    }

    /// Makes `json_keys(payload)` of `payload.json_keys()`, in which the parser takes the column for a schema.
    fn unchain(&self, call: &mut Value) -> Result<()> {
        let schema = text(&call["schema"]).to_lowercase();
        if call["class"] != "FUNCTION" || ["", "main", "system"].contains(&schema.as_str()) {
            return Ok(());
        }
        let names = [&call["catalog"], &call["schema"]].map(text).into_iter().filter(|name| !name.is_empty());
        let column = names.map(identifier).collect::<Vec<_>>().join(".");
        let plain = format!("{}({column})", identifier(&function_name(call)));
        let mut plain = self.syntax.expression(&plain, &Value::Null)?;
        for key in ["arguments", "children"] {
            if let Some(first) = plain.get_mut(key).and_then(Value::as_array_mut) {
                first.extend(items_mut(call, key).map(Value::take));
            }
        }
        for key in ["arguments", "children", "catalog", "schema", "qualified_name"] {
            if let Some(value) = plain.get_mut(key) {
                call[key] = value.take();
            }
        }
        Ok(())
    }

    fn decode(&self, node: &mut Value, used: Use) -> Result<()> {
        if is_no_blob(node) {
            return Ok(());
        }
        let has_context = self.decoding.has_context && self.add_context(node)?;
        let decoded = |blob: &str| match has_context || is_no_payload(node) {
            true => blob.to_owned(),
            false => format!("mqttstash_decoded_alone({blob}, {})", self.decoding.key),
        };
        // The tree has no types. DuckDB drops the branches that the type rules out.
        let if_blob =
            format!("CASE WHEN typeof(hole) = 'BLOB' THEN mqtt_json({})", decoded("TRY_CAST(hole AS BLOB)"));
        let template = match used {
            Use::Payload => decoded("hole"),
            Use::Document if has_context => "mqtt_json(hole)".into(),
            Use::Member if has_context => "mqtt_json(hole)::JSON".into(),
            _ if nodes(node).count() > MOST_REPEATED_NODES => {
                bail!(QueryError, "the query nests JSON functions too deeply; give the inner ones a subquery")
            }
            Use::Document => format!(
                "{if_blob} WHEN contains(typeof(hole), 'BLOB') THEN mqttstash_not_json(typeof(hole)) \
                 WHEN typeof(hole) = 'VARCHAR' THEN hole::VARCHAR ELSE hole::JSON::VARCHAR END"
            ),
            Use::Member => format!("{if_blob}::JSON ELSE to_json(hole) END"),
        };
        *node = self.syntax.expression(&template, node)?;
        Ok(())
    }

    /// Decodes the column `payload` that `node` is or picks from. Says whether there is one.
    fn add_context(&self, node: &mut Value) -> Result<bool> {
        if PICKING.contains(&function_name(node).as_str()) {
            return arguments_mut(node).into_iter().next().map_or(Ok(false), |first| self.add_context(first));
        } else if !is_payload(node) {
            return Ok(false);
        }
        let names = items(&node["column_names"]);
        let table: String =
            names[..names.len() - 1].iter().map(|name| identifier(text(name)) + ".").collect();
        let context = CONTEXT.map(|column| format!("{table}{}", identifier(column))).join(", ");
        let template = format!("mqttstash_decoded(hole, {context}, {})", self.decoding.key);
        *node = self.syntax.expression(&template, node)?;
        Ok(true)
    }
}
