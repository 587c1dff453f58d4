//! Keeping a folder of teams' files in force. Each file is watched, read and judged by itself, so that a bad one, or
//! one that is still being written, holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use limiter_core::policy::{Counts, FileLoad, PolicyFile, check_team, team_of};
use limiter_core::{Error, Registry};
use limiter_store::Author;
use smol_str::SmolStr;

use super::config_file::{Installer, Refusal, TextHistory};
use crate::check::ChecksByName;
use crate::config::{ConfigFile, Watch, Writers, team_files};
use crate::observe::Observer;
use crate::server::{RETRY_EVERY, is_read_failure};

/// What the metrics call it.
const WHAT: &str = "config";

pub(super) struct ConfigFolder {
    path: PathBuf,
    writers: Writers,
    teams: BTreeMap<SmolStr, Team>,
    /// The teams whose files have gone, and whose policies and checks are still in force.
    removed: BTreeSet<SmolStr>,
    cannot_be_listed: bool,
    retry_at: Instant,
    observer: Arc<Observer>,
}

struct Team {
    path: PathBuf,
    watch: Watch,
    history: TextHistory,
    /// The last good version. With none, whatever the storage has of the team stays.
    in_force: Option<ConfigFile>,
    /// A version that has been read, and is not in force.
    pending: Option<ConfigFile>,
    /// Why the file is not in force as it is, as it was logged.
    fault: Option<String>,
    retry: Retry,
    /// Whether to read it once it has settled, changed or not.
    is_asked: bool,
    /// Whether the last look did not find it. An editor may have been just about to put it back.
    was_missing: bool,
}

/// What may help a file that is unchanged.
enum Retry {
    Nothing,
    /// The system failed to read it.
    Read,
    Load(Refusal),
}

impl Team {
    fn new(path: PathBuf, writers: &Writers) -> Self {
        let history = TextHistory::default();
        let (watch, retry) = (history.watch(path.clone(), writers.clone()), Retry::Nothing);
        let (in_force, pending, fault) = (None, None, None);
        Self {
            path,
            watch,
            history,
            in_force,
            pending,
            fault,
            retry,
            is_asked: true,
            was_missing: false,
        }
    }

    /// Leaves what it has read `pending`, unless that is bad or is in force already.
    fn read(&mut self, name: &str, registry: &Registry) {
        self.watch.mark_loaded();
        (self.is_asked, self.pending, self.retry) = (false, None, Retry::Nothing);
        match self.history.read(&self.path, Some(name), registry) {
            Ok(_) if self.in_force.is_some() && !self.history.is_edited => self.note_in_force(),
            Ok(file) => self.pending = Some(file),
            Err(fault) => {
                if is_read_failure(&fault) {
                    self.retry = Retry::Read;
                }
                self.fail(format!("config was not loaded: {fault:#}"));
            }
        }
    }

    fn note_in_force(&mut self) {
        (self.history.is_edited, self.retry) = (false, Retry::Nothing);
        match &*self.history.list_faults {
            [] => self.fault = None,
            faults => {
                self.fail(format!("a list keeps its last good version: {}", faults.join("; ")))
            }
        }
    }

    fn fail(&mut self, fault: String) {
        if self.fault.as_ref() != Some(&fault) {
            tracing::error!("{fault}");
        }
        self.fault = Some(fault);
    }
}

impl ConfigFolder {
    /// Reads every file. Only a folder that has none stops the start.
    pub(super) fn read(
        path: PathBuf,
        registry: &Registry,
        observer: Arc<Observer>,
    ) -> anyhow::Result<Self> {
        let (writers, mut teams) = (Writers::new(), BTreeMap::new());
        for (name, path) in team_files(&path)? {
            let mut team = Team::new(path, &writers);
            team.read(&name, registry);
            teams.insert(name, team);
        }
        let (removed, retry_at) = (BTreeSet::new(), Instant::now());
        Ok(Self { path, writers, teams, removed, cannot_be_listed: false, retry_at, observer })
    }

