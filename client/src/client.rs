use std::sync::Arc;
use std::time::Duration;

use tokio_stream::{Stream, StreamExt};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::decision::{balance, decision, duration};
use crate::proto::{self, limiter_client::LimiterClient};
use crate::{Balance, Batch, Builder, Decision, Error, ErrorKind, Request};

/// A connection to a daemon. Clones share it, and it reconnects by itself.
#[derive(Clone, Debug)]
pub struct Client {
    stub: LimiterClient<Channel>,
    address: Arc<str>,
    pub(crate) timeout: Duration,
    authorization: Option<AsciiMetadataValue>,
}

impl Client {
    /// Connects to `HOST:PORT`, `https://HOST:PORT` or `unix:PATH`, with the defaults.
    pub async fn connect(address: impl Into<String>) -> Result<Self, Error> {
        Self::builder(address).connect().await
    }

    /// Sets up a connection with another deadline, a token or TLS.
    pub fn builder(address: impl Into<String>) -> Builder {
        Builder::new(address.into())
    }

    /// Decides one request, and counts it if it is allowed.
    pub async fn allow(&self, request: impl Into<Request>) -> Result<Decision, Error> {
        self.answer(self.stub().allow(self.signed(request.into().0))).await.map(decision)
    }

    /// Decides up to 1,000 requests in order, each by itself.
    pub async fn allow_each(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch, Error> {
        self.batch(requests.into_iter().map(|it| it.0).collect(), false).await
    }

    /// Decides up to 1,000 requests as one: all are counted, or none.
    pub async fn allow_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch, Error> {
        self.batch(requests.into_iter().map(|it| it.0).collect(), true).await
    }

    /// Answers a stream of requests in order. The deadline is for opening it.
    pub async fn allow_stream<S: Stream<Item = Request> + Send + 'static>(
        &self,
        requests: S,
    ) -> Result<impl Stream<Item = Result<Decision, Error>> + Send + Unpin + use<S>, Error> {
        let requests = self.signed(requests.map(|request| request.0));
        let responses = self.answer(self.stub().allow_stream(requests)).await?;
        let address = self.address.clone();
        Ok(responses
            .map(move |it| it.map(decision).map_err(|it| Error::from_status(&address, &it))))
    }

    /// Counts the request's cost, even past the limit.
    pub async fn charge(&self, request: impl Into<Request>) -> Result<Balance, Error> {
        let proto::AllowRequest { key, now_sec, policy, cost, .. } = for_real(request.into())?;
        let request = self.signed(proto::ChargeRequest { key, now_sec, policy, cost });
        let it = self.answer(self.stub().charge(request)).await?;
        Ok(balance(it.remaining(), it.reset_after_sec, it.decided_at_sec, it.degraded))
    }

    /// Gives back up to the request's cost: what was counted at `charged_at`, which is a
    /// `decided_at`, or else the newest usage.
    pub async fn refund(
        &self,
        request: impl Into<Request>,
        charged_at: Option<Duration>,
    ) -> Result<Balance, Error> {
        let proto::AllowRequest { key, now_sec, policy, cost, .. } = for_real(request.into())?;
        let charged_at_sec = charged_at.map(|time| time.as_secs_f64());
        let request = proto::RefundRequest { key, now_sec, policy, cost, charged_at_sec };
        let it = self.answer(self.stub().refund(self.signed(request))).await?;
        Ok(balance(it.remaining(), it.reset_after_sec, it.decided_at_sec, it.degraded))
    }

    /// Makes a key the same as a new one.
    pub async fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        let request = proto::ResetKeyRequest { key: key.into(), policy: policy.into() };
        self.answer(self.stub().reset_key(self.signed(request))).await.map(drop)
    }

    async fn batch(
        &self,
        requests: Vec<proto::AllowRequest>,
        all_or_nothing: bool,
    ) -> Result<Batch, Error> {
        let request = self.signed(proto::AllowBatchRequest { requests, all_or_nothing });
        let response = self.answer(self.stub().allow_batch(request)).await?;
        Ok(Batch {
            allowed: response.allowed(),
            retry_after: response.retry_after_sec.map(duration),
            decisions: response.responses.into_iter().map(decision).collect(),
        })
    }

    pub(crate) fn new(
        channel: Channel,
        address: &str,
        timeout: Duration,
        authorization: Option<AsciiMetadataValue>,
    ) -> Self {
        Self { stub: LimiterClient::new(channel), address: address.into(), timeout, authorization }
    }

    pub(crate) fn stub(&self) -> LimiterClient<Channel> {
        self.stub.clone()
    }

    pub(crate) fn signed<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }

    pub(crate) async fn answer<T>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        let response = tokio::time::timeout(self.timeout, call).await.map_err(|_| self.late())?;
        response.map(Response::into_inner).map_err(|it| Error::from_status(&self.address, &it))
    }

    pub(crate) fn late(&self) -> Error {
        let message = format!("limiterd at {} gave no answer in {:?}", self.address, self.timeout);
        Error::new(ErrorKind::DeadlineExceeded, message)
    }
}

fn for_real(request: Request) -> Result<proto::AllowRequest, Error> {
    if request.0.dry_run {
        return Err(Error::new(ErrorKind::InvalidArgument, "a charge or refund has no dry run"));
    }
    Ok(request.0)
}
