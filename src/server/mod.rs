//! The running daemon: listeners, threads, TLS, metrics and shutdown.

mod budget;
mod chores;
mod client_names;
mod descriptors;
mod direct;
mod ending;
mod health;
mod listener;
mod newcomers;
mod probes;
mod reload;
mod router;
mod stream;
mod tls;
mod web;
mod wire;
mod workers;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use budget::{Account, Budget, Seat};
pub(crate) use client_names::ClientName;
pub(crate) use descriptors::raise_descriptor_limit;
pub(crate) use ending::resumable;
use limiter_core::Error;
use limiter_core::limiter::Limiter;
use limiter_store::{Store, blocking};
use listener::Port;
pub(crate) use listener::{Listener, Listeners};
pub(crate) use reload::{
    NotApplied, Occasion, PartlyApplied, RETRY_EVERY, Reloader, is_read_failure, keep_looking,
};
pub(crate) use tls::{Tls, TlsFiles};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use workers::{Refusals, Workers};

use crate::auth::Authenticator;
use crate::check::Checks;
use crate::envoy;
use crate::observe::Observer;
use crate::waiting::{DEFAULT_MAX_WAITERS, Waiting};

/// Serves `limiter` over gRPC until `shutdown` completes, with the daemon's default settings.
///
/// It has no tokens, so it takes admin calls only if `listener` is on loopback. For the daemon's
/// flags, use [`run_cli`](crate::run_cli).
pub async fn serve(
    limiter: Arc<Limiter>,
    listener: std::net::TcpListener,
    shutdown: impl Future<Output = ()>,
) -> io::Result<()> {
    let listener = Listener::from_std(listener)?;
    let server = Server::plain(limiter, listener.is_local());
    server
        .run(Listeners { grpc: listener, http: None, console: None, metrics: None }, shutdown)
        .await
        .map_err(io::Error::other)
}

pub(crate) struct Server {
    pub(crate) store: Store,
    pub(crate) waiting: Arc<Waiting>,
    pub(crate) observer: Arc<Observer>,
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) envoy: Option<Arc<envoy::Rules>>,
    pub(crate) checks: Arc<Checks>,
    pub(crate) limits: Limits,
    pub(crate) budget: Arc<Budget>,
    pub(crate) refusals: Arc<Refusals>,
    pub(crate) apis: Apis,
    pub(crate) is_stopping: AtomicBool,
}

/// What a daemon serves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Apis {
    All,
    /// What envoyproxy/ratelimit does. As there, the HTTP port never has TLS.
    EnvoyOnly,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) threads: NonZeroUsize,
    pub(crate) connections: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) shutdown_delay: Duration,
    pub(crate) drain: Duration,
    pub(crate) connection_age: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            connections: 10_000,
            keep_alive: Duration::from_secs(30),
            shutdown_delay: Duration::ZERO,
            drain: Duration::from_secs(10),
            connection_age: None,
        }
    }
}

impl Limits {
    /// How long a client may take to answer a ping, or to finish a message.
    fn patience(self) -> Duration {
        self.keep_alive.min(Duration::from_secs(20))
    }

    /// One connection's age is off by up to a tenth, so that those made together do not leave together.
    fn pick_age(self) -> Option<Duration> {
        self.connection_age.map(|age| age.mul_f64(0.9 + 0.2 * fastrand::f64()))
    }
}

impl Server {
    /// With the default settings. `local` says whether only this machine can connect.
    fn plain(limiter: Arc<Limiter>, local: bool) -> Self {
        let store = Store::in_memory(limiter.clone());
        Self {
            observer: Observer::new(limiter, false, 0),
            // The program that made the limiter may be using it too.
            waiting: Waiting::new(&store, DEFAULT_MAX_WAITERS, true),
            store,
            auth: Authenticator::new(Vec::new(), local).into(),
            tls: None,
            envoy: None,
            checks: Arc::default(),
            limits: Limits::default(),
            budget: Arc::default(),
            refusals: Arc::default(),
            apis: Apis::All,
            is_stopping: AtomicBool::default(),
        }
    }

    /// Fails, with the reason, while callers should go to another daemon.
    fn check_ready(&self) -> Result<(), Error> {
        if self.is_stopping.load(Relaxed) {
            return Err(Error::Unavailable("shutting down".into()));
        }
        self.store.catalog.check_ready()?;
        self.envoy.iter().try_for_each(|rules| rules.check_ready())
    }

    pub(crate) async fn run(
        self,
        Listeners { grpc, http, console, metrics }: Listeners,
        shutdown: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (server, draining) = (Arc::new(self), CancellationToken::new());
        let web_ports = [(Port::Http, &http), (Port::Console, &console)];
        let web_ports: Vec<_> =
            web_ports.iter().filter_map(|(port, it)| it.as_ref().map(|_| *port)).collect();
        let workers = Workers::start(&server, &web_ports, &draining)?;
        let mut chores = chores::start(&server);
        let mut upkeep = AbortOnDropHandle::new(tokio::spawn(server.store.upkeep.clone().run()));
        if let Some(metrics) = metrics {
            chores.spawn(probes::serve(metrics, server.clone(), http.is_some()));
        }

        let shutdown = async {
            shutdown.await;
            server.is_stopping.store(true, Relaxed);
            sleep(server.limits.shutdown_delay).await;
        };
        let outcome = tokio::select! {
            never = workers.accept_from(&grpc, http.as_ref(), console.as_ref()) => match never {},
            () = shutdown => Ok(()),
            cause = &mut upkeep => Err(cause?),
        };
        tracing::info!("shutting down");
        server.is_stopping.store(true, Relaxed);
        drop((grpc, http, console));
        draining.cancel();
        server.waiting.close();
        server.store.upkeep.begin_shutdown();
        let drained = async {
            workers.drained().await;
            server.waiting.drain().await;
            server.store.upkeep.drain().await;
        };
        if timeout(server.limits.drain, drained).await.is_err() {
            tracing::warn!("closing the connections that are still open at --drain-timeout");
        }
        blocking(move || workers.stop()).await?;
        server.observer.next_second();
        server.store.upkeep.clone().close().await?;
        outcome
    }
}
