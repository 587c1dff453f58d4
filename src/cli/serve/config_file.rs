//! Reading the daemon's config file, or the flags that stand in for one, and loading it again when it changes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use limiter_core::policy::{CatalogSnapshot, Change, Digest, FileLoad, FileSource, PolicyFile};
use limiter_core::{Error, Registry};
use limiter_store::plumbing::files;
use limiter_store::{Author, Store};
use tokio::runtime::Handle;

use super::Flags;
use crate::check::{Checks, ChecksByName};
use crate::cli::settings;
use crate::config::{
    AddressList, ConfigFile, MAX_FILE_BYTES, NamedFiles, Watch, Writers, list_path, parse_config,
    parse_list, read_list_text,
};
use crate::server::{NotApplied, Occasion, PartlyApplied};

/// What is remembered from one reading of the file and its lists to the next.
#[derive(Default)]
pub(super) struct TextHistory {
    /// The last good version of each list.
    lists: BTreeMap<PathBuf, AddressList>,
    /// Why some of those are not the latest.
    pub(super) list_faults: Vec<String>,
    /// The lists that the file named last, good or not.
    named_lists: NamedFiles,
    /// This tells an edit from a SIGHUP or a `touch`.
    hash: Option<u64>,
    /// Whether the text has changed since it was last in force.
    pub(super) is_edited: bool,
}

impl TextHistory {
    /// Watches the file at `path`, and whichever lists it comes to name.
    pub(super) fn watch(&self, path: PathBuf, writers: Writers) -> Watch {
        Watch::sharing(writers, move || vec![path.clone()]).and(self.named_lists.clone())
    }

    pub(super) fn read_first(
        &mut self,
        flags: &Flags,
        registry: &Registry,
    ) -> anyhow::Result<ConfigFile> {
        if let Some(path) = &flags.config {
            return self.read(path, None, registry);
        }
        let is_given = flags.strategy.is_some() || !flags.set.is_empty();
        let source = if is_given { FileSource::Flags } else { FileSource::Default };
        let rule = settings::rule(flags.strategy.as_deref(), &flags.set, registry)?;
        Ok(ConfigFile { policies: PolicyFile::of_one(rule, source), checks: ChecksByName::new() })
    }

    pub(super) fn read(
        &mut self,
        path: &Path,
        team: Option<&str>,
        registry: &Registry,
    ) -> anyhow::Result<ConfigFile> {
        let (text, mut hasher) = (files::read(path, MAX_FILE_BYTES)?, DefaultHasher::new());
        hasher.write(text.as_bytes());
        self.named_lists.clear();
        self.list_faults.clear();
        let file = parse_config(path.display(), &text, team, registry, &mut |name| {
            let list = self.list(&list_path(path, name))?;
            list.hash(&mut hasher);
            Ok(list)
        });
        self.is_edited |=
            self.hash.replace(hasher.finish()).is_some_and(|it| it != hasher.finish());
        let named = self.named_lists.paths();
        self.lists.retain(|path, _| file.is_err() || named.contains(path));
        file
    }

    fn list(&mut self, path: &Path) -> anyhow::Result<AddressList> {
        self.named_lists.add(path);
        let had_entries = self.lists.get(path).is_some_and(|it| !it.is_empty());
        let read = read_list_text(path).and_then(|text| {
            let cause = "as a failed download leaves it; to empty a list, leave a comment in it";
            ensure!(!(text.is_empty() && had_entries), "{} has no bytes, {cause}", path.display());
            parse_list(&path.to_string_lossy(), &text)
        });
        let list = read.or_else(|fault| {
            self.list_faults.push(format!("{fault:#}"));
            self.lists.get(path).cloned().ok_or(fault)
        })?;
        self.lists.insert(path.into(), list.clone());
        Ok(list)
    }
}

/// Puts a config in force.
pub(super) struct Installer {
    pub(super) store: Store,
    pub(super) checks: Arc<Checks>,
    pub(super) runtime: Handle,
    /// The digest of the policies that this daemon last loaded.
    pub(super) loaded: Option<Digest>,
}

/// Why a config that was read could not be put in force.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) cause: Error,
    /// The policies that were in force then.
    under: Arc<CatalogSnapshot>,
}

impl Refusal {
    /// A refusal for what is in force, such as a tier that would no longer fit, holds until that changes.
    pub(super) fn holds(&self, in_force: &Arc<CatalogSnapshot>) -> bool {
        let is_passing = matches!(self.cause, Error::Unavailable(_) | Error::NotReadByFleet(_));
        !is_passing && Arc::ptr_eq(&self.under, in_force)
    }
}

impl Installer {
    /// `checks` makes the new checks from those in force.
    pub(super) async fn install(
        &mut self,
        load: FileLoad,
        checks: impl FnOnce(&ChecksByName) -> ChecksByName,
        by: &Author,
    ) -> Result<(), Refusal> {
        let (digest, under) = (Some(load.file.digest()), self.store.limiter.snapshot());
        let load_policies = async {
            match self.store.change(Change::LoadFile(load), by.clone()).await {
                // Checks are this daemon's own, so an edit to them alone needs no store.
                Err(Error::Unavailable(_)) if digest == self.loaded => Ok(()),
                changed => changed.map(drop),
            }
        };
        self.checks
            .replace(checks, load_policies, by)
            .await
            .map_err(|cause| Refusal { cause, under })?;
        self.loaded = digest;
        Ok(())
    }
}

/// Puts each new version of the file in force.
pub(super) struct ConfigLoader {
    pub(super) path: PathBuf,
    pub(super) history: TextHistory,
    pub(super) installer: Installer,
    /// A file that was read and could not be put in force.
    pub(super) refused: Option<Refused>,
}

pub(super) struct Refused {
    policies: Arc<PolicyFile>,
    checks: ChecksByName,
    refusal: Refusal,
}

impl ConfigLoader {
    pub(super) fn load(&mut self, occasion: Occasion) -> anyhow::Result<()> {
        let (limiter, runtime) = (&self.installer.store.limiter, self.installer.runtime.clone());
        let (policies, checks) = match self.refused.take().filter(|_| occasion == Occasion::Retry) {
            Some(it) if it.refusal.holds(&limiter.snapshot()) => {
                return Err(NotApplied(self.refused.insert(it).refusal.cause.clone()).into());
            }
            Some(it) => (it.policies, it.checks),
            None => {
                let file = self.history.read(&self.path, None, limiter.registry())?;
                (Arc::new(file.policies), file.checks)
            }
        };
        let load =
            FileLoad { is_edited: self.history.is_edited, ..FileLoad::alone(policies.clone()) };
        let by = Author::new("reload");
        let installing = self.installer.install(load, |_| checks.clone(), &by);
        if let Err(refusal) = runtime.block_on(installing) {
            let cause = refusal.cause.clone();
            self.refused = Some(Refused { policies, checks, refusal });
            return Err(NotApplied(cause).into());
        }
        self.history.is_edited = false;
        match &*self.history.list_faults {
            [] => Ok(()),
            faults => Err(PartlyApplied(faults.join("; ")).into()),
        }
    }
}
