//! Units that differ only by an SI prefix.

/// Only these take a prefix, or `min` would be a thousandth of an inch.
const BASES: [&str; 23] = [
    "W", "Wh", "VA", "VAh", "var", "varh", "VAr", "VArh", "V", "A", "Ah", "Pa", "bar", "Hz", "J", "N", "Nm",
    "g", "l", "L", "m", "s", "Ω",
];
const PREFIXES: [(&str, i32); 12] = [
    ("", 0),
    ("n", -9),
    ("µ", -6),
    ("μ", -6),
    ("u", -6),
    ("m", -3),
    ("c", -2),
    ("h", 2),
    ("k", 3),
    ("K", 3),
    ("M", 6),
    ("G", 9),
];

/// Its power of ten, and the rest.
fn without_prefix(unit: &str) -> Option<(i32, &str)> {
    PREFIXES.into_iter().find_map(|(prefix, power)| {
        let rest = unit.strip_prefix(prefix)?;
        BASES.contains(&rest.split('/').next()?).then_some((power, rest))
    })
}

pub fn convert(number: f64, from: &str, to: &str) -> Option<f64> {
    if from == to {
        return Some(number);
    }
    let ((from_power, from), (to_power, to)) = (without_prefix(from)?, without_prefix(to)?);
    // By way of its text, as 1.1 × 1000 is not 1100.
    format!("{number}e{}", from_power - to_power).parse().ok().filter(|_| from == to)
}
