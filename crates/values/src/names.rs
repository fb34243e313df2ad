//! The names of fields: as columns, and when they are mistyped.

use std::collections::BTreeSet;

use columns::SCHEMA;
use decode::{Fields, Wanted};
use foldhash::HashSet;
use model::error::{Error, error, quoted};

use crate::Page;

const MOST_KNOWN: usize = 10_000;

pub fn stored_column(name: &str) -> Option<&'static str> {
    SCHEMA.fields().iter().map(|field| field.name().as_str()).find(|stored| *stored == name)
}

/// Distinct names for these levels and fields, beside the stored columns. SQL ignores case, so they do too.
pub fn column_names(levels: &[&str], fields: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = SCHEMA.fields().iter().map(|field| field.name().clone()).collect();
    let wanted =
        || levels.iter().map(|name| ("level", name)).chain(fields.iter().map(|name| ("payload", name)));
    let wanted: Vec<_> = wanted().map(|(prefix, name)| (prefix, name.replace('\0', "\u{fffd}"))).collect();
    // Those that can keep their own name go first, or a prefixed name could take it.
    let is_free: Vec<_> = wanted.iter().map(|(_, name)| taken.insert(name.to_lowercase())).collect();
    let mut rename = |prefix: &str, name: String| {
        let others = [format!("{prefix}.{name}"), format!("[{name}]")].into_iter();
        let mut others = others.chain((2..).map(|number| format!("{prefix}.{name}.{number}")));
        others.find(|other| taken.insert(other.to_lowercase())).unwrap_or_default()
    };
    let named = wanted.into_iter().zip(is_free);
    named.map(|((prefix, name), is_free)| if is_free { name } else { rename(prefix, name) }).collect()
}

/// Finds out whether the fields that a user names exist.
#[derive(Clone, Default)]
pub struct FieldNames {
    pub missing: Vec<String>,
    known: BTreeSet<String>,
    each: Option<String>,
    has_undecodable: bool,
}

impl FieldNames {
    pub fn new(names: Vec<String>, each: Option<String>) -> Self {
        Self { missing: names, each, ..Self::default() }
    }

    /// Those of the missing names that `page` has.
    pub fn found_in(&self, page: &Page) -> HashSet<String> {
        let names = self.missing.iter().map(String::as_str);
        let (wanted, mut found) =
            (Wanted::fields(names.clone().chain(self.each.as_deref())), HashSet::default());
        page.for_each_row(|row| {
            let Some(root) = (found.len() < self.missing.len()).then(|| row.decode(&wanted).ok()).flatten()
            else {
                return;
            };
            for fields in Fields::rows(&root, self.each.as_deref()).chain([Fields::of(&root)]) {
                found.extend(names.clone().filter(|name| fields.get(name).is_some()).map(str::to_owned));
            }
        });
        found
    }

    /// Says whether any are still missing.
    pub fn strike_out(&mut self, found: &HashSet<String>) -> bool {
        self.missing.retain(|name| !found.contains(name));
        !self.missing.is_empty()
    }

    /// Notes the names that `page` has, to suggest them.
    pub fn learn(&mut self, page: &Page) {
        let mut name = String::new();
        page.for_each_row(|row| {
            let Ok(root) = row.decode(&Wanted::All) else { return self.has_undecodable = true };
            for fields in Fields::rows(&root, self.each.as_deref()).chain([Fields::of(&root)]) {
                fields.for_each(&mut name, &mut |name, _| {
                    if self.known.len() < MOST_KNOWN && !self.known.contains(name) {
                        self.known.insert(name.to_owned());
                    }
                });
            }
        });
    }

    /// Until the topics have sent something, no name is a mistake.
    pub fn has_messages(&self) -> bool {
        !self.known.is_empty() || self.has_undecodable
    }

    fn nearest(&self, name: &str) -> Vec<&str> {
        let start = |text: &str| text.chars().take(100).collect::<String>().to_lowercase();
        let wanted = start(name);
        let distance = |known: &str| {
            let whole = start(known);
            let last_part = whole.rsplit(['.', '/']).next().unwrap_or_default();
            strsim::osa_distance(&wanted, &whole).min(strsim::osa_distance(&wanted, last_part))
        };
        let allowed = (wanted.chars().count() / 4).min(3);
        let stored =
            SCHEMA.fields().iter().map(|field| field.name().as_str()).filter(|stored| *stored == wanted);
        let all = self.known.iter().map(String::as_str).chain(stored).filter(|known| *known != name);
        let mut near: Vec<_> =
            all.map(|known| (distance(known), known)).filter(|(distance, _)| *distance <= allowed).collect();
        near.sort();
        near.into_iter().take(5).map(|(_, known)| known).collect()
    }

    /// For the first name that is missing.
    pub fn error(&self) -> Option<Error> {
        let name = self.missing.first().filter(|_| self.has_messages())?;
        let listed = |names: Vec<&str>, joint| names.into_iter().map(quoted).collect::<Vec<_>>().join(joint);
        let mut known: Vec<_> = self.known.iter().map(String::as_str).collect();
        if name != "value" {
            let wanted = name.to_lowercase();
            known.sort_by_cached_key(|known| {
                (-1e6 * strsim::jaro_winkler(&wanted, &known.to_lowercase())) as i64
            });
        }
        let more = if known.len() > 10 { " and more" } else { "" };
        known.truncate(10);
        let advice = match self.nearest(name) {
            _ if known.is_empty() => "the payloads do not decode, and fields() says what to try".into(),
            _ if name == "value" => {
                format!("name a JSON field or a metric: there are {}{more}", listed(known, ", "))
            }
            near if near.is_empty() => format!("there are {}{more}", listed(known, ", ")),
            near => format!("did you mean {}?", listed(near, " or ")),
        };
        let what = if name == "value" {
            "is a bare value".into()
        } else {
            format!("has the field {}", quoted(name))
        };
        Some(error!(NotFound, "no selected message {what}; {advice}"))
    }
}
