//! Which columns a field's name may lead to. In doubt a column counts, as the decoder's own lookup then decides.

use std::sync::OnceLock;

use model::error::Result;

use crate::cell::Path;
use crate::file::FileReader;
use crate::header::Shape;

#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    /// The name is its keys with dots between them.
    Exact,
    /// It is the whole payload, which matters only where it says "unknown".
    Payload,
    /// It may be the field by another spelling, or a list or a null around it.
    Possible,
    /// The name is that of an object around it, whose members the index does not have in their order.
    Member,
}

fn steps(name: &str) -> impl Iterator<Item = &str> + Clone {
    name.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

fn relation(name: &str, path: &Path) -> Option<Relation> {
    if path.is_empty() {
        let may_name_it = matches!(steps(name).next(), Some("value" | "payload"));
        return Some(if name == "value" {
            Relation::Exact
        } else if may_name_it {
            Relation::Possible
        } else {
            Relation::Payload
        });
    }
    let of_spelling = |name: &str| {
        let mut left = steps(name).peekable();
        for (key, number) in path.iter().zip(1..) {
            if !steps(key).all(|step| left.next() == Some(step)) {
                return None;
            } else if left.peek().is_none() && number < path.len() {
                return Some(Relation::Member);
            }
        }
        Some(Relation::Possible)
    };
    match [Some(name), name.strip_prefix("payload.")].map(|name| name.and_then(of_spelling)) {
        [Some(Relation::Member), _] | [_, Some(Relation::Member)] => Some(Relation::Member),
        [Some(_), _] if path.join(".") == name => Some(Relation::Exact),
        [own, other] => own.or(other),
    }
}

/// One of a chunk's columns that one of the names may lead to.
#[derive(Clone, Copy, PartialEq)]
pub struct Use {
    /// Places among the names, and among the block's columns.
    pub name: usize,
    pub column: usize,
    pub relation: Relation,
    pub shape: Shape,
}

impl Use {
    /// Whether only the message itself can tell.
    pub fn needs_message(&self) -> bool {
        self.relation == Relation::Member
            || (self.shape == Shape::Omitted && self.relation != Relation::Payload)
    }
}

type Related = Vec<(usize, Relation)>;

/// Some names, and for each path of each file those that relate to it, worked out when first needed.
pub struct Names<'a> {
    pub names: Vec<&'a str>,
    by_file: Vec<OnceLock<Vec<OnceLock<Related>>>>,
}

impl<'a> Names<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>, files: usize) -> Self {
        Self { names: names.into_iter().collect(), by_file: (0..files).map(|_| OnceLock::new()).collect() }
    }

    /// For the file numbered `number`, a function of a path's place there.
    pub fn in_file<'n>(&'n self, number: usize, file: &'n FileReader) -> Result<impl Fn(u32) -> &'n Related> {
        let paths = &file.directory()?.footer.paths;
        let known = self.by_file[number].get_or_init(|| paths.iter().map(|_| OnceLock::new()).collect());
        Ok(move |path: u32| {
            let related =
                |(place, name): (usize, &&str)| Some((place, relation(name, &paths[path as usize])?));
            known[path as usize].get_or_init(|| self.names.iter().enumerate().filter_map(related).collect())
        })
    }
}
