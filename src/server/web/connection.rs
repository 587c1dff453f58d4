//! One connection of the HTTP port: its handshake, its bounds and its end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::response::Response;
use http::{HeaderValue, Request, StatusCode, Version, header};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use limiter_store::Author;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tower::Service;

use super::lingering::Lingering;
use super::{Routes, checks, plain};
use crate::auth::Peer;
use crate::server::budget::{Account, CALL_BYTES};
use crate::server::listener::{Io, Port};
use crate::server::newcomers::Newcomer;
use crate::server::tls::subject;
use crate::server::{Apis, Limits, Server, wire};
use crate::service::ACCOUNT;

/// A proxy passes on all of an end user's headers, cookies too.
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 1000;
/// What HTTP/2 counts for each header besides its text. HTTP/1 takes less.
const HEADER_OVERHEAD: usize = 32;
/// How long a connection that has been asked to close may go on with no call in progress.
const GRACE: Duration = Duration::from_secs(1);

/// What the calls of one connection share. Each request has it as an extension.
pub(super) struct Connection {
    pub(super) server: Arc<Server>,
    pub(super) routes: Routes,
    pub(super) peer: Peer,
    pub(super) account: Arc<Account>,
    /// Whether the latest request has a body that has not been read to its end.
    pub(super) has_unread_body: AtomicBool,
    /// Cancelled at shutdown, or to close this one alone.
    closing: CancellationToken,
    is_old_at: Option<Instant>,
    activity: Mutex<Activity>,
}

struct Activity {
    calls: usize,
    last_ended: Instant,
}

/// A call that is in progress until this is dropped.
struct InProgress<'a>(&'a Mutex<Activity>);

pub(in crate::server) async fn serve(
    mut stream: Box<dyn Io>,
    mut peer: Author,
    routes: Routes,
    closing: CancellationToken,
    newcomer: Arc<Newcomer>,
) -> anyhow::Result<()> {
    let server = routes.router.server.clone();
    let (limits, now) = (server.limits, Instant::now());
    if let (Some(tls), Apis::All) = (&server.tls, server.apis) {
        let handshake = tls.acceptor(routes.port).accept(stream);
        let Some(secured) = closing.run_until_cancelled(handshake).await else { return Ok(()) };
        let secured = secured?;
        (peer.subject, stream) = (subject(&secured), Box::new(secured) as _);
    }
    let connection = Arc::new(Connection {
        account: Account::open(server.budget.clone(), routes.seats.clone()),
        has_unread_body: AtomicBool::new(false),
        is_old_at: limits.pick_age().map(|age| now + age),
        activity: Mutex::new(Activity { calls: 0, last_ended: now }),
        server,
        routes,
        peer: peer.into(),
        closing,
    });
    let service = service_fn(|request| {
        newcomer.has_spoken();
        ACCOUNT.scope(connection.account.clone(), connection.clone().answer(request))
    });
    let settings = settings(limits);
    let mut serving =
        pin!(settings.serve_connection(TokioIo::new(Lingering::new(stream)), service));
    // One that sends its headers slowly, or has stopped reading, is idle too.
    let must_close = connection.closing.run_until_cancelled(connection.idle_for(limits.keep_alive));
    tokio::select! {
        biased;
        _ = &mut serving => return Ok(()),
        _ = must_close => serving.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        biased;
        _ = serving => {}
        () = connection.idle_for(GRACE) => {}
    }
    Ok(())
}

fn settings(limits: Limits) -> Builder<TokioExecutor> {
    // These only bound what is buffered. `answer` has the exact limit, for both protocols alike.
    let most = MAX_HEADER_BYTES + MAX_HEADERS * HEADER_OVERHEAD;
    let mut settings = Builder::new(TokioExecutor::new());
    settings.http1().max_buf_size(most).max_headers(MAX_HEADERS);
    settings
        .http2()
        .max_header_list_size(most as u32)
        .max_concurrent_streams(wire::MAX_STREAMS)
        .initial_stream_window_size(wire::STREAM_WINDOW)
        .initial_connection_window_size(wire::CONNECTION_WINDOW)
        .max_send_buf_size(wire::SEND_BUFFER)
        .max_pending_accept_reset_streams(wire::MAX_STREAMS as usize)
        .timer(TokioTimer::new())
        .keep_alive_interval(limits.keep_alive)
        .keep_alive_timeout(limits.patience());
    settings
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        let (_call, mut held) = (InProgress::begin(&self.activity), self.account.hold(0));
        let (mut head, body) = request.into_parts();
        let (version, target) = (head.version, head.uri.path_and_query());
        let headers = head.headers.iter().map(|(name, it)| name.as_str().len() + it.len());
        let bytes = headers.sum::<usize>() + target.map_or(0, |it| it.as_str().len());
        self.has_unread_body.store(!body.is_end_stream(), Relaxed);
        let serves_checks = self.server.apis == Apis::All && self.routes.port == Port::Http;
        let mut response = if bytes > MAX_HEADER_BYTES {
            let problem =
                format!("the headers must be at most {MAX_HEADER_BYTES} bytes, got {bytes}");
            plain(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &problem)
        } else if let Err(full) = held.try_resize(CALL_BYTES + bytes) {
            plain(StatusCode::SERVICE_UNAVAILABLE, full.message())
        } else if serves_checks && head.uri.path().starts_with(checks::PATH) {
            drop(body);
            checks::answer(&self.routes.router, &self.peer, &head).await
        } else {
            // HTTP/2 has the host in the target.
            if let Some(Ok(host)) = head.uri.authority().map(|it| it.as_str().parse()) {
                head.headers.insert(header::HOST, host);
            }
            head.extensions.insert(self.clone());
            let answering = self.routes.others.clone().call(Request::from_parts(head, body));
            Box::pin(answering).await?
        };
        // An old connection is told so with an answer. To close between two calls could lose the second.
        let is_old = self.is_old_at.is_some_and(|it| it <= Instant::now());
        // Under HTTP/1, a next request would be taken for a body that was announced and never sent.
        if version != Version::HTTP_2 && (is_old || self.has_unread_body.load(Relaxed)) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        } else if is_old {
            self.closing.cancel();
        }
        Ok(response)
    }

    /// Completes when no call has been in progress for this long, counted from now at the earliest.
    async fn idle_for(&self, time: Duration) {
        let mut due = Instant::now() + time;
        while due > Instant::now() {
            sleep_until(due).await;
            let Activity { calls, last_ended } = *self.activity.lock();
            due = if calls > 0 { Instant::now() } else { last_ended } + time;
        }
    }
}

impl<'a> InProgress<'a> {
    fn begin(activity: &'a Mutex<Activity>) -> Self {
        activity.lock().calls += 1;
        Self(activity)
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        let mut activity = self.0.lock();
        *activity = Activity { calls: activity.calls - 1, last_ended: Instant::now() };
    }
}
