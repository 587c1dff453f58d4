//! `serve`: from flags to a running server.

mod config_file;
mod config_folder;
mod envoy;
mod flags;
pub(super) mod stand_in;
mod store;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

pub(super) use flags::Flags;
use flags::{LogFormat, WhenFull};
use limiter_core::limiter::{Limiter, Options};
use limiter_core::rule::Registry;
use limiter_store::StoreClock;
use tokio::signal::unix::{SignalKind, signal};

use crate::auth::{Authenticator, Role, TokenFile};
use crate::config::Watch;
use crate::observe::Observer;
use crate::server::{
    Apis, Limits, Listener, Listeners, Reloader, Server, Tls, TlsFiles, raise_descriptor_limit,
};
use crate::waiting::Waiting;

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
    let envoy = flags.envoy.start(&limiter, &observer)?;
    let listener = Listener::bind(&flags.listen).await?;
    let (http, metrics) = (bind(&flags.http_listen).await?, bind(&flags.metrics_listen).await?);
    let auth = authenticator(&flags, listener.is_local(), &observer)?;
    let exposed = [Some(&listener), http.as_ref()].into_iter().flatten().find(|it| !it.is_local());
    if let Some(address) = exposed.filter(|_| !(flags.checks_callers() || flags.no_auth)) {
        anyhow::bail!(
            "anyone who can reach {address} could spend or reset any key. Require a token with --tokens or \
             --token-file, or a certificate with --tls-client-ca. Or give --no-auth, if you trust the whole network"
        );
    }
    let console = bind(&flags.console_listen).await?;
    if console
        .as_ref()
        .is_some_and(|it| !(auth.guards_admin() || it.is_local() && listener.is_local()))
    {
        anyhow::bail!(
            "the console makes admin calls, so it needs --tokens or --admin-token-file, unless both it and --listen \
             are on loopback"
        );
    }
    let (store, checks) = store::open(&flags, limiter, store_clock, &observer).await?;
    if http.is_none() && !checks.in_force().is_empty() {
        tracing::warn!("the config file has checks, but nothing serves them without --http-listen");
    }

    let server = Server {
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
        auth,
        waiting: Waiting::new(&store, flags.max_waiters, store.upkeep.peers().is_some()),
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
    console.iter().for_each(|address| _ = writeln!(io::stdout(), "console on {address}"));
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.run(Listeners { grpc: listener, http, console, metrics }, shutdown).await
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

fn authenticator(
    flags: &Flags,
    is_local: bool,
    observer: &Arc<Observer>,
) -> anyhow::Result<Arc<Authenticator>> {
    let files = [
        flags.token_file.clone().map(|path| TokenFile::Plain(path, Role::Use)),
        flags.admin_token_file.clone().map(|path| TokenFile::Plain(path, Role::Admin)),
        flags.tokens.clone().map(TokenFile::Scoped),
    ];
    let auth = Arc::new(Authenticator::new(files.into_iter().flatten().collect(), is_local));
    for (what, for_admins) in [("tokens", false), ("admin_tokens", true)] {
        let is_wanted =
            move |it: &TokenFile| matches!(it, TokenFile::Plain(_, Role::Admin)) == for_admins;
        let paths: Vec<_> =
            auth.files().filter(|it| is_wanted(it)).map(|it| it.path().into()).collect();
        if !paths.is_empty() {
            let (reloader, reloaded) = (reloader(what, paths)?, auth.clone());
            auth.load(is_wanted)?;
            reloader.start(observer.clone(), move |_| reloaded.load(is_wanted));
        }
    }
    Ok(auth)
}

#[cfg(test)]
mod tests;
