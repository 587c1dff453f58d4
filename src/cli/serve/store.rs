//! From flags to where usage and policies are kept, with the first policies in force.

use std::sync::Arc;

use anyhow::Context;
use itertools::Itertools;
use limiter_core::limiter::Limiter;
use limiter_core::policy::{Change, FileSource};
use limiter_store::{
    Author, CredentialFiles, Credentials, FleetOptions, LinkOptions, Store, StoreClock, StoreUrl,
};

use super::config_file::{ConfigLoader, TextHistory};
use super::{Flags, reloader};
use crate::check::Checks;
use crate::config::ConfigFile;
use crate::observe::Observer;
use crate::server::Reloader;

/// How many policies a warning names.
const MOST_NAMED: usize = 5;

/// Opens the store, and applies the config file or the flags that stand in for one.
pub(super) async fn open(
    flags: &Flags,
    limiter: Arc<Limiter>,
    clock: Arc<StoreClock>,
    observer: &Arc<Observer>,
) -> anyhow::Result<(Store, Arc<Checks>)> {
    let mut history = TextHistory::default();
    let reloader = flags
        .config
        .clone()
        .map(|path| Reloader::new("config", history.watch(path)))
        .transpose()?;
    let ConfigFile { policies, checks: first_checks } =
        history.read_first(flags, limiter.registry())?;
    let (loaded, file, checks) =
        (policies.digest(), Arc::new(policies), Arc::new(Checks::default()));
    let by = Author::new("start");

    let store = if let Some(url) = &flags.store {
        let options = FleetOptions {
            link: link_options(flags, url, observer)?,
            prefix: flags.store_prefix.clone(),
            waits_for_store: file.source() != FileSource::Default || flags.envoy.has_rules(),
            clock,
            file,
        };
        Store::in_redis(options, limiter).await?
    } else {
        let store = match &flags.state_dir {
            Some(path) => Store::in_folder(path, limiter)?,
            None => Store::in_memory(limiter),
        };
        store.change(Change::load_alone(file), by.clone()).await?;
        if flags.state_dir.is_none() {
            warn_if_usage_lasts(&store.limiter);
        }
        store
    };
    checks.replace(first_checks.into(), async { Ok(()) }, &by).await?;

    if let Some((reloader, path)) = reloader.zip(flags.config.clone()) {
        let (store, checks, runtime) =
            (store.clone(), checks.clone(), tokio::runtime::Handle::current());
        let mut loader =
            ConfigLoader { path, history, store, checks, runtime, loaded, refused: None };
        reloader.start(observer.clone(), move |occasion| loader.load(occasion));
    }
    Ok((store, checks))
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
