//! `/json`, as envoyproxy/ratelimit answers it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use prost::Message;
use tonic::{Code, Status};

use super::call::{Format, Unary};
use super::connection::Connection;
use super::plain;
use crate::envoy::proto::RateLimitResponse;
use crate::envoy::proto::rate_limit_response::Code::OverLimit;

pub(super) async fn answer(
    State(method): State<Arc<Unary>>,
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let answer = method.call(&connection, &head.headers, body, Format::Json).await;
    let respond = |answer: bytes::Bytes| {
        let is_over =
            RateLimitResponse::decode(&*answer).is_ok_and(|it| it.overall_code() == OverLimit);
        let status = if is_over { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
        Ok((status, method.respond(&connection, answer, Format::Json)?).into_response())
    };
    answer.and_then(respond).unwrap_or_else(failure)
}

/// The original answers 400 for every error, with no cause. Its body is kept, so the cause is in a header.
fn failure(error: Status) -> Response {
    let (status, text) = match error.code() {
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "Unauthorized"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "Forbidden"),
        _ => (StatusCode::BAD_REQUEST, "Bad Request"),
    };
    let cause = error.message().chars().map(|it| if matches!(it, ' '..='~') { it } else { '?' });
    ([("x-limiterd-error", cause.collect::<String>())], plain(status, text)).into_response()
}
