//! `/check/NAME`, which a proxy's auth hook asks about each of its end users' requests.
//!
//! A verdict has no body, since nginx closes its connection rather than read one.

use axum::response::{AppendHeaders, IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use limiter_core::strategy::Micros;
use limiter_core::text::Quoted;
use smallvec::SmallVec;
use tonic::Code;

use super::forwarded::Forwarded;
use super::plain;
use crate::auth::{Peer, Role};
use crate::check::{Check, ForwardedRequest, Proxy, Question, Refusal, Verdict};
use crate::server::router::Router;

pub(in crate::server) const PATH: &str = "/check/";

/// `Authorization` is the end user's.
const TOKEN: HeaderName = HeaderName::from_static("x-limiterd-token");
const REFUSAL: HeaderName = HeaderName::from_static("x-limiterd-refusal");
/// The headers of a denial that a page may read.
const EXPOSED: &str = "retry-after, ratelimit, ratelimit-policy, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset";

struct HttpQuestion<'a> {
    head: &'a Parts,
    peer: &'a str,
}

impl Question for HttpQuestion<'_> {
    /// It comes with the time to hold it back for.
    type Response = (Response, Micros);

    fn target(&self) -> &str {
        self.head
            .uri
            .path_and_query()
            .and_then(|it| it.as_str().strip_prefix(PATH))
            .unwrap_or_default()
    }

    fn accounts<'a>(
        &'a self,
        proxy: Option<Proxy>,
        appended: &'a str,
    ) -> SmallVec<[impl ForwardedRequest + Send + Sync; 2]> {
        Forwarded::accounts(self.head, self.peer, proxy, appended)
    }

    fn respond(&self, check: &Check, outcome: Result<Verdict, Refusal>) -> (Response, Micros) {
        let mut denial = match outcome {
            Ok(Verdict { allowed: true, delay, headers }) => {
                return (AppendHeaders(headers).into_response(), delay);
            }
            Ok(Verdict { headers, .. }) => AppendHeaders(headers).into_response(),
            Err(refusal) => [(REFUSAL, refusal.label())].into_response(),
        };
        *denial.status_mut() =
            StatusCode::from_u16(check.deny_status).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        if let Some(origin) = self.head.headers.get(header::ORIGIN) {
            allow_reading(origin, &check.cors_origins, denial.headers_mut());
        }
        (denial, Micros::ZERO)
    }
}

pub(super) async fn answer(router: &Router, peer: &Peer, head: &Parts) -> Response {
    let (server, secret) =
        (&router.server, head.headers.get(TOKEN).and_then(|it| it.to_str().ok()));
    let forbidden =
        || plain(StatusCode::FORBIDDEN, "the token in X-Limiterd-Token is not for this check");
    let caller = match server.auth.admit(("a check", &[Role::Use]), secret, peer) {
        Ok(caller) => caller,
        Err(it) if it.code() == Code::PermissionDenied => return forbidden(),
        Err(_) => {
            return plain(StatusCode::UNAUTHORIZED, "a check needs a token in X-Limiterd-Token");
        }
    };
    let question = HttpQuestion { head, peer: &peer.author.from };
    let Ok(decided) = server.checks.decide(&router.service, &caller, &question).await else {
        return forbidden();
    };
    let Some((response, delay)) = decided else {
        let name = head.uri.path().strip_prefix(PATH).unwrap_or_default();
        let hint = if name.contains('/') {
            "; a check that Envoy asks needs proxy = \"envoy\""
        } else {
            ""
        };
        return plain(
            StatusCode::NOT_FOUND,
            &format!("no check or policy is named {}{hint}", Quoted(name)),
        );
    };
    if delay > Micros::ZERO {
        tokio::time::sleep(delay.into()).await;
    }
    response
}

/// A denial never reaches the application, so it lacks the CORS headers that the application would add.
fn allow_reading(origin: &HeaderValue, allowed: &[String], headers: &mut HeaderMap) {
    let text = HeaderValue::from_static;
    if allowed.iter().any(|it| it == origin) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, text("true"));
        headers.insert(header::VARY, text("origin"));
    } else if allowed.iter().any(|it| it == "*") {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, text("*"));
    } else {
        return;
    }
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, text(EXPOSED));
}
