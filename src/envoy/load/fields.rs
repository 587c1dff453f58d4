//! Reads the fields of one map, and says which of them the original would pass over.

use bytes::Bytes;
use limiter_core::text::unknown_name;

use super::yaml::{Field, Item, Value};
use super::{Note, Notes};
use crate::envoy::shown::quoted;

/// A kind of map in the file.
pub(super) struct MapKind {
    noun: &'static str,
    /// The original accepts each of its names in any map, and ignores one that is out of place.
    names: &'static [&'static str],
    /// The names that only limiterd has.
    added: &'static [&'static str],
}

pub(super) const FILE: MapKind =
    MapKind { noun: "the top of the file", names: &["domain", "descriptors"], added: &[] };

pub(super) const DESCRIPTOR: MapKind = MapKind {
    noun: "a descriptor",
    names: &[
        "key",
        "value",
        "rate_limit",
        "descriptors",
        "shadow_mode",
        "quota_mode",
        "share_threshold",
        "metadata",
        "detailed_metric",
        "value_to_metric",
    ],
    added: &["rate_limits", "key_type", "ipv4_prefix", "ipv6_prefix"],
};

pub(super) const LIMIT: MapKind = MapKind {
    noun: "a rate_limit",
    names: &["unit", "requests_per_unit", "unlimited", "name", "replaces"],
    added: &["strategy", "config", "count_denied"],
};

pub(super) const REPLACED: MapKind =
    MapKind { noun: "an entry of replaces", names: &["name"], added: &[] };

const PLACES: [MapKind; 3] = [FILE, DESCRIPTOR, LIMIT];

/// The fields that belong in a map, in order. Where a name comes twice, the later one counts.
pub(super) struct Fields<'a> {
    pub(super) line: usize,
    fields: Vec<(&'static str, &'a Field)>,
    pub(super) notes: &'a Notes,
}

impl<'a> Fields<'a> {
    pub(super) fn read(map: &'a Item, place: &MapKind, notes: &'a Notes) -> Result<Self, Note> {
        let Value::Map(all) = &map.value else {
            return Err(
                map.is_not(place.noun, &format!("a map, such as `{}: ...`", place.names[0]))
            );
        };
        let mut read = Self { line: map.line, fields: Vec::new(), notes };
        for field in all.iter() {
            let Some(name) = place.admit(&field.name, notes)? else { continue };
            if let Some(earlier) = read.last(name).filter(|it| it.merged_at.is_none()) {
                let by = if field.merged_at.is_some() { "<< overrides" } else { "this overrides" };
                let line = field.merged_at.unwrap_or(field.name.line);
                notes.add(line, format!("{by} the {name} on line {}", earlier.name.line));
            }
            read.fields.push((name, field));
        }
        Ok(read)
    }

    /// Takes in the fields of an `earlier` map for the same thing. Returns the names that it adds.
    pub(super) fn inherit(&mut self, earlier: Self) -> Vec<&'static str> {
        let own = self.fields.len();
        for (name, field) in earlier.fields.into_iter().rev() {
            if self.last(name).is_none() {
                self.fields.push((name, field));
            }
        }
        self.fields[own..].iter().map(|(name, _)| *name).collect()
    }

    fn last(&self, name: &str) -> Option<&'a Field> {
        self.fields.iter().rfind(|(it, _)| *it == name).map(|(_, field)| *field)
    }

    /// The value of `name`. One that is left empty is as if it were not there.
    pub(super) fn get(&self, name: &str) -> Option<&'a Item> {
        let field = self.last(name)?;
        if field.value.is_null() && name != "descriptors" {
            self.notes.add(field.name.line, format!("{name} has no value, so it is ignored"));
        }
        Some(&field.value).filter(|value| !value.is_null())
    }

    /// All the values of `name` that count, the last first. The original reads a repeated map over the
    /// one before it, where other values just replace it.
    pub(super) fn layers(&self, name: &str) -> Vec<&'a Item> {
        self.get(name);
        let values = self.fields.iter().rev().filter(|(it, _)| *it == name).map(|it| &it.1.value);
        values.take_while(|value| !value.is_null()).collect()
    }

    /// The line of `name`, or else of the map.
    pub(super) fn line_of(&self, name: &str) -> usize {
        self.last(name).map_or(self.line, |field| field.name.line)
    }

    pub(super) fn warn(&self, name: &str, problem: impl ToString) {
        self.notes.add(self.line_of(name), problem);
    }

    pub(super) fn fault(&self, name: &str, problem: impl ToString) -> Note {
        Note::new(self.line_of(name), problem)
    }

    /// The text as it is written, even if it looks like a number. It is empty if it is not given.
    pub(super) fn text(&self, name: &str) -> Result<Bytes, Note> {
        let Some(item) = self.get(name) else { return Ok(Bytes::new()) };
        item.scalar().map(|it| it.text.clone()).ok_or_else(|| item.is_not(name, "text"))
    }

    pub(super) fn switch(&self, name: &str) -> Result<Option<bool>, Note> {
        let Some(item) = self.get(name) else { return Ok(None) };
        match &*item.scalar().map(|it| it.as_str().to_ascii_lowercase()).unwrap_or_default() {
            "true" | "yes" | "y" | "on" => Ok(Some(true)),
            "false" | "no" | "n" | "off" => Ok(Some(false)),
            _ => Err(item.is_not(name, "true or false")),
        }
    }

    pub(super) fn is_on(&self, name: &str) -> Result<bool, Note> {
        Ok(self.switch(name)? == Some(true))
    }

    pub(super) fn list(&self, name: &str) -> Result<&'a [Item], Note> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Item { value: Value::List(items), .. }) => Ok(items),
            Some(other) => Err(other.is_not(name, "a list, with `- ` before each entry")),
        }
    }
}

impl MapKind {
    /// The name, if it belongs here. It is `None` for one that the original would ignore here.
    fn admit(&self, item: &Item, notes: &Notes) -> Result<Option<&'static str>, Note> {
        let scalar = item.scalar().ok_or_else(|| item.is_not("a name", "text"))?;
        let (given, here) = (scalar.as_str(), self.names.iter().chain(self.added).copied());
        if let Some(name) = here.clone().find(|name| *name == given) {
            return Ok(Some(name));
        }
        let misplaced = |home: &MapKind| {
            let (name, home, here) = (quoted(&scalar.text), home.noun, self.noun);
            format!("{name} belongs in {home}, not in {here}")
        };
        if let Some(home) = PLACES.iter().find(|place| place.names.contains(&given)) {
            notes.add(item.line, format!("{}, so it is ignored", misplaced(home)));
            return Ok(None);
        }
        Err(item.fault(match PLACES.iter().find(|place| place.added.contains(&given)) {
            Some(home) => misplaced(home),
            None => unknown_name(given, &here.collect::<Vec<_>>()),
        }))
    }
}
