//! The names of all that a daemon can read in a record: its strategies, their config names, and the settings.
//!
//! Each daemon tells the others its own, so that none writes a change which another could not follow. That
//! happens in a rolling upgrade, and where only some daemons have a strategy of your own.

use std::collections::BTreeSet;

use itertools::Itertools;
use limiter_core::policy::{Catalog, Edit, Override, PolicySettings};
use limiter_core::rule::Values;
use limiter_core::{Error, Registry};

/// What divides the names. A vocabulary is sent as one line, so no name may hold this or a line end.
const SEPARATOR: &str = ";";

/// The vocabulary of a daemon with this `registry`. A later release must give each name in the same words.
pub(crate) fn of(registry: &Registry) -> String {
    let strategies = registry.list().flat_map(|it| strategy_names(it.name, it.names.all()));
    strategies.chain(PolicySettings::FIELDS.map(|(name, _)| setting_name(name))).join(SEPARATOR)
}

/// The names in this daemon's `own` vocabulary that one of the `others` lacks.
pub(super) fn lacked_by_any(own: &str, others: &[String]) -> BTreeSet<String> {
    let is_lacked = |name: &&str| others.iter().any(|other| !other.split(SEPARATOR).contains(name));
    own.split(SEPARATOR).filter(is_lacked).map(Into::into).collect()
}

/// Refuses an `edit` whose record would use a name that is `lacked`. It leads to the catalog `next`.
pub(super) fn check(edit: &Edit, next: &Catalog, lacked: &BTreeSet<String>) -> Result<(), Error> {
    let of_values = |strategy: &str, values: &Values| {
        strategy_names(
            strategy,
            values.numbers().map(|it| it.0).chain(values.options().map(|it| it.0)),
        )
    };
    let of_override = |Override(it): &Override| of_values(it.rule.name(), &it.rule.values());
    let used = match edit {
        Edit::Policy { to: Some(record), .. } => {
            let (rule, settings) = (&record.policy.rule, record.policy.to_settings());
            let settings = serde_json::to_value(settings).map_err(Error::cut_short)?;
            let given = PolicySettings::FIELDS.iter().filter(|(name, _)| !settings[name].is_null());
            [
                of_values(rule.name(), &rule.values()),
                given.map(|(name, _)| setting_name(name)).collect(),
            ]
            .concat()
        }
        Edit::Tier { policy, to: Some(values), .. } => {
            next.get(policy).map_or(Vec::new(), |it| of_values(it.settings().rule.name(), values))
        }
        Edit::Override { to, .. } => to.iter().flat_map(of_override).collect(),
        Edit::TimedOverrides { to, .. } => to.iter().flat_map(of_override).collect(),
        Edit::Adopt { name, .. } => {
            return next.get(name)?.to_edits().try_for_each(|edit| check(&edit, next, lacked));
        }
        Edit::Policy { to: None, .. }
        | Edit::Tier { to: None, .. }
        | Edit::Access { .. }
        | Edit::TimedAccess { .. }
        | Edit::Retire { .. }
        | Edit::FileEntry { .. }
        | Edit::Files(_)
        | Edit::Salts(_) => Vec::new(),
    };
    used.into_iter()
        .find(|name| lacked.contains(name))
        .map_or(Ok(()), |name| Err(Error::NotReadByFleet(name)))
}

fn strategy_names<'a>(strategy: &str, config: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names = [format!("the strategy {strategy}")]
        .into_iter()
        .chain(config.map(|it| format!("{it} of {strategy}")));
    names.map(|name| name.replace([';', '\n'], " ")).collect()
}

fn setting_name(setting: &str) -> String {
    format!("the setting {setting}")
}
