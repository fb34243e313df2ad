//! Puts every name into double quotes before the parser sees it.
//!
//! Fields are called `user`, `interval` or `watts.0`, which SQL would take for keywords or refuse.

use std::sync::LazyLock;

use model::error::{Result, bail, error};
use regex::{Captures, Regex};

const KEYWORDS: [&str; 12] =
    ["and", "or", "not", "in", "between", "like", "ilike", "escape", "is", "null", "true", "false"];
const LONGEST: usize = 1 << 20;
/// Each operator nests the parsed condition one level deeper.
const MOST_OPERATORS: usize = 1000;

const QUOTED: &str = r#""(?:[^"]|"")*""#;

static PATTERNS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
    let name = format!(r"(?:{QUOTED}|[^\W\d]\w*)(?:\.(?:{QUOTED}|\w+)|\[\w+\])*");
    let literal = r"'(?:[^']|'')*'|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?";
    let token = format!(r"(?<literal>(?:[,(]\s*-)?(?:{literal}))|(?<name>{name})|--|/\*|[^\s,()]");
    Some([Regex::new(&token).ok()?, Regex::new(QUOTED).ok()?])
});

/// Also numbers each `?`, and says how many there are.
pub fn quote_names(condition: &str) -> Result<(String, usize)> {
    if condition.len() > LONGEST {
        bail!(InvalidInput, "it is longer than 1 MiB");
    }
    let [token, quoted] = PATTERNS.as_ref().ok_or_else(|| error!(InternalError, "a pattern is wrong"))?;
    let (mut placeholders, mut operators, mut is_statement, mut has_comment) = (0, 0, false, false);
    let sql = token.replace_all(condition, |found: &Captures| {
        let text = &found[0];
        let is_name =
            found.name("name").is_some() && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
        let is_operand = is_name || text == "?" || found.name("literal").is_some();
        operators += usize::from(!is_operand);
        is_statement |= text == ";" || text.eq_ignore_ascii_case("select");
        has_comment |= text == "--" || text == "/*";
        match text {
            "?" => {
                placeholders += 1;
                format!("${placeholders} ")
            }
            _ if is_name => format!(
                "\"{}\"",
                quoted.replace_all(text, |part: &Captures| part[0][1..part[0].len() - 1].to_owned())
            ),
            _ => text.to_owned(),
        }
    });
    if is_statement {
        bail!(
            InvalidInput,
            "it takes a condition, and no statement or subquery; a field named select goes in double quotes"
        );
    } else if has_comment {
        bail!(InvalidInput, "it takes no comments");
    } else if operators > MOST_OPERATORS {
        bail!(InvalidInput, "it has more than 1,000 operators; use IN for a long list");
    }
    Ok((sql.into_owned(), placeholders))
}