    /// What a daemon joins a fleet with: as many of the files as fit the caps together.
    pub(super) fn first_file(&self) -> PolicyFile {
        let mut total = Counts::default();
        let fitting = self.teams.iter().filter_map(|(name, team)| {
            let sum = total + team.pending.as_ref()?.policies.counts();
            total = sum.check().ok().map(|()| sum)?;
            Some(name.clone())
        });
        self.merged(&fitting.collect_vec())
    }

    /// Puts in force what was read at the start.
    pub(super) async fn start(&mut self, installer: &mut Installer) -> Result<(), Error> {
        let (all, by) = (self.teams.keys().cloned().collect_vec(), Author::new("start"));
        self.admit(&all, installer, &by).await;
        self.observer.set_failing(WHAT, self.has_fault());
        match self.teams.values().any(|it| it.in_force.is_some()) {
            true => Ok(()),
            // The storage must still learn which teams there are.
            false => self.install(&[], installer, &by).await.map_err(|it| it.cause),
        }
    }

    /// Loads what has changed, and what is worth another try.
    pub(super) fn look(&mut self, has_hangup: bool, installer: &mut Installer) {
        let listed = match team_files(&self.path) {
            Ok(listed) => listed,
            Err(_) if self.cannot_be_listed => return,
            Err(fault) => {
                self.cannot_be_listed = true;
                tracing::error!("{WHAT} was not reloaded: {fault:#}");
                return self.observer.reloaded(WHAT, false);
            }
        };
        self.cannot_be_listed = false;
        let (limiter, is_retry) =
            (installer.store.limiter.clone(), self.retry_at <= Instant::now());
        let (has_lost_any, under) = (self.drop_missing(&listed), limiter.snapshot());
        let (mut read, mut retried) = (Vec::new(), Vec::new());
        for (name, team) in self.teams.iter_mut().filter(|(_, it)| !it.was_missing) {
            team.is_asked |= has_hangup;
            let is_due = team.watch.is_due(team.is_asked);
            match &team.retry {
                _ if is_due => read.push(name.clone()),
                _ if !is_retry || !team.watch.is_as_loaded() => continue,
                Retry::Nothing => continue,
                Retry::Load(refusal) if refusal.holds(&under) => continue,
                Retry::Read | Retry::Load(_) => retried.push(name.clone()),
            }
            if is_due || team.pending.is_none() {
                team.fault.take_if(|_| is_due);
                team.read(name, limiter.registry());
            }
        }
        self.add_new(listed);

        let by = Author::new("reload");
        installer.runtime.clone().block_on(async {
            self.admit(&read, installer, &by).await;
            self.admit(&retried, installer, &by).await;
            if !self.removed.is_empty()
                && (has_lost_any || is_retry)
                && let Err(refusal) = self.install(&[], installer, &by).await
                && has_lost_any
            {
                tracing::error!("{WHAT} was not reloaded: {}", refusal.cause);
            }
        });
        if is_retry {
            self.retry_at = Instant::now() + RETRY_EVERY;
        }
        self.report(&read, &retried, has_lost_any);
    }

    /// Returns whether it dropped any.
    fn drop_missing(&mut self, listed: &BTreeMap<SmolStr, PathBuf>) -> bool {
        let gone = self.teams.extract_if(.., |name, team| {
            let is_missing = !listed.contains_key(name);
            std::mem::replace(&mut team.was_missing, is_missing) && is_missing
        });
        let gone = gone.map(|(name, _)| name).collect_vec();
        self.removed.extend(gone.iter().cloned());
        !gone.is_empty()
    }

