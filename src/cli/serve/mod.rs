//! `serve`: from flags to a running server.

mod flags;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

pub(super) use flags::Flags;

use super::as_config;
use crate::config::{Watch, read_policies};
use crate::envoy::{Behaviour, Rules, yaml};
use crate::files::{self, SMALL_FILE_BYTES};
use crate::limiter::{Limiter, Options};
use crate::observe::Observer;
use crate::policy::{Change, DEFAULT_POLICY, PolicyFile};
use crate::rule::{Registry, Rule};
use crate::server::{Access, Limits, Listener, Reloader, Server, Tls, TlsFiles, Tokens};
use crate::store::{Backing, Fleet, FleetOptions, Folder, Store, StoreUrl};
use crate::strategy::{Algorithm, TokenBucket};
use flags::{LogFormat, WhenFull};

pub(super) async fn run(flags: Flags, registry: Registry) -> anyhow::Result<()> {
    start_log(flags.log_format);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Left alone, these would end the daemon: SIGHUP with no file to reload, SIGXFSZ on a file size limit.
    let _ignored = (signal(SignalKind::hangup())?, signal(SignalKind::from_raw(SIGXFSZ))?);
    let limiter = Arc::new(Limiter::with_options(Options {
        registry,
        clock: None,
        caller_time: !flags.no_caller_time,
        replay_grace: flags.replay_grace.into(),
        max_memory: usize::try_from(flags.max_memory.as_u64()).unwrap_or(usize::MAX),
        allow_when_full: flags.when_full == WhenFull::Allow,
    }));
    let observer = Observer::new(limiter.clone(), flags.metrics_listen.is_some());

    // All that can refuse the start comes before anything is written to a store.
    let tls = tls(&flags, &observer)?;
    let callers = tokens("tokens", flags.token_file.as_deref(), &observer)?;
    let admins = tokens("admin_tokens", flags.admin_token_file.as_deref(), &observer)?;
    let envoy = envoy(&flags, &limiter, &observer)?;
    let listener = Listener::bind(&flags.listen).await?;
    let metrics = match &flags.metrics_listen {
        Some(address) => Some(Listener::bind(address).await?),
        None => None,
    };
    let store = store(&flags, limiter, &observer).await?;

    let server = Server {
        access: Access { callers, admins, local: listener.is_local() },
        limits: Limits {
            threads: flags.threads.unwrap_or(Limits::default().threads),
            connections: flags.max_connections,
            keep_alive: flags.keep_alive,
            drain: flags.drain_timeout,
        },
        store,
        observer,
        tls,
        envoy,
    };
    metrics.iter().for_each(|address| tracing::info!("metrics on {address}"));
    // A closed standard output is no reason not to serve.
    _ = writeln!(io::stdout(), "listening on {listener}");
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.run(listener, metrics, shutdown).await
}

/// The same on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

fn start_log(format: LogFormat) {
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // It fails only if the program that embeds this has set up a log of its own.
    _ = match format {
        LogFormat::Text => log.try_init(),
        LogFormat::Json => log.json().flatten_event(true).try_init(),
    };
}

fn reloader(what: &'static str, paths: Vec<PathBuf>) -> io::Result<Reloader> {
    Reloader::new(what, Watch::new(move || paths.clone()))
}

fn tls(flags: &Flags, observer: &Arc<Observer>) -> anyhow::Result<Option<Arc<Tls>>> {
    let Some((cert, key)) = flags.tls_cert.clone().zip(flags.tls_key.clone()) else {
        return Ok(None);
    };
    let files = TlsFiles { cert, key, client_ca: flags.tls_client_ca.clone() };
    let (reloader, tls) = (reloader("tls", files.paths())?, Arc::new(Tls::new(files)?));
    let reloaded = tls.clone();
    reloader.start(observer.clone(), move || reloaded.reload());
    Ok(Some(tls))
}

fn tokens(
    what: &'static str,
    path: Option<&Path>,
    observer: &Arc<Observer>,
) -> anyhow::Result<Option<Arc<Tokens>>> {
    let Some(path) = path else { return Ok(None) };
    let (reloader, tokens) = (reloader(what, vec![path.into()])?, Arc::new(Tokens::new(path)));
    tokens.load()?;
    let reloaded = tokens.clone();
    reloader.start(observer.clone(), move || reloaded.load());
    Ok(Some(tokens))
}

