//! From flags to where usage and policies are kept, with the first policies in force.

use std::sync::Arc;

use anyhow::Context;
use limiter_core::limiter::Limiter;
use limiter_core::policy::Change;
use limiter_store::{
    Author, CredentialFiles, Credentials, FleetOptions, LinkOptions, Store, StoreClock, StoreUrl,
};

use super::config_file::{self, ConfigLoader};
use super::{Flags, reloader};
use crate::check::Checks;
use crate::config::ConfigFile;
use crate::observe::Observer;

/// Opens the store, and applies the config file or the flags that stand in for one.
pub(super) async fn open(
    flags: &Flags,
    limiter: Arc<Limiter>,
    clock: Arc<StoreClock>,
    observer: &Arc<Observer>,
) -> anyhow::Result<(Store, Arc<Checks>)> {
    let reloader = flags.config.clone().map(|path| reloader("config", vec![path])).transpose()?;
    let read = config_file::reader(flags, limiter.clone())?;
    let ConfigFile { policies, checks: first_checks } = read()?;
    let (loaded, file, checks) =
        (policies.digest().into(), Arc::new(policies), Arc::new(Checks::default()));
    let is_given = flags.config.is_some() || flags.strategy.is_some() || !flags.set.is_empty();
    let by = Author::new(if flags.config.is_some() { "start" } else { "start with no --config" });

    let store = if let Some(url) = &flags.store {
        let read = read.clone();
        let options = FleetOptions {
            link: link_options(flags, url, observer)?,
            prefix: flags.store_prefix.clone(),
            read_file: is_given.then(|| Arc::new(move || Ok(read()?.policies)) as _),
            can_start_alone: is_given || flags.envoy.has_rules(),
            clock,
            file,
        };
        Store::in_redis(options, limiter).await?
    } else {
        let store = match &flags.state_dir {
            Some(path) => Store::in_folder(path, limiter)?,
            None => Store::in_memory(limiter),
        };
        store.change(Change::LoadFile(file), by.clone()).await?;
        store
    };
    checks.replace(first_checks.into(), async { Ok(()) }, &by).await?;

    if let Some(reloader) = reloader {
        let (store, checks, runtime) =
            (store.clone(), checks.clone(), tokio::runtime::Handle::current());
        let loader = ConfigLoader { read, store, checks, runtime, loaded, refused: None.into() };
        reloader.start(observer.clone(), move |occasion| loader.load(occasion));
    }
    Ok((store, checks))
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
    Ok(LinkOptions { url, credentials, tls_name, timeout })
}
