use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use tower::{Layer, Service};

use super::{Ask, OnError, Responding, Verdict, giving_errors, take_ready};
use crate::{Batch, Client, Lease, Request};

/// Holds a [`Lease`] for each request of an axum or tonic server, until the response's body has ended or
/// its caller has gone.
///
/// It refuses requests as a [`RateLimitLayer`](super::RateLimitLayer) does. A response is not cut short
/// if its lease is lost; for that, [acquire](Client::acquire) one in the handler.
#[derive(Clone)]
pub struct LeaseLayer {
    client: Client,
    on_error: OnError,
    ask: Arc<Ask>,
}

impl LeaseLayer {
    /// `ask` says what to ask for each request, or `None` to let it by unasked.
    pub fn new(
        client: &Client,
        on_error: OnError,
        ask: impl Fn(&Parts) -> Option<Request> + Send + Sync + 'static,
    ) -> Self {
        Self { client: giving_errors(client), on_error, ask: Arc::new(ask) }
    }

    async fn acquire(&self, request: Request) -> (Verdict, Option<Lease>) {
        let (answer, lease) = match self.client.acquire(request.with_headers()).await {
            Ok(Ok(lease)) => (Ok(lease.decision().clone()), Some(lease)),
            Ok(Err(denial)) => (Ok(denial), None),
            Err(error) => (Err(error), None),
        };
        (Verdict::new(answer.map(|it| Batch::of_equals(it, 0)), self.on_error).await, lease)
    }
}

impl<S> Layer<S> for LeaseLayer {
    type Service = Leased<S>;

    fn layer(&self, inner: S) -> Leased<S> {
        Leased { inner, layer: Arc::new(self.clone()) }
    }
}

/// A service behind a [`LeaseLayer`].
#[derive(Clone)]
pub struct Leased<S> {
    inner: S,
    layer: Arc<LeaseLayer>,
}

impl<S: tonic::server::NamedService> tonic::server::NamedService for Leased<S> {
    const NAME: &str = S::NAME;
}

impl<S, In, Out> Service<http::Request<In>> for Leased<S>
where
    S: Service<http::Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Default,
{
    type Response = Response<LeasedBody<Out>>;
    type Error = S::Error;
    type Future = Responding<LeasedBody<Out>, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (inner, layer) = (take_ready(&mut self.inner), self.layer.clone());
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let (verdict, lease) = match (layer.ask)(&parts) {
                Some(ask) => layer.acquire(ask).await,
                None => Default::default(),
            };
            let response = verdict.respond(inner, parts, body).await?;
            Ok(response.map(|inner| LeasedBody { inner, lease: lease.map(Box::new) }))
        })
    }
}

pin_project_lite::pin_project! {
    /// A response's body, which holds its request's lease until it ends or is dropped.
    #[derive(Default)]
    pub struct LeasedBody<B> {
        #[pin]
        inner: B,
        lease: Option<Box<Lease>>,
    }
}

impl<B: Body> Body for LeasedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.inner.as_mut().poll_frame(cx));
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || this.inner.is_end_stream() {
            *this.lease = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
