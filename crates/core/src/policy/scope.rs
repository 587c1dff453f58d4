//! Teams, and the scopes that say which policies someone may touch.
//!
//! A team is only a naming rule: the policies of `ml` are those whose names start with `ml/`.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;
use smol_str::{SmolStr, format_smolstr};

use super::{Catalog, CatalogEntry, PolicyRecord};
use crate::error::Error;
use crate::pipeline::check_name;
use crate::text::Quoted;

/// A set of names. Each of its patterns is one name, or a prefix and `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(Arc<[SmolStr]>);

/// The team that a policy or a check belongs to, if any.
pub fn team_of(name: &str) -> Option<&str> {
    name.split_once('/').map(|(team, _)| team)
}

/// A team's name must do as the name of its file, and as the start of a policy's.
pub fn check_team(name: &str) -> Result<&str, Error> {
    let is_valid = check_name("team", name).is_ok() && !name.contains('/');
    if is_valid && !name.is_empty() && !name.starts_with('.') {
        return Ok(name);
    }
    let accepted = "letters, digits and _.:- with no dot in front";
    Err(Error::invalid("a team's name", format!("must be {accepted}, got {}", Quoted(name))))
}

impl Scope {
    pub fn new(patterns: impl IntoIterator<Item = SmolStr>) -> Self {
        Self(patterns.into_iter().sorted().dedup().collect())
    }

    pub fn everything() -> Self {
        Self::new(["*".into()])
    }

    pub fn of_teams<'a>(teams: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(teams.into_iter().map(|team| format_smolstr!("{team}/*")))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }

    pub fn is_everything(&self) -> bool {
        self.0.iter().any(|it| it == "*")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The part of it that belongs to `team`.
    pub fn within_team(&self, team: &str) -> Self {
        match self.contains(&format!("{team}/*")) {
            true => Self::of_teams([team]),
            false => Self::new(self.0.iter().filter(|it| team_of(it) == Some(team)).cloned()),
        }
    }

    /// Its patterns, each widened to the whole of its team if it has one.
    pub(super) fn widened_patterns(&self) -> impl Iterator<Item = SmolStr> {
        let widen = |it: &SmolStr| team_of(it).map_or(it.clone(), |it| format_smolstr!("{it}/*"));
        self.0.iter().map(widen).dedup()
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// The entries of `map` whose names match `pattern`.
pub(super) fn matching<'a, V>(
    map: &'a OrdMap<SmolStr, V>,
    pattern: &'a str,
) -> impl Iterator<Item = (&'a SmolStr, &'a V)> {
    let first = SmolStr::from(pattern.trim_end_matches('*'));
    map.range((Included(first), Unbounded)).take_while(move |(name, _)| matches(pattern, name))
}

impl Catalog {
    /// What someone who has only `scope` may see of it. No name from outside is left anywhere in that.
    pub fn within(&self, scope: &Scope) -> Self {
        if scope.is_everything() {
            return self.clone();
        }
        let shown = |entry: &Arc<CatalogEntry>| match &entry.record.renamed_from {
            Some(old) if !scope.contains(old) => {
                let record = PolicyRecord { renamed_from: None, ..entry.record.clone() };
                CatalogEntry::new(entry.name.clone(), record, Some(entry)).into()
            }
            _ => entry.clone(),
        };
        let own = scope.0.iter().flat_map(|pattern| matching(&self.policies, pattern));
        Self {
            policies: own.map(|(name, it)| (name.clone(), shown(it))).collect(),
            ..Self::default()
        }
    }
}
