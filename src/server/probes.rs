//! The metrics port: `/metrics`, `/healthz` and `/readyz`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use limiter_store::blocking;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Listener, Server, descriptors};
use crate::observe::{self, Output};

/// Well under the usual 1,024 file descriptors, which the gRPC port needs too.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// Each connection is for one request, and is closed after this whatever it is doing.
const DEADLINE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Probes {
    server: Arc<Server>,
    has_http: bool,
    /// Held while the metrics are gathered, so that a crowd of scrapes takes one thread.
    gathering: Mutex<()>,
}

struct Connection {
    task: AbortOnDropHandle<()>,
    has_asked: Arc<AtomicBool>,
}

/// A probe that is kept waiting gets a healthy daemon killed. So a new connection never waits for a
/// place: it takes that of the oldest, and first of those that have asked nothing.
pub(super) async fn serve(listener: Listener, server: Arc<Server>, has_http: bool) {
    let probes = Arc::new(Probes { server, has_http, gathering: Mutex::default() });
    let mut open = VecDeque::<Connection>::new();
    loop {
        let accepted = listener.accept().await;
        let lacks_descriptor = !descriptors::can_spare_for_probe(accepted.descriptor());
        let Ok((stream, _)) = accepted.register() else { continue };
        open.retain(|it| !it.task.is_finished());
        if open.len() >= MAX_CONNECTIONS || lacks_descriptor {
            let older_half = open.iter().take(MAX_CONNECTIONS / 2);
            let idle = older_half.map(|it| it.has_asked.load(Relaxed)).position(|asked| !asked);
            open.remove(idle.unwrap_or(0));
        }
        let (probes, has_asked) = (probes.clone(), Arc::new(AtomicBool::new(false)));
        let asked = has_asked.clone();
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            asked.store(true, Relaxed);
            answer(request.uri().path().into(), probes.clone())
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async { _ = timeout(DEADLINE, connection).await });
        open.push_back(Connection { task: AbortOnDropHandle::new(task), has_asked });
        // In a flood of connections, each must be read before later ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn answer(path: String, probes: Arc<Probes>) -> Result<Response<String>, Infallible> {
    let server = probes.server.clone();
    let text = |status, body: &str| (status, "text/plain", format!("{body}\n"));
    let (status, content_type, body) = match &*path {
        "/metrics" => {
            let _turn = probes.gathering.lock().await;
            let (scraped, has_http) = (server.clone(), probes.has_http);
            let more = Box::new(move |out: &mut Output| {
                scraped.refusals.export(out)?;
                scraped.waiting.export(&scraped.store.limiter, out)?;
                scraped.auth.export(out)?;
                scraped.checks.export(&scraped.store.limiter, has_http, out)?;
                scraped.envoy.iter().try_for_each(|it| it.export(out))
            });
            match blocking(move || observe::metrics(&server.observer, &server.store, more)).await {
                Ok(Ok(metrics)) => (StatusCode::OK, OPEN_METRICS, metrics),
                _ => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics"),
            }
        }
        "/readyz" if let Err(cause) = server.check_ready() => {
            text(StatusCode::SERVICE_UNAVAILABLE, &cause.to_string())
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
        _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}
