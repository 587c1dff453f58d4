//! The console's port: the page in `src/console`, and the calls that it makes.

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use http::{HeaderName, HeaderValue, StatusCode, header};

use super::call::Unary;
use super::{browsers, connect, plain};
use crate::grpc;
use crate::server::router::Router;

const CALLS: [&str; 11] = [
    "GetStatus",
    "ListDeniedKeys",
    "ListTimedEntries",
    "InspectKey",
    "GetKey",
    "SetOverride",
    "DeleteOverride",
    "SetAccess",
    "DeleteAccess",
    "Credit",
    "ResetKey",
];

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/", $name), $kind, include_str!(concat!("../../console/", $name)))),+),+]
    };
}

const PAGE: &str = include_str!("../../console/index.html");
/// Each one's path, type and text.
const FILES: &[(&str, &str, &str)] = &files! {
    "text/javascript; charset=utf-8": "actions.js", "api.js", "app.js", "chart.js", "denied.js", "dialog.js", "dom.js", "key.js",
        "overview.js", "panel.js", "timed.js", "words.js", "vendor/uPlot.iife.min.js";
    "text/css; charset=utf-8": "style.css", "vendor/uPlot.min.css";
    "image/svg+xml": "icon.svg";
};

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn routes(router: &Router) -> anyhow::Result<axum::Router> {
    let has_tokens = router.server.auth.has_tokens();
    // Were the page to find this out by trying, each visit would be logged as a refused token.
    let page = PAGE.replace("{has_tokens}", &has_tokens.to_string());
    let mut routes = axum::Router::new().route("/", get(axum::response::Html(page)));
    for (path, kind, text) in FILES {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, *kind)], *text)));
    }
    for call in Unary::all(router, grpc::DESCRIPTOR)? {
        if CALLS.contains(&&*call.method.name) {
            routes = routes.route(call.path(), post(connect::answer).with_state(call.clone()));
        }
    }
    let routes = routes.fallback(async || plain(StatusCode::NOT_FOUND, "the console is at /"));
    Ok(routes.layer(from_fn_with_state(has_tokens, guard)))
}

async fn guard(State(has_tokens): State<bool>, request: Request, next: Next) -> Response {
    let mut response = match has_tokens || browsers::is_for_loopback(request.headers()) {
        true => next.run(request).await,
        false => plain(
            StatusCode::FORBIDDEN,
            "a daemon with no tokens serves its console only as localhost or a loopback address",
        ),
    };
    let headers =
        HEADERS.map(|(name, it)| (HeaderName::from_static(name), HeaderValue::from_static(it)));
    response.headers_mut().extend(headers);
    response
}
