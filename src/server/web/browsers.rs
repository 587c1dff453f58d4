//! Keeping other sites out of a daemon that asks for no token.
//!
//! A web page can send a form to any port that its browser reaches, loopback included. It can also point a name of its
//! own at that address, and then read the answers: DNS rebinding. A token stops both, since no page can learn it.

use std::net::IpAddr;

use http::uri::Authority;
use http::{HeaderMap, header};
use tonic::Status;

use super::connection::Connection;
use crate::server::listener::Port;
use crate::server::router::Method;

/// Refuses a call that has no token, unless it is safe without one.
pub(super) fn check_without_token(
    connection: &Connection,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), Status> {
    let is_console = connection.routes.port == Port::Console;
    // A browser names the page in every POST.
    let page =
        headers.get(header::ORIGIN).map(|it| it.to_str().ok()?.split_once("://").map(|it| it.1));
    let is_own = |page| page == host(headers) && is_for_loopback(headers);
    let problem = if is_console && connection.server.auth.has_tokens() {
        return Err(Status::unauthenticated("the console needs a token"));
    } else if !is_console && method.is_admin() {
        "over HTTP this call needs a token, even on loopback; give the daemon --tokens"
    } else if !page.is_none_or(is_own) {
        "a call from another site's page needs a token"
    } else {
        return Ok(());
    };
    Err(Status::permission_denied(problem))
}

/// Whether the request names this machine in a way that no other site can.
pub(super) fn is_for_loopback(headers: &HeaderMap) -> bool {
    host(headers).and_then(|it| it.parse::<Authority>().ok()).is_some_and(|it| {
        let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
        it.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    })
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}
