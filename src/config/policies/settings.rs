//! Reading a policy's settings, whatever they are: [`PolicySettings`] says which there are, and checks them.

use limiter_core::Policy;
use limiter_core::policy::PolicySettings;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue, Deserializer};

use crate::config::outline::{Fault, Item, fault};

/// `policy` with the settings that are among `items`. Each is applied by itself, so that a fault has its own line.
pub(super) fn apply(mut policy: Policy, items: &[Item]) -> Result<Policy, Fault> {
    for (name, accepted) in PolicySettings::FIELDS {
        let Some(item) = items.iter().find(|it| it.name() == name) else { continue };
        let wrong_type =
            format!("{name} must be {accepted}, not this {}", item.value()?.type_str());
        let table = DeTable::from_iter([entry(*item, whole_value(*item)?)]);
        let setting = PolicySettings::deserialize(Deserializer::from(Spanned::new(0..0, table)))
            .map_err(|error| {
                // A setting's own reader names it, and knows better what is wrong.
                fault(
                    item.at(),
                    if error.message().starts_with(name) { error.message() } else { &wrong_type },
                )
            })?;
        policy = setting.applied_to(&policy).map_err(|error| fault(item.at(), error))?;
    }
    Ok(policy)
}

/// Its value, with what it holds if that is a table. No setting is nested any deeper.
fn whole_value(item: Item) -> Result<DeValue, Fault> {
    let Some(children) = item.children() else { return item.value() };
    let entries = children.into_iter().map(|it| Ok(entry(it, it.value()?)));
    entries.collect::<Result<_, _>>().map(DeValue::Table)
}

fn entry<'a>(item: Item<'a>, value: DeValue<'a>) -> (Spanned<DeString<'a>>, Spanned<DeValue<'a>>) {
    (Spanned::new(0..0, item.name()), Spanned::new(0..0, value))
}
