//! Turning away requests that are not gRPC.
//!
//! gRPC gives its errors under HTTP's 200, which a proxy that was pointed at this port by mistake takes for "allow".

use http::{HeaderValue, Method, Request, Response, StatusCode, header};

use crate::server::web::CHECKS_PATH;

/// How an HTTP/2 connection starts.
pub(super) const HTTP2_START: [u8; 4] = *b"PRI ";

/// The answer to a connection that starts otherwise. nginx would read HTTP/2's own as a 200 in HTTP/0.9.
pub(super) fn http1_refusal() -> String {
    let body = "this is limiterd's gRPC port; checks and JSON are served on --http-listen\n";
    let headers =
        format!("content-type: text/plain\r\ncontent-length: {}\r\nconnection: close", body.len());
    format!("HTTP/1.1 415 Unsupported Media Type\r\n{headers}\r\n\r\n{body}")
}

pub(super) fn refusal<B>(request: &Request<B>) -> Option<Response<()>> {
    let kind = request.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let is_grpc = matches!(
        kind.and_then(|it| it.strip_prefix(b"application/grpc")),
        Some([] | [b'+' | b';', ..])
    );
    // Envoy passes an end user's method and content type on to a check.
    let is_check = request.uri().path().starts_with(CHECKS_PATH);
    let response = match (is_grpc && !is_check, request.method() == Method::POST) {
        (true, true) => return None,
        (true, false) => {
            Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).header(header::ALLOW, "POST")
        }
        (false, _) => Response::builder().status(StatusCode::UNSUPPORTED_MEDIA_TYPE),
    };
    response.body(()).ok()
}
