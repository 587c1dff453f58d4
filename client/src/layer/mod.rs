//! Middleware for axum and tonic servers, and what its two layers share: turning a verdict into a response.

mod address;
mod lease;
mod outgoing;
mod rate_limit;

use std::pin::Pin;

pub use address::client_address;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
pub use lease::{LeaseLayer, Leased, LeasedBody};
pub use outgoing::{Denied, Outgoing, OutgoingLayer};
pub use rate_limit::{RateLimit, RateLimitLayer};
use tonic::Status;

use crate::{Batch, Client, Error, ErrorKind, OnError, Request};

type Ask = dyn Fn(&Parts) -> Option<Request> + Send + Sync;

type Responding<Body, E> = Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>;

/// What becomes of one request. The default lets it by.
#[derive(Default)]
struct Verdict {
    refusal: Option<(StatusCode, Status)>,
    headers: Vec<(String, String)>,
}

impl Verdict {
    /// Turns an answer into a response's status and headers, after waiting out any pacing delay.
    async fn new(answer: Result<Batch, Error>, on_error: OnError) -> Self {
        let refusal = match answer {
            Ok(batch) => {
                if !batch.delay.is_zero() {
                    tokio::time::sleep(batch.delay).await;
                }
                let refusal = (!batch.allowed).then(|| {
                    (StatusCode::TOO_MANY_REQUESTS, Status::resource_exhausted("rate limited"))
                });
                return Self { refusal, headers: batch.http_headers };
            }
            Err(error) if error.kind() == ErrorKind::InvalidArgument => {
                Some((StatusCode::BAD_REQUEST, Status::invalid_argument(error.to_string())))
            }
            Err(error) => (!on_error.allows(&error)).then(|| {
                (StatusCode::SERVICE_UNAVAILABLE, Status::unavailable("the rate limiter is down"))
            }),
        };
        Self { refusal, headers: Vec::new() }
    }

    /// Refuses the request or has `inner` serve it, and adds the headers.
    async fn respond<S, In, Out>(
        self,
        mut inner: S,
        parts: Parts,
        body: In,
    ) -> Result<Response<Out>, S::Error>
    where
        S: tower::Service<http::Request<In>, Response = Response<Out>>,
        Out: Default,
    {
        let mut response = match self.refusal {
            None => inner.call(http::Request::from_parts(parts, body)).await?,
            Some((_, status)) if is_grpc(&parts) => status.into_http(),
            Some((code, _)) => {
                let mut response = Response::default();
                *response.status_mut() = code;
                response
            }
        };
        for (name, value) in self.headers {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                response.headers_mut().append(name, value);
            }
        }
        Ok(response)
    }
}

/// A layer goes by its own [`OnError`], so its client must give it the error.
fn giving_errors(client: &Client) -> Client {
    Client { on_error: None, ..client.clone() }
}

/// The service that was made ready is the one to call, so a clone takes its place.
fn take_ready<S: Clone>(inner: &mut S) -> S {
    let spare = inner.clone();
    std::mem::replace(inner, spare)
}

fn is_grpc(request: &Parts) -> bool {
    let content_type = request.headers.get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
