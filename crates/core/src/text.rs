//! Showing users' text in messages.

use std::fmt;

const SHOWN_CHARS: usize = 80;

/// Shows text in quotes, escaped and cut short, so that it cannot forge a log line or fill a header.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(SHOWN_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// ` (did you mean "name"?)` if one of `known` is close to `given`, else nothing.
pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let given: String = given.chars().take(SHOWN_CHARS).flat_map(char::to_lowercase).collect();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!(" (did you mean {name:?}?)"))
}

/// Says that `given` is none of `known`, and which it may have meant.
pub fn unknown_name(given: &str, known: &[&str]) -> String {
    let hint = did_you_mean(given, known.iter().copied());
    format!("unknown name {}{hint}; the names here are {}", Quoted(given), known.join(", "))
}
