//! From sqlparser's tree to ours.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use decode::Value;
use jiff::tz::TimeZone;
use model::clock;
use model::error::{Error, Result, bail, error, quoted};
use regex::RegexBuilder;
use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};
use sqlparser::dialect::AnsiDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::compare::{Comparison, Literals};
use super::operand::{Arithmetic, Function};
use super::quoting::quote_names;
use super::{Condition, Operand, Test};
use crate::Levels;

/// The parser recurses with large frames.
const STACK: usize = 256 << 20;

impl Condition {
    pub fn parse(text: &str, values: &[Value<'static>], levels: &Levels, zone: &TimeZone) -> Result<Self> {
        let parse = || {
            let (sql, placeholders) = quote_names(text)?;
            if placeholders != values.len() {
                bail!(
                    InvalidInput,
                    "it has {placeholders} placeholders, and {} values were given",
                    values.len()
                );
            }
            let mut translator = Translator { values, levels, zone, fields: Vec::new(), columns: Vec::new() };
            let test = translator.test(&expression(&sql)?)?;
            Ok(Self { test, zone: zone.clone(), fields: translator.fields, columns: translator.columns })
        };
        let outcome = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, parse);
            let thread = thread.map_err(|cause| error!(InternalError, "cannot start a thread: {cause}"))?;
            thread.join().unwrap_or_else(|_| Err(error!(InternalError, "the parser panicked")))
        });
        outcome.map_err(|error| error.context(format_args!("where {}", quoted(text))))
    }
}

fn expression(sql: &str) -> Result<Expr> {
    let refuse = |cause| match cause {
        ParserError::RecursionLimitExceeded => error!(InvalidInput, "it is nested too deeply"),
        // The position would be that in the text with its names quoted.
        ParserError::TokenizerError(text) | ParserError::ParserError(text) => {
            error!(
                InvalidInput,
                "{}",
                text.split(" at Line: ").next().unwrap_or_default().replace("EOF", "the end")
            )
        }
    };
    let mut parser = Parser::new(&AnsiDialect {}).try_with_sql(sql).map_err(refuse)?;
    let expression = parser.parse_expr().map_err(refuse)?;
    match parser.peek_token().token {
        Token::EOF => Ok(expression),
        rest => bail!(
            InvalidInput,
            "{} is out of place; a name with spaces or signs goes in double quotes",
            quoted(&rest.to_string())
        ),
    }
}

fn unsupported(expression: &Expr) -> Error {
    error!(
        InvalidInput,
        "{} is not supported; use comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, arithmetic, abs, lower and upper",
        quoted(&expression.to_string())
    )
}

fn negated(is_negated: bool, test: Test) -> Test {
    if is_negated { Test::Not(Box::new(test)) } else { test }
}

struct Translator<'a> {
    values: &'a [Value<'static>],
    levels: &'a Levels,
    zone: &'a TimeZone,
    fields: Vec<String>,
    columns: Vec<&'static str>,
}

