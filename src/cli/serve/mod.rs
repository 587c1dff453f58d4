//! `serve`: from flags to a running server.

mod config_file;
mod envoy;
mod flags;
pub(super) mod stand_in;
mod store;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use flags::Flags;
use flags::{LogFormat, WhenFull};
use limiter_core::limiter::{Limiter, Options};
use limiter_core::rule::Registry;
use limiter_store::StoreClock;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Watch;
use crate::observe::Observer;
use crate::server::{
    Access, Apis, Limits, Listener, Listeners, Reloader, Server, Tls, TlsFiles, Tokens,
    raise_descriptor_limit,
};

pub(super) async fn run(flags: Flags, registry: Registry) -> anyhow::Result<()> {
    start_log(flags.log_format);
    serve(flags, Apis::All, registry).await
}

async fn serve(flags: Flags, apis: Apis, registry: Registry) -> anyhow::Result<()> {
    raise_descriptor_limit();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Left alone, these would end the daemon: SIGHUP with no file to reload, SIGXFSZ on a file size limit.
    let _ignored = (signal(SignalKind::hangup())?, signal(SignalKind::from_raw(SIGXFSZ))?);
    let store_clock = Arc::new(StoreClock::default());
    let mut options = Options::default();
    options.registry = registry;
    options.clock = flags.store.is_some().then(|| store_clock.clone() as _);
    options.caller_time = !flags.no_caller_time;
    options.replay_grace = flags.replay_grace.into();
    options.max_memory = usize::try_from(flags.max_memory.as_u64()).unwrap_or(usize::MAX);
    options.allow_when_full = flags.when_full == WhenFull::Allow;
    let limiter = Arc::new(Limiter::with_options(options));
    let observer =
        Observer::new(limiter.clone(), flags.metrics_listen.is_some(), flags.log_denials);

    // All that can refuse the start comes before anything is written to a store.
    let tls = tls(&flags, &observer)?;
    let callers = tokens("tokens", flags.token_file.as_deref(), &observer)?;
    let admins = tokens("admin_tokens", flags.admin_token_file.as_deref(), &observer)?;
    let envoy = flags.envoy.start(&limiter, &observer)?;
    let listener = Listener::bind(&flags.listen).await?;
    let (http, metrics) = (bind(&flags.http_listen).await?, bind(&flags.metrics_listen).await?);
    let (store, checks) = store::open(&flags, limiter, store_clock, &observer).await?;
    if http.is_none() && !checks.in_force().is_empty() {
        tracing::warn!("the config file has checks, but nothing serves them without --http-listen");
    }

    let server = Server {
        access: Access { callers, admins, local: listener.is_local() },
        limits: Limits {
            threads: flags.threads.unwrap_or(Limits::default().threads),
            connections: flags.max_connections,
            keep_alive: flags.keep_alive,
            shutdown_delay: flags.shutdown_delay.unwrap_or_default(),
            drain: flags.drain_timeout,
            connection_age: flags.max_connection_age,
        },
        budget: Arc::default(),
        refusals: Arc::default(),
        is_stopping: false.into(),
        apis,
        store,
        observer,
        tls,
        envoy,
        checks,
    };
    metrics.iter().for_each(|address| tracing::info!("metrics on {address}"));
    // A closed standard output is no reason not to serve.
    _ = writeln!(io::stdout(), "listening on {listener}");
    http.iter().for_each(|address| _ = writeln!(io::stdout(), "http on {address}"));
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.run(Listeners { grpc: listener, http, metrics }, shutdown).await
}

async fn bind(address: &Option<String>) -> anyhow::Result<Option<Listener>> {
    let Some(address) = address else { return Ok(None) };
    Listener::bind(address).await.map(Some)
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
    let (client_ca, client_names) = (flags.tls_client_ca.clone(), flags.tls_client_san.clone());
    let files = TlsFiles { cert, key, client_ca, client_names };
    let (reloader, tls) = (reloader("tls", files.paths())?, Arc::new(Tls::new(files)?));
    let reloaded = tls.clone();
    reloader.start(observer.clone(), move |_| reloaded.reload());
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
    reloader.start(observer.clone(), move |_| reloaded.load());
    Ok(Some(tokens))
}

#[cfg(test)]
mod tests;
