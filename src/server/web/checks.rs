//! `/check/NAME`, which a proxy's auth hook asks about each of its end users' requests.
//!
//! A verdict has no body, since nginx closes its connection rather than read one.

use axum::response::{AppendHeaders, IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use limiter_core::policy::IpRange;
use limiter_core::strategy::Micros;
use limiter_core::text::Quoted;
use percent_encoding::percent_decode_str;

use super::plain;
use crate::check::{FORWARDED_FOR, ForwardedRequest, Part, Refusal, Verdict, hops_in};
use crate::server::router::Router;

pub(super) const PATH: &str = "/check/";

/// `Authorization` is the end user's.
const TOKEN: HeaderName = HeaderName::from_static("x-limiterd-token");
const REFUSAL: HeaderName = HeaderName::from_static("x-limiterd-refusal");
const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

/// The end user's request, as the proxy's headers tell of it.
struct Forwarded<'a> {
    headers: &'a HeaderMap,
    peer: &'a str,
}

impl ForwardedRequest for Forwarded<'_> {
    fn raw(&self, part: &Part) -> Result<&[u8], Refusal> {
        let values = match part {
            // One on a Unix socket has no address.
            Part::Ip => {
                return IpRange::address(self.peer)
                    .map(|_| self.peer.as_bytes())
                    .ok_or(Refusal::MissingValue);
            }
            Part::Method => self.headers.get_all(METHOD),
            Part::Host => self.headers.get_all(HOST),
            Part::Path => self.headers.get_all(URI),
            Part::Header(name) => self.headers.get_all(name),
        };
        // HTTP/2 keeps the spaces around a value, which a server behind the proxy would drop.
        let mut values = values.iter().map(|it| it.as_bytes().trim_ascii());
        match (values.next(), values.next()) {
            (_, Some(_)) => Err(Refusal::RepeatedHeader),
            (None | Some([]), _) => Err(Refusal::MissingValue),
            (Some(value), _) => Ok(value),
        }
    }

    fn hops(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.headers.get_all(FORWARDED_FOR).into_iter().rev();
        lines.flat_map(|line| hops_in(line.as_bytes()))
    }
}

pub(super) async fn answer(router: &Router, peer: &str, head: &Parts) -> Response {
    let server = &router.server;
    if !server.access.admits_caller(|| head.headers.get(TOKEN)?.to_str().ok()) {
        return plain(StatusCode::UNAUTHORIZED, "a check needs a token in X-Limiterd-Token");
    }
    let name = head.uri.path().strip_prefix(PATH).unwrap_or_default();
    let name = percent_decode_str(name).decode_utf8_lossy();
    let forwarded = Forwarded { headers: &head.headers, peer };
    let Some((outcome, deny_status)) =
        server.checks.decide(&name, &router.service, &forwarded).await
    else {
        return plain(
            StatusCode::NOT_FOUND,
            &format!("no check or policy is named {}", Quoted(&name)),
        );
    };
    let denied = StatusCode::from_u16(deny_status).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
    let Verdict { allowed, delay, headers } = match outcome {
        Ok(verdict) => verdict,
        Err(refusal) => return (denied, [(REFUSAL, refusal.label())]).into_response(),
    };
    if allowed && delay > Micros::ZERO {
        tokio::time::sleep(delay.into()).await;
    }
    (if allowed { StatusCode::OK } else { denied }, AppendHeaders(headers)).into_response()
}