fn envoy(
    flags: &Flags,
    limiter: &Arc<Limiter>,
    observer: &Arc<Observer>,
) -> anyhow::Result<Option<Arc<Rules>>> {
    let Some(path) = flags.envoy_config.clone() else { return Ok(None) };
    let rules = Arc::new(Rules::new(Behaviour {
        headers: flags.envoy_headers,
        shadow: flags.envoy_shadow,
        all_or_nothing: flags.envoy_all_or_nothing,
    }));
    let watched = path.clone();
    let reloader = Reloader::new("envoy_config", Watch::new(move || yaml::files(&watched)))?;
    let (reloaded, limiter, merge) = (rules.clone(), limiter.clone(), flags.envoy_merge_domains);
    let load = move || {
        yaml::read(&path, merge, limiter.registry()).map(|it| reloaded.install(it, &limiter))
    };
    load()?;
    reloader.start(observer.clone(), load);
    Ok(Some(rules))
}

/// Opens the store, and applies the config file or the flags that stand in for one.
async fn store(
    flags: &Flags,
    limiter: Arc<Limiter>,
    observer: &Arc<Observer>,
) -> anyhow::Result<Store> {
    let reloader = flags.config.clone().map(|path| reloader("config", vec![path])).transpose()?;
    let file = Arc::new(match &flags.config {
        Some(path) => read_policies(path, limiter.registry())?,
        None => PolicyFile::of_one(DEFAULT_POLICY, default_rule(flags, limiter.registry())?)?,
    });
    let mut store = Store::in_memory(limiter.clone());
    if let Some(path) = &flags.state_dir {
        store.backing =
            Backing::Folder(Arc::new(Folder::open(path, limiter.clone(), store.health.clone())?));
    }
    let mut apply_file = true;
    if let Some(url) = &flags.store {
        // A daemon that was given no policies takes the fleet's, and does not replace them.
        let given = flags.config.is_some() || flags.strategy.is_some() || !flags.set.is_empty();
        let own = given.then(|| file.clone());
        let options = fleet_options(flags, url)?;
        let (fleet, trouble) =
            Fleet::join(options, limiter.clone(), store.health.clone(), own).await?;
        apply_file = !given
            && trouble.is_none()
            && limiter.memory.in_force().catalog.file_history().is_empty();
        match trouble {
            Some(cause) if given || flags.envoy_config.is_some() => {
                tracing::warn!("starting without the store, to join it later: {cause:#}");
            }
            Some(cause) => {
                return Err(
                    cause.context("cannot reach the store, and there is no --config to start from")
                );
            }
            None => {}
        }
        store.backing = Backing::Redis(Arc::new(fleet));
    }
    if apply_file {
        store.change(Change::LoadFile(file), "start".into()).await?;
    }
    if let Some((reloader, path)) = reloader.zip(flags.config.clone()) {
        let (store, runtime) = (store.clone(), tokio::runtime::Handle::current());
        reloader.start(observer.clone(), move || {
            let file = Arc::new(read_policies(&path, store.limiter.registry())?);
            Ok(runtime.block_on(store.change(Change::LoadFile(file), "reload".into()))?)
        });
    }
    Ok(store)
}

/// `--set` alone adjusts the default strategy's numbers.
fn default_rule(flags: &Flags, registry: &Registry) -> anyhow::Result<Rule> {
    let default = Rule::new(TokenBucket::new(10.0, 1.0)?);
    let name = flags.strategy.as_deref().unwrap_or(TokenBucket::NAME);
    let unset = |(known, _): &(&str, f64)| {
        name == default.name()
            && !flags.set.iter().any(|(it, _)| crate::strategy::spells(it, known))
    };
    let mut config: Vec<(&str, f64)> = default.config().filter(unset).collect();
    config.extend(as_config(&flags.set));
    registry.rule(name, config).context("--strategy and --set")
}

fn fleet_options(flags: &Flags, url: &str) -> anyhow::Result<FleetOptions> {
    let read = |path: &PathBuf| files::read(path, SMALL_FILE_BYTES);
    let mut url = StoreUrl::parse(url).context("--store")?;
    if let Some(password) = flags.store_password_file.as_ref().map(read).transpose()? {
        url = url.with_password(password.trim_matches(['\r', '\n']).into());
    }
    let ca = flags.store_ca.as_ref().map(read).transpose()?.map(String::into_bytes);
    Ok(FleetOptions { url, prefix: flags.store_prefix.clone(), timeout: flags.store_timeout, ca })
}
