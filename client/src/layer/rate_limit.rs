use std::sync::Arc;
use std::task::{Context, Poll};

use http::Response;
use http::request::Parts;
use tower::{Layer, Service};

use super::{OnError, Responding, Verdict, giving_errors, take_ready};
use crate::{Batch, Client, Decision, Error, Pipeline, Request};

type AskAll = dyn Fn(&Parts) -> Vec<Request> + Send + Sync;

/// Asks limiterd before each request of an axum or tonic server.
///
/// A denied request gets 429, or `RESOURCE_EXHAUSTED` if it is gRPC. An allowed one first waits out
/// any pacing delay. Both get the daemon's [headers](Decision::http_headers). A key
/// that limiterd refuses, such as one that is too long, gets 400 even when failing open.
///
/// It releases nothing, so a `concurrency` policy takes a [`LeaseLayer`](super::LeaseLayer).
#[derive(Clone)]
pub struct RateLimitLayer {
    client: Client,
    pipeline: Pipeline,
    on_error: OnError,
    ask: Arc<AskAll>,
}

impl RateLimitLayer {
    /// `ask` says what to ask for each request, or `None` to let it by unasked.
    /// It must be called inside a tokio runtime.
    pub fn new(
        client: &Client,
        on_error: OnError,
        ask: impl Fn(&Parts) -> Option<Request> + Send + Sync + 'static,
    ) -> Self {
        Self::all(client, on_error, move |request| ask(request).into_iter().collect())
    }

    /// As [`new`](Self::new), with several limits on each request, of which all are counted or none.
    pub fn all(
        client: &Client,
        on_error: OnError,
        ask: impl Fn(&Parts) -> Vec<Request> + Send + Sync + 'static,
    ) -> Self {
        let client = giving_errors(client);
        Self { pipeline: client.pipeline(), client, on_error, ask: Arc::new(ask) }
    }

    async fn decide(&self, mut requests: Vec<Request>) -> Result<Batch, Error> {
        // The pipeline is far faster, but has no batches and keeps to one daemon.
        if requests.len() == 1 && self.client.daemons.count() == 1 {
            let request = requests.swap_remove(0).with_headers();
            return self.pipeline.allow(request).await.map(|it| Batch::of_equals(it, 0));
        }
        requests.iter().try_for_each(Request::check_size)?;
        let batch = self.client.allow_all(requests.into_iter().map(Request::with_headers)).await?;
        batch.decisions.iter().try_for_each(Decision::check_for_mistake)?;
        Ok(batch)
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
    type Future = Responding<Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let verdict = match (layer.ask)(&parts) {
                requests if requests.is_empty() => Verdict::default(),
                requests => Verdict::new(layer.decide(requests).await, layer.on_error).await,
            };
            verdict.respond(inner, parts, body).await
        })
    }
}
