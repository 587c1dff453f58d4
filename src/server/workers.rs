//! One single-threaded runtime for each core, with the connections spread evenly over them.
//!
//! A connection stays on its thread, so a call is never handed between cores.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use limiter_store::Faults;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::listener::{Accepted, Listener, Port};
use super::newcomers::{Newcomer, Newcomers};
use super::router::Router;
use super::web::Routes;
use super::{Server, descriptors, web, wire};
use crate::observe::Output;

pub(super) struct Workers {
    workers: Vec<Worker>,
    max_connections: usize,
    refusals: Arc<Refusals>,
}

/// The connections that were closed at once.
#[derive(Default)]
pub(crate) struct Refusals {
    too_many: Faults,
    no_descriptor: Faults,
}

impl Refusals {
    pub(super) fn export(&self, out: &mut Output) -> fmt::Result {
        let series =
            [("max_connections", &self.too_many), ("file_descriptors", &self.no_descriptor)];
        let series = series.map(|(reason, faults)| (vec![("reason", reason)], faults.count()));
        out.counters("refused_connections", "Connections that were closed at once.", series)
    }
}

/// The connections of one port. Each port has its own limit, so that none can starve another.
#[derive(Default)]
struct PortConnections {
    open: TaskTracker,
    newcomers: Newcomers,
}

/// A connection on its way to a worker.
struct Admitted {
    accepted: Accepted,
    port: Port,
    newcomer: Arc<Newcomer>,
    /// These count it for its port and for its worker.
    counted: [TaskTrackerToken; 2],
}

struct Worker {
    inbox: mpsc::UnboundedSender<Admitted>,
    connections: TaskTracker,
    thread: JoinHandle<()>,
}

impl Workers {
    pub(super) fn start(
        server: &Arc<Server>,
        web_ports: &[Port],
        draining: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let http_seats = web::seats(server.limits);
        let start = |number| {
            let router = Arc::new(Router::new(server.clone())?);
            let routes =
                web_ports.iter().map(|port| Routes::new(*port, router.clone(), http_seats.clone()));
            let routes = routes.collect::<anyhow::Result<Vec<_>>>()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (inbox, mut admitted) = mpsc::unbounded_channel();
            let (draining, keep_alive) = (draining.clone(), server.limits.keep_alive);
            let work = async move {
                while let Some(Admitted { accepted, port, newcomer, counted }) =
                    admitted.recv().await
                {
                    let Ok((stream, peer)) = accepted.register() else { continue };
                    let draining = draining.child_token();
                    let serving = match routes.iter().find(|it| it.port == port) {
                        Some(routes) => {
                            web::serve(stream, peer, routes.clone(), draining, newcomer.clone())
                                .boxed()
                        }
                        None => {
                            wire::serve(stream, peer, router.clone(), draining, newcomer.clone())
                                .boxed()
                        }
                    };
                    tokio::spawn(async move {
                        tokio::select! {
                            biased;
                            // How a peer's connection ends is not the daemon's trouble.
                            _ = serving => {}
                            () = newcomer.too_slow(keep_alive) => {}
                        }
                        drop(counted);
                    });
                }
            };
            let builder = std::thread::Builder::new().name(format!("worker-{number}"));
            let thread = builder.spawn(move || runtime.block_on(work))?;
            Ok(Worker { inbox, connections: TaskTracker::new(), thread })
        };
        let workers = (0..server.limits.threads.get()).map(start).collect::<anyhow::Result<_>>()?;
        Ok(Self {
            workers,
            max_connections: server.limits.connections,
            refusals: server.refusals.clone(),
        })
    }

    pub(super) async fn accept_from(
        &self,
        grpc: &Listener,
        http: Option<&Listener>,
        console: Option<&Listener>,
    ) -> Infallible {
        let mut ports = <[PortConnections; 3]>::default();
        loop {
            let (accepted, port) = tokio::select! {
                accepted = grpc.accept() => (accepted, Port::Grpc),
                Some(accepted) = OptionFuture::from(http.map(Listener::accept)) => (accepted, Port::Http),
                Some(accepted) = OptionFuture::from(console.map(Listener::accept)) => (accepted, Port::Console),
            };
            let PortConnections { open, newcomers } = &mut ports[port as usize];
            // At least three eighths are kept for gRPC.
            let share = match port {
                Port::Grpc => u64::MAX,
                Port::Http => descriptors::limit() / 2,
                Port::Console => descriptors::limit() / 8,
            };
            let lacks_descriptor = open.len() as u64 >= share && !newcomers.make_room();
            if lacks_descriptor || !descriptors::can_spare(accepted.descriptor()) {
                let cause = "the last file descriptors are kept for files, so raise their limit";
                self.refusals.no_descriptor.report(format_args!("refused a connection: {cause}"));
            } else if open.len() >= self.max_connections && !newcomers.make_room() {
                let most = self.max_connections;
                self.refusals
                    .too_many
                    .report(format_args!("refused a connection: --max-connections is {most}"));
            } else if let Some(idlest) = self.workers.iter().min_by_key(|it| it.connections.len()) {
                let counted = [open.token(), idlest.connections.token()];
                _ = idlest.inbox.send(Admitted {
                    accepted,
                    port,
                    newcomer: newcomers.add(),
                    counted,
                });
            }
        }
    }

    /// Completes when no connection is open.
    pub(super) async fn drained(&self) {
        for worker in &self.workers {
            worker.connections.close();
            worker.connections.wait().await;
        }
    }

    /// Once this returns, nothing more is decided.
    pub(super) fn stop(self) {
        for Worker { inbox, thread, .. } in self.workers {
            drop(inbox);
            _ = thread.join();
        }
    }
}
