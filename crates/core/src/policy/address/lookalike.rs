//! Text that was meant as an address or a range, but is not one. As a text key it would match nobody.

use super::is_decimal;

/// Whether `key` could have been meant as an address or a range, however badly it is written.
pub(in crate::policy) fn resembles_address(key: &str) -> bool {
    let key = key.replace(['[', ']'], "");
    let first = words(&key).next().and_then(|it| it.split('-').next());
    first.is_some_and(is_address_like) || words(&key).any(is_range_like)
}

/// Whether `key` is surely not what a policy of text keys is asked about: a range, or an address that has come with
/// the rest of its line. `192.0.2.1 GET` and `1.2.3.400` may well be keys.
pub(in crate::policy) fn is_never_text(key: &str) -> bool {
    let Some(first) = words(key).next() else { return false };
    let rest = key.split_once(first).map_or("", |(_, rest)| rest.trim_start_matches(is_debris));
    let has_only_debris = first != key && (rest.is_empty() || rest.starts_with(['#', ';']));
    is_range_like(first) || has_only_debris && is_address_like(first)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it| is_debris(it) || "#;".contains(it)).filter(|word| !word.is_empty())
}

/// What copying from a file, a page or a spreadsheet leaves around a value.
fn is_debris(letter: char) -> bool {
    letter.is_whitespace()
        || letter.is_control()
        || matches!(letter, '"' | '\'' | ',' | '\u{200b}'..='\u{201f}' | '\u{2060}' | '\u{feff}')
}

/// `10.0.0.1/login` is not.
fn is_range_like(word: &str) -> bool {
    let Some((address, len)) = word.split_once('/') else { return false };
    let is_address = is_dotted(address, 4) || address.matches(':').count() >= 2 && is_hex(address);
    is_address && (is_decimal(len.strip_prefix('-').unwrap_or(len)) || is_dotted(len, 4))
}

fn is_address_like(word: &str) -> bool {
    let (address, len) = word.split_once('/').map_or((word, None), |(it, len)| (it, Some(len)));
    // Six groups are a MAC address, and three a time of day.
    let is_v6 = is_hex(address) && (address.contains("::") || address.matches(':').count() >= 6);
    let is_cut_short = is_dotted(address, 3) && len.is_some()
        || address.ends_with(".*") && (2..4).any(|parts| is_dotted(address, parts));
    let without_port =
        address.split_once(':').filter(|(_, port)| is_decimal(port)).map_or(address, |it| it.0);
    (is_v6 || is_cut_short || is_dotted(without_port.trim_end_matches('.'), 4))
        && len.is_none_or(|it| it.is_empty() || is_decimal(it))
}

/// Numbers with dots between them. A wildcard may stand for any but the first.
fn is_dotted(text: &str, parts: usize) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
        && text.split('.').count() == parts
        && text.split('.').all(|part| is_decimal(part) || matches!(part, "*" | "x" | "X"))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.*".contains(&byte))
}
