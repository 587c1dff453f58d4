use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::decision::{balance, decision, duration};
use crate::proto::{self, limiter_client::LimiterClient};
use crate::{Balance, Batch, Builder, Decision, Error, ErrorKind, Request};

/// How often a call that never began is sent again. Once is enough unless connections are very young.
const RESENDS: usize = 4;

/// A connection to a daemon. Clones share it, and it reconnects by itself.
#[derive(Clone, Debug)]
pub struct Client {
    stub: LimiterClient<Channel>,
    pub(crate) address: Arc<str>,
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
        self.call(request.into().0, async |mut stub, it| stub.allow(it).await).await.map(decision)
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

    /// Counts the request's cost, even past the limit.
    pub async fn charge(&self, request: impl Into<Request>) -> Result<Balance, Error> {
        let proto::AllowRequest { key, now_sec, policy, cost, .. } = for_real(request.into())?;
        let request = proto::ChargeRequest { key, now_sec, policy, cost };
        let it = self.call(request, async |mut stub, it| stub.charge(it).await).await?;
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
        let it = self.call(request, async |mut stub, it| stub.refund(it).await).await?;
        Ok(balance(it.remaining(), it.reset_after_sec, it.decided_at_sec, it.degraded))
    }

    /// Makes a key the same as a new one.
    pub async fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        let request = proto::ResetKeyRequest { key: key.into(), policy: policy.into() };
        self.call(request, async |mut stub, it| stub.reset_key(it).await).await.map(drop)
    }

    async fn batch(
        &self,
        requests: Vec<proto::AllowRequest>,
        all_or_nothing: bool,
    ) -> Result<Batch, Error> {
        let request = proto::AllowBatchRequest { requests, all_or_nothing };
        let response = self.call(request, async |mut stub, it| stub.allow_batch(it).await).await?;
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

    /// Makes one call, within the deadline.
    pub(crate) async fn call<M: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        message: M,
        method: impl Fn(LimiterClient<Channel>, tonic::Request<M>) -> F,
    ) -> Result<T, Error> {
        let send = |message| method(self.stub.clone(), self.signed(message));
        let attempts = async {
            for _ in 0..RESENDS {
                match send(message.clone()).await {
                    Err(status) if never_began(&status) => {}
                    outcome => return outcome,
                }
            }
            send(message).await
        };
        let response =
            tokio::time::timeout(self.timeout, attempts).await.map_err(|_| self.late())?;
        response.map(Response::into_inner).map_err(|it| Error::from_status(&self.address, &it))
    }

    fn signed<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }

    pub(crate) fn late(&self) -> Error {
        let message = format!("limiterd at {} gave no answer in {:?}", self.address, self.timeout);
        Error::new(ErrorKind::DeadlineExceeded, message)
    }
}

/// Whether the daemon cannot have seen the call, as when it met a connection that was closing.
fn never_began(status: &Status) -> bool {
    let mut causes = std::iter::successors(status.source(), |&error| error.source());
    causes.any(|cause| {
        let turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
            || cause.downcast_ref().is_some_and(turned_away)
    })
}

fn for_real(request: Request) -> Result<proto::AllowRequest, Error> {
    if request.0.dry_run {
        return Err(Error::new(ErrorKind::InvalidArgument, "a charge or refund has no dry run"));
    }
    Ok(request.0)
}
