//! `levels`: names for the levels of a topic.

use model::error::{Result, bail, quoted};

/// Each level's place in the topic, and its name.
#[derive(Clone, Debug, Default)]
pub struct Levels(pub(crate) Vec<(usize, String)>);

impl Levels {
    pub fn parse(pattern: Option<&str>) -> Result<Self> {
        let pattern = pattern.unwrap_or_default();
        let named = pattern.split('/').enumerate().filter(|(_, name)| !["", "_", "+", "#"].contains(name));
        let levels: Vec<_> = named.map(|(index, name)| (index, name.to_owned())).collect();
        if levels.iter().map(|(_, name)| name).collect::<foldhash::HashSet<_>>().len() < levels.len() {
            bail!(InvalidInput, "levels {} uses a name twice; write _ for a level to skip", quoted(pattern));
        }
        Ok(Self(levels))
    }

    /// Also by `level.name`, which is its column's name where a stored column has its own.
    pub(crate) fn place_of(&self, name: &str) -> Option<usize> {
        let is_named = |level: &str| level == name || name.strip_prefix("level.") == Some(level);
        self.0.iter().find(|(_, level)| is_named(level)).map(|(place, _)| *place)
    }
}
