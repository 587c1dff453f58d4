//! What a bare word means to the original. Its YAML library follows version 1.1, where `no` is false
//! and `010` is 8.

use bytes::Bytes;

#[derive(Clone)]
pub(super) struct Scalar {
    pub(super) text: Bytes,
    /// Whether it can mean something other than its text. One in quotes cannot.
    pub(super) is_bare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    Null,
    Switch(bool),
    Whole(i128),
    Fraction(f64),
    Text,
}

impl Scalar {
    pub(super) fn is_null(&self) -> bool {
        self.is_bare && matches!(&*self.text, b"" | b"~" | b"null" | b"Null" | b"NULL")
    }

    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.text).unwrap_or_default()
    }

    pub(super) fn meaning(&self) -> Meaning {
        match self.as_str() {
            _ if self.is_null() => Meaning::Null,
            _ if !self.is_bare => Meaning::Text,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
                Meaning::Switch(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off"
            | "OFF" => Meaning::Switch(false),
            ".nan" | ".NaN" | ".NAN" => Meaning::Fraction(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => {
                Meaning::Fraction(f64::INFINITY)
            }
            "-.inf" | "-.Inf" | "-.INF" => Meaning::Fraction(f64::NEG_INFINITY),
            text => number(text),
        }
    }
}

/// The number that `text` spells, or else `Text`.
pub(super) fn number(text: &str) -> Meaning {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return Meaning::Text;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let whole = prefixes.into_iter().find_map(|(prefix, base)| {
        let digits = unsigned.strip_prefix(prefix).filter(|it| !it.is_empty())?;
        Some(u64::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with('+')))
    });
    match (whole.flatten().map(i128::from), text.parse::<f64>()) {
        (Some(size), _) => Meaning::Whole(if text.starts_with('-') { -size } else { size }),
        (None, Ok(fraction)) if fraction.is_finite() => Meaning::Fraction(fraction),
        _ => Meaning::Text,
    }
}
