//! A config on disk: one file, or a folder that has a file for each team.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use itertools::Itertools;
use limiter_core::Registry;
use limiter_core::policy::PolicyFile;
use limiter_store::plumbing::files;
use smol_str::SmolStr;

use super::address_list::{list_path, read_list};
use super::{ConfigFile, MAX_FILE_BYTES, parse_config};

impl ConfigFile {
    pub(crate) fn of_teams(teams: BTreeMap<SmolStr, Self>) -> Self {
        let policies =
            PolicyFile::of_teams(teams.iter().map(|(team, it)| (team, Some(&it.policies))));
        Self { policies, checks: teams.into_values().flat_map(|it| it.checks).collect() }
    }
}

/// Reads a folder, or a file, which may be that of one `team`. For a folder, the error tells of every bad file.
pub(crate) fn read_config(
    path: &Path,
    team: Option<&str>,
    registry: &Registry,
) -> anyhow::Result<ConfigFile> {
    if !path.is_dir() {
        return read_file(path, team, registry);
    }
    let read = |(team, path): (SmolStr, PathBuf)| {
        read_file(&path, Some(&team), registry).map(|it| (team, it))
    };
    let (teams, faults): (_, Vec<_>) = team_files(path)?.into_iter().map(read).partition_result();
    ensure!(faults.is_empty(), "{:#}", faults.iter().format("\n"));
    let folder = ConfigFile::of_teams(teams);
    folder.policies.counts().check().with_context(|| path.display().to_string())?;
    Ok(folder)
}

fn read_file(path: &Path, team: Option<&str>, registry: &Registry) -> anyhow::Result<ConfigFile> {
    let text = files::read(path, MAX_FILE_BYTES)?;
    parse_config(path.display(), &text, team, registry, &mut |name| {
        read_list(&list_path(path, name))
    })
}

/// The file of each team. The names are checked when the files are read, so that a bad one holds up no other.
pub(crate) fn team_files(folder: &Path) -> anyhow::Result<BTreeMap<SmolStr, PathBuf>> {
    let paths = folder.read_dir().and_then(|all| all.map_ok(|it| it.path()).try_collect());
    let paths: Vec<_> = paths.with_context(|| format!("cannot read {}", folder.display()))?;
    let named = paths.into_iter().sorted().filter_map(|path| Some((team_of_file(&path)?, path)));
    // A link that leads nowhere stays, as a file that cannot be read.
    let teams: BTreeMap<_, _> =
        named.filter(|(_, path)| path.metadata().map_or(true, |it| it.is_file())).collect();
    ensure!(!teams.is_empty(), "{} has no team's file, such as ml.toml", folder.display());
    Ok(teams)
}

/// The `NAME` of `NAME.toml`. Editors give their locks and copies another ending, or one of these marks in front, and
/// Kubernetes keeps its own files behind a dot.
pub(crate) fn team_of_file(path: &Path) -> Option<SmolStr> {
    let (name, ending) = (path.file_stem()?.to_string_lossy(), path.extension()?);
    (ending.eq_ignore_ascii_case("toml") && !name.starts_with(['.', '#', '~'])).then(|| name.into())
}