    /// They are read at a later look, once they have settled.
    fn add_new(&mut self, listed: BTreeMap<SmolStr, PathBuf>) {
        for (name, path) in listed {
            if self.teams.get(&name).is_none_or(|it| it.path != path) {
                let mut team = Team::new(path, &self.writers);
                team.history.is_edited = true;
                team.in_force = self.teams.remove(&name).and_then(|it| it.in_force);
                self.teams.insert(name, team);
            }
        }
    }

    /// Puts in force the pending files of these teams. If they are refused together, each half is tried by itself,
    /// until those at fault are found.
    async fn admit(&mut self, names: &[SmolStr], installer: &mut Installer, by: &Author) {
        let is_pending =
            |name: &&SmolStr| self.teams.get(*name).is_some_and(|it| it.pending.is_some());
        let names = names.iter().filter(is_pending).cloned().collect_vec();
        let mut batches = Vec::from_iter((!names.is_empty()).then_some(&*names));
        while let Some(batch) = batches.pop() {
            let outcome = self.install(batch, installer, by).await;
            if batch.len() > 1
                && outcome.as_ref().is_err_and(|it| !matches!(it.cause, Error::Unavailable(_)))
            {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
                continue;
            }
            for name in batch {
                let Some(team) = self.teams.get_mut(name) else { continue };
                let Err(refusal) = &outcome else {
                    team.in_force = team.pending.take();
                    team.note_in_force();
                    continue;
                };
                team.retry = Retry::Load(refusal.clone());
                team.fail(format!(
                    "config was not loaded: {}: {}",
                    team.path.display(),
                    refusal.cause
                ));
            }
        }
    }

    /// Loads the folder with the pending files of `batch`, which is in order, and the last good ones of the rest.
    async fn install(
        &mut self,
        batch: &[SmolStr],
        installer: &mut Installer,
        by: &Author,
    ) -> Result<(), Refusal> {
        let teams = || batch.iter().filter_map(|name| self.teams.get_key_value(name));
        let edited_teams: BTreeSet<_> =
            teams().filter(|(_, it)| it.history.is_edited).map(|it| it.0.clone()).collect();
        let is_edited = !(edited_teams.is_empty() && self.removed.is_empty());
        let load =
            FileLoad { is_edited, edited_teams, ..FileLoad::alone(self.merged(batch).into()) };
        let replaced: BTreeSet<_> =
            batch.iter().chain(&self.removed).map(SmolStr::as_str).collect();
        let checks = |old: &ChecksByName| {
            let kept = old
                .iter()
                .filter(|(name, _)| team_of(name).is_none_or(|it| !replaced.contains(it)));
            let new = teams().filter_map(|(_, it)| it.pending.as_ref()).flat_map(|it| &it.checks);
            kept.chain(new).map(|(name, it)| (name.clone(), it.clone())).collect()
        };
        installer.install(load, checks, by).await?;
        self.removed.clear();
        Ok(())
    }

    fn merged(&self, batch: &[SmolStr]) -> PolicyFile {
        let teams = self.teams.iter().filter(|(name, _)| check_team(name).is_ok());
        PolicyFile::of_teams(teams.map(|(name, team)| {
            let file =
                if batch.binary_search(name).is_ok() { &team.pending } else { &team.in_force };
            (name, file.as_ref().map(|it| &it.policies))
        }))
    }

    /// A retry that fails again is not counted again.
    fn report(&self, read: &[SmolStr], retried: &[SmolStr], has_lost_any: bool) {
        let is_good = |name: &SmolStr| self.teams.get(name).is_some_and(|it| it.fault.is_none());
        if read.iter().chain(retried).any(is_good) || has_lost_any && self.removed.is_empty() {
            tracing::info!("reloaded {WHAT}");
            self.observer.reloaded(WHAT, true);
        }
        if !read.iter().all(is_good) {
            self.observer.reloaded(WHAT, false);
        }
        self.observer.set_failing(WHAT, self.has_fault());
    }

    fn has_fault(&self) -> bool {
        !self.removed.is_empty() || self.teams.values().any(|it| it.fault.is_some())
    }
}
