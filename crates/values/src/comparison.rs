//! One message's fields beside those of the message before it.

use decode::{Fields, Value};
use foldhash::HashMap;

use crate::diff::is_same;
use crate::names::column_names;

/// The elements of an array up to this length are fields of their own.
const MOST_ELEMENTS: usize = 32;

/// Its name, its value as text in the later and in the earlier message, and whether those differ.
pub type ComparedField = (String, Option<String>, Option<String>, bool);

fn named<'v, 'a>(root: &'v Value<'a>) -> Vec<(String, &'v Value<'a>)> {
    let mut all = Vec::new();
    Fields::of(root).for_each(&mut String::new(), &mut |name, value| match value {
        Value::List(items) if (1..=MOST_ELEMENTS).contains(&items.len()) => {
            all.extend(items.iter().enumerate().map(|(place, item)| (format!("{name}.{place}"), item)));
        }
        _ => all.push((name.to_owned(), value)),
    });
    all
}

/// Those that only `earlier` has come last.
pub fn compare_fields(later: &Value, earlier: &Value) -> Vec<ComparedField> {
    let (later, earlier) = (named(later), named(earlier));
    let mut before = HashMap::from_iter(earlier.iter().map(|(name, value)| (name, *value)));
    let mut pairs =
        Vec::from_iter(later.iter().map(|(name, value)| (name, [Some(*value), before.remove(name)])));
    pairs.extend(earlier.iter().filter_map(|(name, _)| Some((name, [None, Some(before.remove(name)?)]))));
    let names = column_names(&[], &Vec::from_iter(pairs.iter().map(|(name, _)| name.as_str())));
    let compare = |(name, (_, sides)): (String, (_, [Option<&Value>; 2]))| {
        let is_changed = !sides[0].zip(sides[1]).is_some_and(|(one, other)| is_same(one, other));
        let texts = sides.map(|side| side.map(|value| value.text().into_owned()));
        // Only its quotes tell "1" from 1.
        let [now, then] =
            if is_changed && texts[0] == texts[1] { sides.map(|side| side.map(Value::json)) } else { texts };
        (name, now, then, is_changed)
    };
    names.into_iter().zip(pairs).map(compare).collect()
}
