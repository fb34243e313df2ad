//! Fields by name. `a.b` and `a[b]` both step into an object or an array, and a key that has the dot itself comes first.

use std::ptr;

use foldhash::{HashMap, HashSet};

use crate::is_unknown;
use crate::value::{Member, Value};

/// The name of a payload that is not an object.
const BARE: &str = "value";
/// Goes before the name of a field that a stored column has too.
const PREFIX: &str = "payload.";
/// Objects below this depth are one field each.
pub const DEEPEST_FIELD: usize = 16;

/// The keys of the outermost object that are worth decoding.
#[derive(Clone)]
pub enum Wanted {
    All,
    Few(Vec<String>),
    Many(HashSet<String>),
}

impl Wanted {
    pub(crate) const FEW: usize = 8;

    pub fn fields<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut keys = HashSet::default();
        for name in names {
            if name.contains('[')
                && name.find('[') <= name.strip_prefix(PREFIX).map_or(Some(0), |_| Some(PREFIX.len()))
            {
                return Self::All;
            }
            for name in [Some(name), name.strip_prefix(PREFIX)].into_iter().flatten() {
                keys.extend(steps(name).map(|end| name[..end].to_owned()).chain([name.to_owned()]));
            }
        }
        // A key that is not UTF-8 must be repaired before it can be compared.
        if keys.len() <= Self::FEW && !keys.iter().any(|key| key.contains('\u{fffd}')) {
            Self::Few(keys.into_iter().collect())
        } else {
            Self::Many(keys)
        }
    }

    #[inline]
    pub fn has(&self, key: &str) -> bool {
        match self {
            Self::All => true,
            Self::Few(keys) => {
                keys.iter().any(|wanted| wanted.as_bytes().first() == key.as_bytes().first() && wanted == key)
            }
            Self::Many(keys) => keys.contains(key),
        }
    }
}

/// Where a key may end within `name`, the longest first.
fn steps(name: &str) -> impl Iterator<Item = usize> {
    name.rmatch_indices(['.', '[']).map(|(at, _)| at)
}

fn member<'v, 'a>(members: &'v [Member<'a>], key: &str) -> Option<&'v Value<'a>> {
    members.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

fn find_in<'v, 'a>(members: &'v [Member<'a>], name: &str) -> Option<&'v Value<'a>> {
    let bracketed = || {
        let inner = name.strip_prefix('[')?;
        inner
            .match_indices(']')
            .find_map(|(end, _)| descend(member(members, &inner[..end])?, &inner[end + 1..]))
    };
    member(members, name)
        .or_else(bracketed)
        .or_else(|| steps(name).find_map(|end| descend(member(members, &name[..end])?, &name[end..])))
}

/// `rest` is empty, or begins with a step.
fn descend<'v, 'a>(value: &'v Value<'a>, rest: &str) -> Option<&'v Value<'a>> {
    match value {
        _ if rest.is_empty() => Some(value),
        Value::Map(members) => {
            find_in(members, rest.strip_prefix('.').or(Some(rest).filter(|rest| rest.starts_with('[')))?)
        }
        Value::List(items) => {
            let (index, rest) = match rest.strip_prefix('.') {
                Some(rest) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
                None => rest.strip_prefix('[')?.split_once(']')?,
            };
            descend(items.get(index.parse::<usize>().ok()?)?, rest)
        }
        _ => None,
    }
}

fn find_exactly<'v, 'a>(root: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    match root {
        Value::Map(members) => find_in(members, name),
        Value::Null => None,
        bare => descend(bare, name.strip_prefix(BARE)?),
    }
}

/// Also by the names that a field gets when its own is taken: `payload.name`, or failing that `[name]`.
pub(crate) fn find<'v, 'a>(root: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    find_exactly(root, name).or_else(|| match name.strip_prefix(PREFIX) {
        Some(rest) => find_exactly(root, rest),
        None => name.starts_with('[').then(|| find_exactly(root, name.trim_matches(['[', ']'])))?,
    })
}

/// As `find`, and also in each object of each array, where `each=` would find it.
pub(crate) fn find_everywhere(root: &Value, name: &str, found: &mut impl FnMut(&Value)) {
    fn in_arrays(value: &Value, name: &str, found: &mut impl FnMut(&Value)) {
        match value {
            Value::Map(members) => members.iter().for_each(|(_, inner)| in_arrays(inner, name, found)),
            Value::List(items) => {
                let objects = items.iter().filter(|item| matches!(item, Value::Map(_)));
                objects.for_each(|object| find_everywhere(object, name, found));
            }
            _ => {}
        }
    }
    find(root, name).into_iter().for_each(&mut *found);
    in_arrays(root, name, found);
}

/// Lets a value that was found be changed afterwards, with no second lookup by name.
pub(crate) fn address(value: &Value) -> usize {
    ptr::from_ref(value).addr()
}

