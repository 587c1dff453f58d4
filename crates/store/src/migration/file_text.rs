//! Up to 75fb56b, each entry of the config file that was last applied was remembered as text, such as
//! `fixed-window limit=100 windowSec=60 shadow id_ttl=3600s`.
//!
//! It has to get the digest that the same file gives today. Else the next load would take every entry for
//! changed, and undo what admin calls had done to them.

use limiter_core::Registry;
use limiter_core::policy::{Digest, EntryKind, PolicySettings};
use limiter_core::rule::Values;

/// A tier's `text` names no strategy, so that of its policy is given.
pub(super) fn digest(
    text: &str,
    kind: EntryKind,
    policy_strategy: &str,
    registry: &Registry,
) -> Digest {
    let (name, mut rest) = text.split_once(' ').unwrap_or((text, ""));
    let strategy = if kind == EntryKind::Tier { policy_strategy } else { name };
    let (mut values, mut settings) = (Values::default(), PolicySettings::default());
    while !rest.is_empty() {
        let (field, value);
        (field, value, rest) = next_field(rest);
        match (field, value.parse::<f64>()) {
            _ if registry.has_option(strategy, field) => {
                values.options.push((field.into(), value.into()))
            }
            ("shadow", Err(_)) => settings.shadow = Some(true),
            ("on_store_error", _) => settings.on_store_error = Some(value),
            ("max_keys", _) => settings.max_keys = value.parse().ok(),
            ("id_ttl", _) => settings.id_ttl = value.trim_end_matches('s').parse().ok(),
            ("key_type", _) => settings.key_type = Some(value),
            ("ipv4_prefix", _) => settings.ipv4_prefix = value.parse().ok(),
            ("ipv6_prefix", _) => settings.ipv6_prefix = value.parse().ok(),
            (_, Ok(number)) => values.numbers.push((field.into(), number)),
            (_, Err(_)) => values.options.push((field.into(), value.into())),
        }
    }
    Digest::of_entry(name, &values, &settings)
}

/// The first field's name and value, and the rest of `text`. A value with spaces or quotes is in quotes.
fn next_field(text: &str) -> (&str, String, &str) {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    if value.starts_with('"') {
        // Rust escaped it, which for all but control characters is as JSON does.
        let quoted = &text[name.len() + 1..];
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter();
        if let Some(Ok(value)) = strings.next() {
            return (name, value, quoted[strings.byte_offset()..].trim_start());
        }
    }
    (name, value.into(), rest)
}
