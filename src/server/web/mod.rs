//! The HTTP port: checks for proxies, and the usage calls for callers that have no gRPC. The console's port is
//! served in the same way.

mod browsers;
mod call;
mod checks;
mod connect;
mod connection;
mod console;
mod envoy_json;
mod forwarded;
mod json;
mod lingering;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use call::Unary;
pub(super) use checks::PATH as CHECKS_PATH;
pub(super) use connection::serve;
use http::StatusCode;
use tokio::sync::Semaphore;

use super::listener::Port;
use super::router::Router;
use super::{Apis, Limits, descriptors, wire};
use crate::{envoy, grpc};

/// One worker's routes for one port.
#[derive(Clone)]
pub(super) struct Routes {
    pub(super) port: Port,
    /// Checks go straight to this, since axum's routing costs as much as deciding one.
    router: Arc<Router>,
    others: axum::Router,
    seats: Arc<Semaphore>,
}

/// One for each call that may wait on the whole port. Under HTTP/1 a waiter takes a connection, and a proxy that
/// cannot get one lets requests pass. So waiters may have only half of them.
pub(super) fn seats(limits: Limits) -> Arc<Semaphore> {
    let connections =
        limits.connections.min((descriptors::limit() / 2).try_into().unwrap_or(usize::MAX));
    Semaphore::new(wire::MAX_WAITING_STREAMS.min(connections / 2)).into()
}

impl Routes {
    pub(super) fn new(
        port: Port,
        router: Arc<Router>,
        seats: Arc<Semaphore>,
    ) -> anyhow::Result<Self> {
        let others =
            if port == Port::Console { console::routes(&router) } else { routes(&router) }?;
        Ok(Self { port, router, seats, others })
    }
}

fn routes(router: &Router) -> anyhow::Result<axum::Router> {
    let mut routes = axum::Router::new()
        .route(&format!("/{}/{{method}}", grpc::SERVICE_NAME), any(connect::unknown_method));
    // A payment leads to a credit, and often comes to a service that has no gRPC.
    let is_served = |it: &Arc<Unary>| it.method.is_usage() || it.method.name == "Credit";
    for method in Unary::all(router, grpc::DESCRIPTOR)?.into_iter().filter(is_served) {
        routes = routes
            .route(method.path(), axum::routing::post(connect::answer).with_state(method.clone()));
    }
    let server = router.server.clone();
    // Beside Envoy's service alone, this port has no TLS, and must not be a way round that of the other.
    let serves_json = server.apis == Apis::All || server.tls.is_none();
    // Without Envoy's rules there is no such method.
    for method in Unary::all(router, envoy::proto::DESCRIPTOR)?.into_iter().filter(|_| serves_json)
    {
        routes = routes.route("/json", any(envoy_json::answer).with_state(method));
    }
    let hint = match server.apis {
        Apis::All => "try /check/NAME, or POST /limiter.v1.Limiter/Allow",
        Apis::EnvoyOnly => "try /healthcheck",
    };
    if server.envoy.is_some() {
        let health = async move || match server.check_ready() {
            Ok(()) => "OK".into_response(),
            Err(cause) => plain(StatusCode::SERVICE_UNAVAILABLE, &cause.to_string()),
        };
        routes = routes.route("/healthcheck", get(health));
    }
    Ok(routes.fallback(async move || plain(StatusCode::NOT_FOUND, hint)))
}

fn plain(status: StatusCode, text: &str) -> Response {
    (status, format!("{text}\n")).into_response()
}
