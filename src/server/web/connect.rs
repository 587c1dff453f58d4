//! The usage calls as the [Connect protocol](https://connectrpc.com/docs/protocol) has them, which is
//! also what `curl` can send.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::call::{Format, Unary};
use super::connection::Connection;
use crate::server::ending::RESUMABLE;
use crate::server::wire::deadline::passed;
use crate::service::DEADLINE;

const FORMATS: [Format; 2] = [Format::Json, Format::Proto];

pub(super) async fn answer(
    State(method): State<Arc<Unary>>,
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let Some(format) = format(&head.headers) else {
        let accepted = FORMATS.map(Format::content_type).join(", ");
        let error =
            failure(Status::invalid_argument(format!("content-type must be one of {accepted}")));
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, [("accept-post", accepted)], error)
            .into_response();
    };
    let call = method.call(&connection, &head.headers, body, format);
    // As with gRPC, a timeout that cannot be read is no deadline.
    let millis =
        head.headers.get("connect-timeout-ms").and_then(|it| it.to_str().ok()?.parse().ok());
    let answer = match millis.map(Duration::from_millis) {
        None => call.await,
        Some(Duration::ZERO) => Err(passed()),
        Some(time) => {
            let call = DEADLINE.scope(Instant::now().checked_add(time), call);
            timeout(time, call).await.unwrap_or_else(|_| Err(passed()))
        }
    };
    answer.and_then(|it| method.respond(&connection, it, format)).unwrap_or_else(|error| {
        ([(header::ACCEPT_ENCODING, "identity")], failure(error)).into_response()
    })
}

pub(super) async fn unknown_method() -> Response {
    let error = Status::unimplemented(
        "only Credit and the usage calls that take one message are served over HTTP",
    );
    (StatusCode::NOT_FOUND, failure(error)).into_response()
}

fn format(headers: &HeaderMap) -> Option<Format> {
    let name = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
    FORMATS.into_iter().find(|it| name.eq_ignore_ascii_case(it.content_type()))
}

fn failure(error: Status) -> Response {
    let (code, status) = match error.code() {
        Code::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
        Code::FailedPrecondition => ("failed_precondition", StatusCode::BAD_REQUEST),
        Code::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
        Code::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
        Code::NotFound => ("not_found", StatusCode::NOT_FOUND),
        Code::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
        Code::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
        Code::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        Code::DeadlineExceeded => ("deadline_exceeded", StatusCode::GATEWAY_TIMEOUT),
        // No usage call fails in any other way.
        _ => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
    };
    let body = serde_json::json!({ "code": code, "message": error.message() }).to_string();
    let resumable = error.metadata().contains_key(RESUMABLE).then_some([(RESUMABLE, "true")]);
    (status, [(header::CONTENT_TYPE, Format::Json.content_type())], resumable, body).into_response()
}
