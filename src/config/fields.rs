//! Reading the tables and plain values of an outline, with a fault that says what was expected.

use limiter_core::text::unknown_name;
use toml::de::DeValue;

use super::outline::{Fault, Item, fault};

/// The items called `names` in a table, which may hold nothing else.
pub(super) fn fields<'a, const N: usize>(
    what: &str,
    item: Item<'a>,
    names: [&str; N],
) -> Result<[Option<Item<'a>>; N], Fault> {
    fields_and_others(what, item, names, &[]).map(|(found, _)| found)
}

/// The same for a table that may hold `others` too, which come after.
pub(super) fn fields_and_others<'a, const N: usize>(
    what: &str,
    item: Item<'a>,
    names: [&str; N],
    others: &[&str],
) -> Result<([Option<Item<'a>>; N], Vec<Item<'a>>), Fault> {
    let (mut found, mut rest) = ([None; N], Vec::new());
    for field in table(what, Some(item))? {
        let name = field.name();
        match names.iter().position(|known| *known == name) {
            Some(place) => found[place] = Some(field),
            None if others.contains(&&*name) => rest.push(field),
            None => return Err(fault(field.at(), unknown_name(&name, &[&names, others].concat()))),
        }
    }
    Ok((found, rest))
}

/// What a table holds. One that is left out holds nothing.
pub(super) fn table<'a>(what: &str, item: Option<Item<'a>>) -> Result<Vec<Item<'a>>, Fault> {
    item.map_or(Ok(Vec::new()), |item| expect(what, "a table", item, |_| item.children()))
}

/// The value of `item`, if `read` accepts it.
pub(super) fn expect<'a, T>(
    what: impl std::fmt::Display,
    accepted: &str,
    item: Item<'a>,
    read: impl FnOnce(&DeValue<'a>) -> Option<T>,
) -> Result<T, Fault> {
    let value = item.value()?;
    read(&value).ok_or_else(|| {
        fault(item.at(), format!("{what} must be {accepted}, not this {}", value.type_str()))
    })
}

pub(super) fn string(value: &DeValue) -> Option<String> {
    value.as_str().map(Into::into)
}

pub(super) fn integer(value: &DeValue) -> Option<i128> {
    value.as_integer().and_then(|it| i128::from_str_radix(it.as_str(), it.radix()).ok())
}

pub(super) fn number(value: &DeValue) -> Option<f64> {
    value
        .as_float()
        .map_or_else(|| integer(value).map(|it| it as f64), |it| it.as_str().parse().ok())
}
