//! Reading a policy's settings, whatever they are: [`PolicySettings`] says which there are, and checks them.

use limiter_core::Policy;
use limiter_core::policy::PolicySettings;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use crate::config::outline::{Fault, Item, fault};

/// `policy` with the settings that are among `items`. Each is applied by itself, so that a fault has its own line.
pub(super) fn apply(mut policy: Policy, items: &[Item]) -> Result<Policy, Fault> {
    for (name, accepted) in PolicySettings::FIELDS {
        let Some(item) = items.iter().find(|it| it.name() == name) else { continue };
        let (value, mut table) = (item.value()?, DeTable::new());
        let wrong_type = format!("{name} must be {accepted}, not this {}", value.type_str());
        table.insert(Spanned::new(0..0, name.into()), Spanned::new(0..0, value));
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
