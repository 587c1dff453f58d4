use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use http::request::Parts;
use http::{Response, StatusCode, header};
use tower::{BoxError, Layer, Service};

use super::{Responding, take_ready};
use crate::failing::log;
use crate::{Client, Decision, Request};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);

/// Keeps an HTTP client's requests to another service's limit.
///
/// It waits for a permit before each, and fails with [`Denied`] if none comes in time. After a 429 with
/// `Retry-After`, every caller with the same key waits that long.
#[derive(Clone)]
pub struct OutgoingLayer {
    client: Client,
    ask: Arc<dyn Fn(&Parts) -> Request + Send + Sync>,
}

/// An outgoing request got no permit.
#[derive(Debug, thiserror::Error)]
#[error("denied by limiterd")]
pub struct Denied(pub Decision);

impl OutgoingLayer {
    /// `ask` says what to ask for each request, with its [`max_wait`](Request::max_wait).
    pub fn new(client: &Client, ask: impl Fn(&Parts) -> Request + Send + Sync + 'static) -> Self {
        Self { client: client.clone(), ask: Arc::new(ask) }
    }
}

impl<S> Layer<S> for OutgoingLayer {
    type Service = Outgoing<S>;

    fn layer(&self, inner: S) -> Outgoing<S> {
        Outgoing { inner, layer: self.clone() }
    }
}

/// A client behind an [`OutgoingLayer`].
#[derive(Clone)]
pub struct Outgoing<S> {
    inner: S,
    layer: OutgoingLayer,
}

impl<S, In, Out> Service<http::Request<In>> for Outgoing<S>
where
    S: Service<http::Request<In>, Response = Response<Out>, Future: Send, Error: Into<BoxError>>,
    S: Clone + Send + 'static,
    In: Send + 'static,
    Out: Send,
{
    type Response = Response<Out>;
    type Error = BoxError;
    type Future = Responding<Out, BoxError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (mut inner, client) = (take_ready(&mut self.inner), self.layer.client.clone());
        let (parts, body) = request.into_parts();
        let asked = (self.layer.ask)(&parts);
        Box::pin(async move {
            let permit = client.acquire(asked.clone()).await?.map_err(Denied)?;
            tokio::time::sleep(permit.decision().delay).await;
            let response =
                inner.call(http::Request::from_parts(parts, body)).await.map_err(Into::into)?;
            if let Some(time) = retry_after(&response)
                && let Err(error) = client.back_off(&asked.0.policy, &asked.0.key, time).await
            {
                log("not backing off", &error);
            }
            Ok(response)
        })
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "the date is another service's, and not the limiter's"
)]
fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let text = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    let time = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    let is_asked_for = response.status() == StatusCode::TOO_MANY_REQUESTS && !time.is_zero();
    is_asked_for.then(|| time.min(LONGEST_BACK_OFF))
}