impl Translator<'_> {
    fn test(&mut self, expression: &Expr) -> Result<Test> {
        Ok(match expression {
            Expr::Nested(inner) => self.test(inner)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated(true, self.test(expr)?),
            Expr::BinaryOp { left, op, right } => match op {
                BinaryOperator::And => Test::All(vec![self.test(left)?, self.test(right)?]),
                BinaryOperator::Or => Test::Any(vec![self.test(left)?, self.test(right)?]),
                BinaryOperator::Eq => self.compare(left, &[Equal], right)?,
                BinaryOperator::NotEq => self.compare(left, &[Less, Greater], right)?,
                BinaryOperator::Lt => self.compare(left, &[Less], right)?,
                BinaryOperator::LtEq => self.compare(left, &[Less, Equal], right)?,
                BinaryOperator::Gt => self.compare(left, &[Greater], right)?,
                BinaryOperator::GtEq => self.compare(left, &[Greater, Equal], right)?,
                _ => Test::is_true(self.operand(expression)?),
            },
            Expr::Between { expr, negated: not, low, high } => negated(
                *not,
                Test::All(vec![
                    self.compare(expr, &[Greater, Equal], low)?,
                    self.compare(expr, &[Less, Equal], high)?,
                ]),
            ),
            Expr::In { expr, target: ast::InTarget::List(list), negated: not, .. } => {
                negated(*not, self.is_in(expr, list)?)
            }
            Expr::Like { negated: not, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated: not, any: false, expr, pattern, escape_char } => {
                let escape =
                    escape_char.as_ref().map(ToString::to_string).and_then(|text| text.chars().nth(1));
                negated(*not, self.like(expr, pattern, escape, matches!(expression, Expr::ILike { .. }))?)
            }
            Expr::IsNull(inner) => Test::IsNull(self.operand(inner)?),
            Expr::IsNotNull(inner) => negated(true, Test::IsNull(self.operand(inner)?)),
            Expr::IsTrue(inner) | Expr::IsNotTrue(inner) => {
                negated(matches!(expression, Expr::IsNotTrue(_)), Test::Is(true, Box::new(self.test(inner)?)))
            }
            Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => negated(
                matches!(expression, Expr::IsNotFalse(_)),
                Test::Is(false, Box::new(self.test(inner)?)),
            ),
            _ => Test::is_true(self.operand(expression)?),
        })
    }

    /// Text beside the column `time` is read as `since` is.
    fn beside(&mut self, expression: &Expr, other: &Operand) -> Result<Operand> {
        Ok(match (self.operand(expression)?, other) {
            (Operand::Literal(Value::Text(text)), Operand::Stored("time")) => {
                Operand::Literal(Value::Time(clock::bound(&text, self.zone)?))
            }
            (operand, _) => operand,
        })
    }

    fn compare(&mut self, left: &Expr, accepted: &'static [Ordering], right: &Expr) -> Result<Test> {
        let first = self.operand(left)?;
        let right = self.beside(right, &first)?;
        let left = self.beside(left, &right)?;
        let has_text_literal =
            [&left, &right].iter().any(|side| matches!(side, Operand::Literal(Value::Text(_))));
        Ok(Test::Compare(left, Comparison { accepted, has_text_literal }, right))
    }

    fn is_in(&mut self, subject: &Expr, list: &[Expr]) -> Result<Test> {
        let (operand, mut literals, mut tests) = (self.operand(subject)?, Vec::new(), Vec::new());
        for item in list {
            match self.beside(item, &operand)? {
                Operand::Literal(value) => literals.push(value),
                _ => tests.push(self.compare(subject, Comparison::EQUAL, item)?),
            }
        }
        tests.extend((!literals.is_empty()).then(|| Test::In(operand, Literals::new(literals))));
        Ok(Test::Any(tests))
    }

    fn like(
        &mut self,
        subject: &Expr,
        pattern: &Expr,
        escape: Option<char>,
        ignores_case: bool,
    ) -> Result<Test> {
        let Operand::Literal(Value::Text(pattern)) = self.operand(pattern)? else {
            bail!(InvalidInput, "LIKE takes a pattern in single quotes")
        };
        let (mut regex, mut characters) = (String::from("(?s)^"), pattern.chars());
        while let Some(character) = characters.next() {
            match character {
                _ if Some(character) == escape => {
                    regex += &regex::escape(&characters.next().unwrap_or(character).to_string())
                }
                '%' => regex += ".*",
                '_' => regex += ".",
                _ => regex += &regex::escape(&character.to_string()),
            }
        }
        let regex = RegexBuilder::new(&(regex + "$")).case_insensitive(ignores_case).build();
        Ok(Test::Like(
            self.operand(subject)?,
            regex.map_err(|_| error!(InvalidInput, "a pattern of LIKE is too long"))?,
        ))
    }

    fn operand(&mut self, expression: &Expr) -> Result<Operand> {
        Ok(match expression {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.operand(inner)?
            }
            Expr::Identifier(name) => self.name(&name.value),
            Expr::Value(literal) => {
                Operand::Literal(self.literal(&literal.value).ok_or_else(|| unsupported(expression))?)
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match self.operand(expr)? {
                Operand::Literal(Value::Integer(number)) => Operand::Literal(Value::Integer(-number)),
                Operand::Literal(Value::Float(number)) => Operand::Literal(Value::Float(-number)),
                other => Operand::Arithmetic(
                    Box::new(Operand::Literal(Value::Integer(0))),
                    Arithmetic::Subtract,
                    Box::new(other),
                ),
            },
            Expr::BinaryOp { left, op, right } => {
                let operation = match op {
                    BinaryOperator::Plus => Arithmetic::Add,
                    BinaryOperator::Minus => Arithmetic::Subtract,
                    BinaryOperator::Multiply => Arithmetic::Multiply,
                    BinaryOperator::Divide => Arithmetic::Divide,
                    BinaryOperator::Modulo => Arithmetic::Remainder,
                    _ => return Err(unsupported(expression)),
                };
                Operand::Arithmetic(Box::new(self.operand(left)?), operation, Box::new(self.operand(right)?))
            }
            Expr::Function(call) => {
                let (function, argument) = function(call).ok_or_else(|| unsupported(expression))?;
                Operand::Call(function, Box::new(self.operand(argument)?))
            }
            _ => return Err(unsupported(expression)),
        })
    }

    fn name(&mut self, name: &str) -> Operand {
        let operand = Operand::named(name, self.levels);
        match &operand {
            Operand::Field(name) if !self.fields.contains(name) => self.fields.push(name.clone()),
            Operand::Stored(column) => self.columns.push(column),
            Operand::Level(_) => self.columns.push("topic"),
            _ => {}
        }
        operand
    }

    fn literal(&self, literal: &ast::Value) -> Option<Value<'static>> {
        Some(match literal {
            ast::Value::Number(digits, _) => {
                digits.parse().map(Value::Integer).or_else(|_| digits.parse().map(Value::float)).ok()?
            }
            ast::Value::SingleQuotedString(text) => Value::Text(text.clone().into()),
            ast::Value::Boolean(flag) => Value::Bool(*flag),
            ast::Value::Null => Value::Null,
            ast::Value::Placeholder(name) => {
                self.values.get(name.get(1..)?.parse::<usize>().ok()?.checked_sub(1)?)?.clone()
            }
            _ => return None,
        })
    }
}

fn function(call: &ast::Function) -> Option<(Function, &Expr)> {
    let FunctionArguments::List(arguments) = &call.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &arguments.args[..] else { return None };
    match call.name.to_string().trim_matches('"').to_lowercase().as_str() {
        "abs" => Some((Function::Abs, argument)),
        "lower" => Some((Function::Lower, argument)),
        "upper" => Some((Function::Upper, argument)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_condition_or_an_error_about_it() {
        let parts: Vec<_> = r#"a b.0 c[1] "d ""e" " ' 'f' ( ) ( ) , . [ ? $1 1 .5e3 - + * / % = <> < AND OR NOT IN IS NULL LIKE BETWEEN abs é \"#.split(' ').collect();
        let mut parsed = 0;
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(1..7))
                .flat_map(|_| [parts[random.usize(..parts.len())], [" ", ""][random.usize(..2)]])
                .collect();
            match Condition::parse(&text, &[], &Levels::default(), &TimeZone::UTC) {
                Ok(_) => parsed += 1,
                Err(error) => assert_eq!(error.kind, model::error::Kind::InvalidInput, "{text}"),
            }
        }
        assert!(parsed > 100);
    }
}
