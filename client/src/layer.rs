use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use tonic::Status;
use tower::{Layer, Service};

use crate::{Client, ErrorKind, Pipeline, Request};

/// What to do with a request when limiterd gives no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Fail open: serve it.
    Allow,
    /// Fail closed: answer 503, or `UNAVAILABLE` to gRPC.
    Deny,
}

type Ask = dyn Fn(&Parts) -> Option<Request> + Send + Sync;

/// Asks limiterd before each request of an axum or tonic server.
///
/// A denied request gets 429, or `RESOURCE_EXHAUSTED` if it is gRPC. An allowed one first waits out
/// any pacing delay. Both get the daemon's [headers](crate::Decision::http_headers). A key
/// that limiterd refuses, such as one that is too long, gets 400 even when failing open.
#[derive(Clone)]
pub struct RateLimitLayer {
    pipeline: Pipeline,
    on_error: OnError,
    ask: Arc<Ask>,
}

impl RateLimitLayer {
    /// `ask` says what to ask for each request, or `None` to let it by unasked.
    /// It must be called inside a tokio runtime.
    pub fn new(
        client: &Client,
        on_error: OnError,
        ask: impl Fn(&Parts) -> Option<Request> + Send + Sync + 'static,
    ) -> Self {
        Self { pipeline: client.pipeline(), on_error, ask: Arc::new(ask) }
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: Arc::new(self.clone()) }
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone)]
pub struct RateLimit<S> {
    inner: S,
    layer: Arc<RateLimitLayer>,
}

impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &str = S::NAME;
}

impl<S, In, Out> Service<http::Request<In>> for RateLimit<S>
where
    S: Service<http::Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Out>, S::Error>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        // The service that was made ready is the one to call.
        let spare = self.inner.clone();
        let (mut inner, layer) = (std::mem::replace(&mut self.inner, spare), self.layer.clone());
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let (refusal, headers) = match (layer.ask)(&parts) {
                Some(request) => layer.judge(request).await,
                None => (None, Vec::new()),
            };
            let mut response = match refusal {
                None => inner.call(http::Request::from_parts(parts, body)).await?,
                Some((_, status)) if is_grpc(&parts) => status.into_http(),
                Some((code, _)) => {
                    let mut response = Response::default();
                    *response.status_mut() = code;
                    response
                }
            };
            for (name, value) in headers {
                if let (Ok(name), Ok(value)) =
                    (HeaderName::try_from(name), HeaderValue::try_from(value))
                {
                    response.headers_mut().append(name, value);
                }
            }
            Ok(response)
        })
    }
}

type Refusal = (StatusCode, Status);

impl RateLimitLayer {
    async fn judge(&self, request: Request) -> (Option<Refusal>, Vec<(String, String)>) {
        let refusal = match self.pipeline.allow(request.with_headers()).await {
            Ok(decision) => {
                if !decision.delay.is_zero() {
                    tokio::time::sleep(decision.delay).await;
                }
                let denial = (!decision.allowed).then(|| {
                    (StatusCode::TOO_MANY_REQUESTS, Status::resource_exhausted("rate limited"))
                });
                return (denial, decision.http_headers);
            }
            Err(error) if error.kind() == ErrorKind::InvalidArgument => {
                Some((StatusCode::BAD_REQUEST, Status::invalid_argument(error.to_string())))
            }
            Err(_) => (self.on_error == OnError::Deny).then(|| {
                (StatusCode::SERVICE_UNAVAILABLE, Status::unavailable("the rate limiter is down"))
            }),
        };
        (refusal, Vec::new())
    }
}

fn is_grpc(request: &Parts) -> bool {
    let content_type = request.headers.get(header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
