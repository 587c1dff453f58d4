//! Reading the config that `DiffConfig` or `ApplyConfig` has been sent, and holding it to its sender's scope.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use itertools::Itertools;
use limiter_core::policy::{Catalog, EVERY_POLICY, Scope, check_team, team_of};
use limiter_core::text::Quoted;
use limiter_core::{Error, Registry};
use smol_str::SmolStr;
use tonic::Streaming;

use super::proto;
use crate::auth::Caller;
use crate::check::{ChecksByName, Proxy};
use crate::config::{self, ConfigFile, MAX_FILE_BYTES};

/// More is of no use in an error, and would not fit in its header.
const MAX_NAME_BYTES: usize = 512;
const MAX_TEXTS: usize = 20_000;

#[derive(Default)]
pub(super) struct SentConfig {
    /// What to call it in an error.
    name: String,
    is_folder: bool,
    /// By team. A file that was sent as no team's is under the empty name.
    files: BTreeMap<String, String>,
    lists: BTreeMap<String, String>,
}

impl SentConfig {
    pub(super) async fn receive(
        mut pieces: Streaming<proto::DiffConfigRequest>,
    ) -> Result<Self, Error> {
        let (mut sent, mut bytes) = (None, 0);
        while let Some(piece) =
            pieces.message().await.map_err(|it| Error::cut_short(it.message()))?
        {
            let proto::DiffConfigRequest { text, name, list, team, folder } = piece;
            bytes += text.len() + list.len() + team.len();
            Error::at_most("a config file's bytes", MAX_FILE_BYTES as usize, bytes)?;
            let Self { files, lists, .. } = sent.get_or_insert_with(|| Self {
                name: if name.len() <= MAX_NAME_BYTES { name } else { Quoted(&name).to_string() },
                is_folder: folder,
                ..Self::default()
            });
            *if list.is_empty() { files.entry(team) } else { lists.entry(list) }.or_default() +=
                &text;
            Error::at_most("config files and their lists", MAX_TEXTS, files.len() + lists.len())?;
        }
        Ok(sent.unwrap_or_default())
    }

    /// What it says, and the scope that it speaks for. `catalog` and `checks` are those in force.
    pub(super) fn read(
        &self,
        caller: &Caller,
        (catalog, checks): (&Catalog, &ChecksByName),
        registry: &Registry,
    ) -> Result<(ConfigFile, Scope), Error> {
        let parse = |name: &str, team: Option<&str>, text: &str| {
            let mut find_list = |list: &str| {
                let missing = || format!("the list {} was not sent", Quoted(list));
                config::parse_list(list, self.lists.get(list).with_context(missing)?)
            };
            let file =
                config::parse_config(name, without_mark(text), team, registry, &mut find_list);
            file.map_err(|fault| Error::invalid("cannot load", fault))
        };
        let (file, scope) = match self.files.iter().at_most_one() {
            _ if self.is_folder && !self.files.is_empty() => {
                let teams = self.files.iter().map(|(team, text)| {
                    scope_of(Some(team), caller)?;
                    let name = Path::new(&self.name).join(format!("{team}.toml"));
                    Ok((SmolStr::from(team), parse(&name.to_string_lossy(), Some(team), text)?))
                });
                (
                    ConfigFile::of_teams(teams.collect::<Result<_, Error>>()?),
                    caller.policies().clone(),
                )
            }
            Ok(file) => {
                let (team, text) = file.map_or(("", ""), |(team, text)| (team, text));
                let team = match team {
                    "" => self.implied_team(without_mark(text), caller.policies(), catalog),
                    given => Some(given.into()),
                };
                let scope = scope_of(team.as_deref(), caller)?;
                (parse(&self.name, team.as_deref(), text)?, scope)
            }
            Err(_) => {
                return Err(Error::invalid("folder", "must be set to send several teams' files"));
            }
        };
        check_names(&file, checks, caller)?;
        Ok((file, scope))
    }

    /// The team of a file that was sent as no team's. Taken for the whole config, a team's file would retire the
    /// policies of all the others.
    fn implied_team(&self, text: &str, scope: &Scope, catalog: &Catalog) -> Option<String> {
        if scope.is_everything() && !catalog.has_team_files() {
            return None;
        }
        let is_own = |team: &&str| check_team(team).is_ok() && !scope.within_team(team).is_empty();
        let by_name = config::team_of_file(Path::new(&self.name));
        let by_name = by_name.as_deref().filter(is_own);
        if let Some(team) = by_name.filter(|it| catalog.has_file_of(it)) {
            return Some(team.into());
        }
        let names = config::policy_names(text);
        let can_be_short = |name: &str| catalog.has_team_files() || !scope.contains(name);
        let teams = names.iter().map(|it| team_of(it).or(by_name.filter(|_| can_be_short(it))));
        teams.dedup().exactly_one().ok()?.filter(is_own).map(Into::into)
    }
}

/// The scope of a call that is about one `team`, or about all that its `caller` has.
pub(super) fn scope_of(team: Option<&str>, caller: &Caller) -> Result<Scope, Error> {
    let Some(team) = team else { return Ok(caller.policies().clone()) };
    let scope = caller.policies().within_team(check_team(team)?);
    if scope.is_empty() { Err(caller.refuse(&format!("the team {team}"))) } else { Ok(scope) }
}

fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// A check can name only the policies of its own file, so those need no second look.
fn check_names(file: &ConfigFile, in_force: &ChecksByName, caller: &Caller) -> Result<(), Error> {
    for (name, policy) in file.policies.policies() {
        [name]
            .into_iter()
            .chain(&policy.renamed_from)
            .try_for_each(|it| caller.check_policy(it))?;
    }
    if file.policies.access(EVERY_POLICY).is_some_and(|it| !it.is_empty()) {
        caller.check_policy(EVERY_POLICY)?;
    }
    let scope = caller.policies();
    for (name, check) in &file.checks {
        // A check for Envoy also answers for every name below its own.
        let has_names_below =
            check.proxy != Some(Proxy::Envoy) || scope.contains(&format!("{name}/*"));
        if !(scope.contains(name)
            && has_names_below
            && in_force.get(name).is_none_or(|it| it.is_within(scope)))
        {
            return Err(caller.refuse(&format!("the check {}", Quoted(name))));
        }
    }
    Ok(())
}