/// `targets` are in the order of their addresses.
pub(crate) fn change_at<'a, T>(
    value: &mut Value<'a>,
    targets: &[(usize, T)],
    change: &mut impl FnMut(&mut Value<'a>, &T),
) {
    match (targets.binary_search_by_key(&address(value), |(address, _)| *address), value) {
        (Ok(place), value) => change(value, &targets[place].1),
        (_, Value::Map(members)) => {
            members.iter_mut().for_each(|(_, inner)| change_at(inner, targets, change))
        }
        (_, Value::List(items)) => items.iter_mut().for_each(|inner| change_at(inner, targets, change)),
        _ => {}
    }
}

/// The fields of a message, or with `each=` of one element of its array together with the message's others.
#[derive(Clone, Copy)]
pub struct Fields<'v, 'a> {
    root: &'v Value<'a>,
    /// The array, and the element.
    element: Option<(&'v Value<'a>, &'v Value<'a>)>,
}

impl<'v, 'a> Fields<'v, 'a> {
    pub fn of(root: &'v Value<'a>) -> Self {
        Self { root, element: None }
    }

    /// One for each element of the array `each`, or without that one for the message.
    #[inline]
    pub fn rows(root: &'v Value<'a>, each: Option<&str>) -> impl Iterator<Item = Self> + use<'v, 'a> {
        let array = each.and_then(|name| find(root, name));
        let elements = if let Some(Value::List(items)) = array { &items[..] } else { &[] };
        let whole = each.is_none().then_some(Self::of(root));
        whole
            .into_iter()
            .chain(elements.iter().map(move |element| Self { root, element: array.zip(Some(element)) }))
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&'v Value<'a>> {
        // Mostly it is the only field that was decoded.
        if let (None, Value::Map(members)) = (self.element, self.root)
            && let Some((_, value)) = members.first().filter(|(key, _)| key == name)
        {
            return Some(value);
        }
        self.element.and_then(|(_, element)| find(element, name)).or_else(|| find(self.root, name))
    }

    /// As `get`. Where the whole payload or an object around the field says "unknown", that is the field's value too.
    #[inline]
    pub fn reading(&self, name: &str) -> Option<&'v Value<'a>> {
        self.get(name).or_else(|| {
            let outer = steps(name).filter_map(|end| self.get(&name[..end]));
            outer.chain([self.root]).find(|value| is_unknown(value))
        })
    }

    /// Calls `visit` for each field, with a name that `get` finds it by. `name` is room to work in.
    pub fn for_each(&self, name: &mut String, visit: &mut impl FnMut(&str, &'v Value<'a>)) {
        let Some((array, element)) = self.element else { return leaves(self.root, name, visit) };
        leaves(self.root, name, &mut |name, value| {
            if !ptr::eq(value, array) && find_exactly(element, name).is_none() {
                visit(name, value);
            }
        });
        leaves(element, name, visit);
    }
}

fn leaves<'v, 'a>(root: &'v Value<'a>, name: &mut String, visit: &mut impl FnMut(&str, &'v Value<'a>)) {
    name.clear();
    let members = match root {
        Value::Map(members) => members,
        Value::Null => return,
        bare => return visit(BARE, bare),
    };
    if !members.iter().any(|(_, value)| matches!(value, Value::Map(_))) {
        return members.iter().for_each(|(key, value)| visit(key, value));
    }
    // Two fields can come to one name only through a key with a dot in it.
    let mut uses = HashMap::<String, usize>::default();
    if has_dotted_key(members) {
        walk(members, name, &mut Vec::new(), &mut |name, _, _, _| {
            *uses.entry(name.to_owned()).or_default() += 1
        });
    }
    walk(members, name, &mut Vec::new(), &mut |name, keys, value, is_leaf| {
        let is_shadowed = || {
            uses.get(name) > Some(&1) && !find_in(members, name).is_some_and(|found| ptr::eq(found, value))
        };
        if is_leaf && is_shadowed() {
            // An empty key must be written, or the next would be taken for the first.
            let first = if keys[0].is_empty() { "[]" } else { keys[0] };
            visit(&format!("{first}[{}]", keys[1..].join("][")), value);
        } else if is_leaf {
            visit(name, value);
        }
    });
}

fn has_dotted_key(members: &[Member]) -> bool {
    members
        .iter()
        .any(|(key, value)| key.contains('.') || matches!(value, Value::Map(inner) if has_dotted_key(inner)))
}

/// Visits every member, with its name, the keys that lead to it, and whether it is a field itself.
fn walk<'v, 'a>(
    members: &'v [Member<'a>],
    name: &mut String,
    keys: &mut Vec<&'v str>,
    visit: &mut impl FnMut(&str, &[&str], &'v Value<'a>, bool),
) {
    let parent = name.len();
    for (key, value) in members {
        name.push_str(key);
        keys.push(key);
        match value {
            Value::Map(inner) if keys.len() <= DEEPEST_FIELD => {
                visit(name, keys, value, false);
                name.push('.');
                walk(inner, name, keys, visit);
            }
            _ => visit(name, keys, value, true),
        }
        keys.pop();
        name.truncate(parent);
    }
}
