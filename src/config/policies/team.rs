//! What is different in one team's file: its names get a prefix, and it can reach nothing outside them.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::ensure;
use limiter_core::Error;
use limiter_core::pipeline::check_name;
use limiter_core::policy::{Counts, FileAccess, FilePolicy, IpRange, team_of};
use limiter_core::text::Quoted;
use smol_str::SmolStr;

use crate::config::outline::{Fault, fault};
use crate::config::team_of_file;

/// The full name of a policy or a check that the file of `team`, if it is a team's, has written at the byte `at`.
pub(super) fn full_name(team: Option<&str>, name: &str, at: usize) -> Result<SmolStr, Fault> {
    let full = match (team, team_of(name)) {
        (Some(team), None) => format!("{team}/{name}"),
        (Some(team), Some(other)) if other != team => {
            let rule = format!("a name that has a slash must start with {team}/");
            return Err(fault(at, format!("{name} is not of the team {team}; {rule}")));
        }
        _ => name.into(),
    };
    check_name("with its team's, a name", &full).map(Into::into).map_err(|it| fault(at, it))
}

/// A fault in a list is logged with its text, so a team must not be able to name just any file of the daemon's.
pub(super) fn check_list_name(name: &str) -> anyhow::Result<&str> {
    let path = Path::new(name);
    let is_inside =
        path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    let accepted = "inside the folder, and not a team's file";
    ensure!(
        is_inside && team_of_file(path).is_none(),
        "the list {} must be {accepted}",
        Quoted(name)
    );
    Ok(name)
}

/// Makes the `list` at the top of the file hold for its own `policies`, as that of `*` would: addresses for those that
/// are by address, other text for the rest, and after their own entries. Then they must fit a team's part of the caps.
pub(super) fn spread_list(
    list: FileAccess,
    policies: &mut BTreeMap<SmolStr, FilePolicy>,
) -> Result<(), Error> {
    let (addresses, texts): (Vec<_>, Vec<_>) =
        list.into_iter().partition(|(key, _)| IpRange::parse(key).is_some());
    let mut counts = Counts::default();
    for policy in policies.values_mut() {
        for (key, access) in
            if policy.policy.key_type.prefixes().is_some() { &addresses } else { &texts }
        {
            policy.access.entry(key.clone()).or_insert(*access);
        }
        counts = counts + policy.counts();
        counts.check_team(Counts::default())?;
    }
    Ok(())
}
