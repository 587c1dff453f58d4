//! JSON lines. Each is walked once with no tree built, and only into the objects that hold a wanted field.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::fields::meant;
use super::{Field, Found, Line, Parser, Places, Unreadable};

pub(super) struct Json {
    /// Each dotted name that a field may have, with that field's slot. Of one field's, the best is first.
    names: Vec<(String, usize)>,
    /// For each slot, the place in `names` of the one that has filled it on this line.
    filled_by: Vec<usize>,
    /// The dotted name of the value that the walk has reached.
    path: String,
}

struct Walk<'a> {
    json: &'a mut Json,
    found: &'a mut Found,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Json {
    pub(super) fn new(fields: &[Field], places: &Places) -> Self {
        let names = |(slot, field)| places.names(field).into_iter().map(move |name| (name, slot));
        let names = fields.iter().enumerate().flat_map(names).collect();
        Self { names, filled_by: vec![0; fields.len()], path: String::new() }
    }

    /// Whether the path is a wanted name, or leads to one.
    fn is_wanted(&self) -> bool {
        self.names
            .iter()
            .filter_map(|(name, _)| name.as_bytes().split_at_checked(self.path.len()))
            .any(|(start, rest)| {
                matches!(rest, [] | [b'.', ..]) && start.eq_ignore_ascii_case(self.path.as_bytes())
            })
    }
}

impl Parser for Json {
    fn parse(&mut self, line: Line, found: &mut Found) -> Result<usize, Unreadable> {
        self.filled_by.fill(usize::MAX);
        self.path.clear();
        // Docker Compose, syslog and Kubernetes put words of their own before the object.
        let start = memchr::memchr(b'{', line.text)
            .filter(|at| !line.text[..*at].ends_with(b"["))
            .unwrap_or(0);
        // nginx copies bytes that are not UTF-8 into its strings as they are.
        let text = String::from_utf8_lossy(&line.text[start..]);
        let mut reader = serde_json::Deserializer::from_str(&text);
        match reader.deserialize_map(&mut Walk { json: self, found }).and_then(|()| reader.end()) {
            Ok(()) => Ok(line.text.len()),
            Err(error) if error.is_eof() => Err(Unreadable::CutOff),
            Err(_) => Err(Unreadable::NotJson),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut object: M) -> Result<(), M::Error> {
        let outer = self.json.path.len();
        while let Some(Key(key)) = object.next_key()? {
            self.json.path.extend([if outer > 0 { "." } else { "" }, &key]);
            match self.json.is_wanted() {
                true => object.next_value_seed(&mut *self)?,
                false => _ = object.next_value::<IgnoredAny>()?,
            }
            self.json.path.truncate(outer);
        }
        Ok(())
    }

    /// Caddy has a list for each header. Its values are joined, as HTTP joins a header that is repeated.
    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<(), S::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let (Json { names, filled_by, path }, text) = (&mut *self.json, meant(text.as_bytes()));
        for (place, (name, slot)) in names.iter().enumerate() {
            if name.eq_ignore_ascii_case(path) && place <= filled_by[*slot] && !text.is_empty() {
                let value = self.found.slot(*slot);
                match std::mem::replace(&mut filled_by[*slot], place) == place {
                    true => value.extend(b", "),
                    false => value.clear(),
                }
                value.extend_from_slice(text);
            }
        }
        Ok(())
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<(), E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: serde::de::Error>(self, value: bool) -> Result<(), E> {
        self.visit_str(if value { "true" } else { "false" })
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
