//! From flags to where usage and policies are kept, with the first policies in force.

use std::sync::Arc;

use anyhow::Context;

use super::{Flags, reloader};
use crate::check::Checks;
use crate::cli::settings;
use crate::config::{ConfigFile, read_config};
use crate::limiter::Limiter;
use crate::observe::Observer;
use crate::policy::Change;
use crate::store::{
    Author, Backing, CredentialFiles, Credentials, Fleet, FleetOptions, Folder, LinkOptions, Store,
    StoreClock, StoreUrl,
};

/// Opens the store, and applies the config file or the flags that stand in for one.
pub(super) async fn open(
    flags: &Flags,
    limiter: Arc<Limiter>,
    clock: Arc<StoreClock>,
    observer: &Arc<Observer>,
) -> anyhow::Result<(Store, Arc<Checks>)> {
    let reloader = flags.config.clone().map(|path| reloader("config", vec![path])).transpose()?;
    let read_file = file_reader(flags, limiter.clone())?;
    let ConfigFile { policies, checks } = read_file()?;
    let (file, in_force) = (Arc::new(policies), Arc::new(Checks::default()));
    let is_given = flags.config.is_some() || flags.strategy.is_some() || !flags.set.is_empty();
    let by = Author::new(if flags.config.is_some() { "start" } else { "start with no --config" });
    let mut store = Store::in_memory(limiter.clone());
    if let Some(path) = &flags.state_dir {
        store.backing =
            Backing::Folder(Arc::new(Folder::open(path, limiter.clone(), store.health.clone())?));
    }
    if let Some(url) = &flags.store {
        let read_file = read_file.clone();
        let options = FleetOptions {
            link: link_options(flags, url, observer)?,
            prefix: flags.store_prefix.clone(),
            read_file: is_given.then(|| Arc::new(move || Ok(read_file()?.policies)) as _),
            can_start_alone: is_given || flags.envoy.has_rules(),
            clock,
            file,
        };
        let fleet = Fleet::join(options, limiter, store.health.clone()).await?;
        store.backing = Backing::Redis(Arc::new(fleet));
    } else {
        store.change(Change::LoadFile(file), by.clone()).await?;
    }
    in_force.replace(checks, async { Ok(()) }, &by).await?;
    if let Some(reloader) = reloader {
        let (store, in_force, runtime) =
            (store.clone(), in_force.clone(), tokio::runtime::Handle::current());
        reloader.start(observer.clone(), move || {
            let (file, by) = (read_file()?, Author::new("reload"));
            let load = store.change(Change::LoadFile(Arc::new(file.policies)), by.clone());
            Ok(runtime.block_on(in_force.replace(file.checks, load, &by))?)
        });
    }
    Ok((store, in_force))
}

type ReadConfig = Arc<dyn Fn() -> anyhow::Result<ConfigFile> + Send + Sync>;

fn file_reader(flags: &Flags, limiter: Arc<Limiter>) -> anyhow::Result<ReadConfig> {
    if let Some(path) = flags.config.clone() {
        return Ok(Arc::new(move || read_config(&path, limiter.registry())));
    }
    let rule = settings::rule(flags.strategy.as_deref(), &flags.set, limiter.registry())?;
    Ok(Arc::new(move || Ok(ConfigFile::of_one(rule.clone())?)))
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
        reloader.start(observer.clone(), move || reloaded.reload());
    }
    let (tls_name, timeout) = (flags.store_tls_name.clone(), flags.store_timeout);
    Ok(LinkOptions { url, credentials, tls_name, timeout })
}
