//! From flags to where usage and policies are kept, with the first policies in force.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use itertools::Itertools;
use limiter_core::limiter::Limiter;
use limiter_core::policy::{Change, FileSource, PolicyFile};
use limiter_store::{
    Author, CredentialFiles, Credentials, FleetOptions, LinkOptions, Store, StoreClock, StoreUrl,
};
use tokio::runtime::Handle;

use super::config_file::{ConfigLoader, Installer, TextHistory};
use super::config_folder::ConfigFolder;
use super::{Flags, reloader};
use crate::check::Checks;
use crate::config::{ConfigFile, Writers};
use crate::observe::Observer;
use crate::server::{Reloader, keep_looking};

/// How many policies a warning names.
const MOST_NAMED: usize = 5;

/// Opens the store, and applies the config folder or file, or the flags that stand in for one.
pub(super) async fn open(
    flags: &Flags,
    limiter: Arc<Limiter>,
    clock: Arc<StoreClock>,
    observer: &Arc<Observer>,
) -> anyhow::Result<(Store, Arc<Checks>)> {
    let (checks, runtime) = (Arc::new(Checks::default()), Handle::current());
    let installer = |store: &Store, loaded| Installer {
        store: store.clone(),
        checks: checks.clone(),
        runtime,
        loaded,
    };
    let store = if let Some(path) = flags.config.clone().filter(|it| it.is_dir()) {
        let mut folder = ConfigFolder::read(path, limiter.registry(), observer.clone())?;
        let file = Arc::new(folder.first_file());
        let store = open_storage(flags, &file, limiter, clock, observer).await?;
        let mut installer = installer(&store, flags.store.as_ref().map(|_| file.digest()));
        folder.start(&mut installer).await?;
        keep_looking(move |has_hangup| folder.look(has_hangup, &mut installer))?;
        store
    } else {
        let mut history = TextHistory::default();
        let watched = |path: PathBuf| Reloader::new("config", history.watch(path, Writers::new()));
        let reloader = flags.config.clone().map(watched).transpose()?;
        let ConfigFile { policies, checks: first_checks } =
            history.read_first(flags, limiter.registry())?;
        let (file, by) = (Arc::new(policies), Author::new("start"));
        let store = open_storage(flags, &file, limiter, clock, observer).await?;
        if flags.store.is_none() {
            store.change(Change::load_alone(file.clone()), by.clone()).await?;
        }
        checks.replace(|_| first_checks, async { Ok(()) }, &by).await?;
        if let Some((reloader, path)) = reloader.zip(flags.config.clone()) {
            let installer = installer(&store, Some(file.digest()));
            let mut loader = ConfigLoader { path, history, installer, refused: None };
            reloader.start(observer.clone(), move |occasion| loader.load(occasion));
        }
        store
    };
    if flags.store.is_none() && flags.state_dir.is_none() {
        warn_if_usage_lasts(&store.limiter);
    }
    Ok((store, checks))
}

/// Only a fleet takes in the `file` as it opens.
async fn open_storage(
    flags: &Flags,
    file: &Arc<PolicyFile>,
    limiter: Arc<Limiter>,
    clock: Arc<StoreClock>,
    observer: &Arc<Observer>,
) -> anyhow::Result<Store> {
    match (&flags.store, &flags.state_dir) {
        (Some(url), _) => {
            let options = FleetOptions {
                link: link_options(flags, url, observer)?,
                prefix: flags.store_prefix.clone(),
                waits_for_store: file.source() != FileSource::Default || flags.envoy.has_rules(),
                clock,
                file: file.clone(),
            };
            Store::in_redis(options, limiter).await
        }
        (None, Some(path)) => Store::in_folder(path, limiter),
        (None, None) => Ok(Store::in_memory(limiter)),
    }
}

/// For a daemon that has only its memory.
fn warn_if_usage_lasts(limiter: &Limiter) {
    let snapshot = limiter.snapshot();
    let own = snapshot.catalog.policies.values().filter(|it| it.counts_for_hours());
    let mut names = own.map(|it| it.name.to_string()).collect_vec();
    if let Some(more) = names.len().checked_sub(MOST_NAMED).filter(|it| *it > 0) {
        names.splice(MOST_NAMED.., [format!("{more} more")]);
    }
    let has_envoy_rule = snapshot.internal.policies.values().any(|it| it.counts_for_hours());
    names.extend(has_envoy_rule.then(|| "Envoy's rules".into()));
    if !names.is_empty() {
        tracing::warn!(
            "a restart will forget all usage, though some of it counts for an hour or longer ({}); \
             use --state-dir or --store to keep it",
            names.join(", ")
        );
    }
}

fn link_options(flags: &Flags, url: &str, observer: &Arc<Observer>) -> anyhow::Result<LinkOptions> {
    let url = StoreUrl::parse(url).context("--store")?;
    let files = CredentialFiles {
        password: flags.store_password_file.clone(),
        ca: flags.store_ca.clone(),
        identity: flags.store_cert.clone().zip(flags.store_key.clone()),
    };
    let paths = Some(files.paths()).filter(|paths| !paths.is_empty());
    let reloader = paths.map(|paths| reloader("store_credentials", paths)).transpose()?;
    let credentials = Arc::new(Credentials::new(files, &url)?);
    if let Some(reloader) = reloader {
        let reloaded = credentials.clone();
        reloader.start(observer.clone(), move |_| reloaded.reload());
    }
    let (tls_name, timeout) = (flags.store_tls_name.clone(), flags.store_timeout);
    Ok(LinkOptions { url, credentials, tls_name, timeout, may_evict: flags.store_may_evict })
}
