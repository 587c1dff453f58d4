//! The HTTP side: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::{Listener, Server, Stopping};
use crate::observe;
use crate::store::blocking;

const MAX_CONNECTIONS: usize = 64;
/// Each connection is for one request, and is closed after this whatever it is doing.
const DEADLINE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn serve(listener: Listener, server: Arc<Server>, stopping: Arc<Stopping>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await.register() else { continue };
        let (server, stopping) = (server.clone(), stopping.clone());
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            answer(request.uri().path().into(), server.clone(), stopping.draining.is_cancelled())
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(DEADLINE, connection));
    }
}

async fn answer(
    path: String,
    server: Arc<Server>,
    draining: bool,
) -> Result<Response<String>, Infallible> {
    let text = |status, body: &str| (status, "text/plain", format!("{body}\n"));
    let (status, content_type, body) = match &*path {
        "/metrics" => {
            match blocking(move || observe::metrics(&server.observer, &server.store)).await {
                Ok(Ok(metrics)) => (StatusCode::OK, OPEN_METRICS, metrics),
                _ => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics"),
            }
        }
        "/readyz" if draining => text(StatusCode::SERVICE_UNAVAILABLE, "shutting down"),
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
        _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}
