//! SQL as tokens, for the statements of which DuckDB gives no tree. What is cut out here is parsed and checked afterwards.

use std::ops::Range;

use sqlparser::dialect::DuckDbDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

pub struct Tokens {
    text: String,
    /// Each with the byte at which it starts.
    tokens: Vec<(Token, usize)>,
}

impl Tokens {
    /// Text that is no SQL has no tokens.
    pub fn new(text: &str) -> Self {
        let found = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location().unwrap_or_default();
        let mut places = text.char_indices().scan((1, 1), |next, (byte, character)| {
            let place = *next;
            *next = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
            Some((place, byte))
        });
        let tokens = found
            .into_iter()
            .filter(|found| !matches!(found.token, Token::Whitespace(_)))
            .filter_map(|found| {
                let start = (found.span.start.line, found.span.start.column);
                Some((found.token, places.find(|(place, _)| *place >= start)?.1))
            });
        Self { tokens: tokens.collect(), text: text.into() }
    }

    pub fn count(&self) -> usize {
        self.tokens.len()
    }

    pub fn is(&self, index: usize, token: Token) -> bool {
        self.tokens.get(index).is_some_and(|found| found.0 == token)
    }

    pub fn is_keyword(&self, index: usize, keywords: &[&str]) -> bool {
        matches!(self.tokens.get(index), Some((Token::Word(word), _))
            if word.quote_style.is_none() && keywords.iter().any(|keyword| word.value.eq_ignore_ascii_case(keyword)))
    }

    /// The byte at which a token starts, or the end of the text.
    pub fn start(&self, index: usize) -> usize {
        self.tokens.get(index).map_or(self.text.len(), |found| found.1)
    }

    pub fn text(&self, bytes: Range<usize>) -> &str {
        self.text.get(bytes).unwrap_or_default()
    }

    /// The tokens from `first` on that no further bracket encloses, and last the one that ends them, or the count.
    pub fn level(&self, first: usize) -> Vec<usize> {
        let (mut found, mut depth) = (Vec::new(), 0);
        for (index, (token, _)) in self.tokens.iter().enumerate().skip(first) {
            if depth == 0 {
                found.push(index);
            }
            match token {
                Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
                Token::RParen | Token::RBracket | Token::RBrace | Token::SemiColon if depth == 0 => {
                    return found;
                }
                Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
                _ => {}
            }
        }
        found.push(self.count());
        found
    }

    /// The bracket that closes the one at `index`.
    pub fn closing(&self, index: usize) -> usize {
        self.level(index + 1).pop().unwrap_or(index)
    }

    pub fn begins_query(&self, index: usize) -> bool {
        self.is_keyword(index, &["SELECT", "FROM", "WITH", "VALUES", "PIVOT", "UNPIVOT"])
            || self.is(index, Token::LParen)
    }

    /// Any `EXPLAIN` with its options, and the token at which its query begins. The first is spelled anew from
    /// plain words, because DuckDB's tree vouches only for the query.
    pub fn explain(&self) -> (String, usize) {
        let options = ["ANALYZE", "ANALYSE", "FORMAT", "JSON", "TEXT", "HTML", "GRAPHVIZ", "YAML", "MERMAID"];
        let is_option = |index| self.is_keyword(index, &options) || self.is(index, Token::Comma);
        let first = match () {
            _ if !self.is_keyword(0, &["EXPLAIN"]) => 0,
            _ if self.is_keyword(1, &options[..2]) => 2,
            _ if self.is(1, Token::LParen) && (2..self.closing(1)).all(is_option) => self.closing(1) + 1,
            _ => 1,
        };
        (self.tokens.iter().take(first).map(|(token, _)| format!("{token} ")).collect(), first)
    }

    /// The text after the first such keyword outside brackets.
    pub fn after_keyword(&self, keyword: &str) -> &str {
        let found = self.level(0).into_iter().find(|index| self.is_keyword(*index, &[keyword]));
        found.map_or("", |index| self.text(self.start(index + 1)..self.text.len()))
    }
}
