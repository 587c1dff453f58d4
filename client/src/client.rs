use std::sync::Arc;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;

use crate::daemons::Daemons;
use crate::decision::{balance, decision, duration, pairs};
use crate::proto::limiter_client::LimiterClient;
use crate::{Balance, Batch, Builder, Decision, Error, ErrorKind, OnError, Request, proto};

/// A connection to a daemon, or to several. Clones share it, and it reconnects by itself.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) daemons: Arc<Daemons>,
    pub(crate) timeout: Duration,
    pub(crate) retries: bool,
    pub(crate) on_error: Option<OnError>,
    pub(crate) authorization: Option<AsciiMetadataValue>,
}

impl Client {
    /// Connects to `HOST:PORT`, `https://HOST:PORT` or `unix:PATH`, with the defaults.
    pub async fn connect(address: impl Into<String>) -> Result<Self, Error> {
        Self::builder(address).connect().await
    }

    /// Sets up a service's client: for `LIMITERD_ADDR` with `LIMITERD_TOKEN`, with a deadline of 250 ms, and
    /// [failing open](Builder::on_error).
    pub fn from_env() -> Builder {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
        let builder = Self::builder(variable("LIMITERD_ADDR").unwrap_or("127.0.0.1:50051".into()));
        let builder = builder.timeout(Duration::from_millis(250)).on_error(OnError::Allow);
        variable("LIMITERD_TOKEN").iter().fold(builder, |builder, it| builder.token(it.trim()))
    }

    /// Sets up a connection with another deadline, retries, a token or TLS. Several daemons of one fleet have commas
    /// between them.
    pub fn builder(address: impl Into<String>) -> Builder {
        Builder::new(&address.into())
    }

    /// Decides one request, and counts it if it is allowed.
    pub async fn allow(&self, request: impl Into<Request>) -> Result<Decision, Error> {
        let request = *self.identified(request.into()).0;
        let method = async |mut stub: LimiterClient<_>, it| stub.allow(it).await;
        if request.max_wait_sec == 0.0 {
            let answer = self.repeatable_call(request, method).await;
            return answer.map(decision).or_else(|error| self.unanswered(error));
        }
        let message = |max_wait_sec| proto::AllowRequest { max_wait_sec, ..request.clone() };
        // Boxed, or its size would slow the calls that do not wait.
        match Box::pin(self.waiting_call(request.max_wait_sec, message, method)).await {
            Ok((response, before)) => {
                let decision = decision(response);
                Ok(Decision { waited: decision.waited + before, ..decision })
            }
            Err(error) => self.unanswered(error),
        }
    }

    /// Decides up to 1,000 requests in order, each by itself.
    pub async fn allow_each(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch, Error> {
        self.batch(requests.into_iter().map(|it| *self.identified(it).0).collect(), false).await
    }

    /// Decides up to 1,000 requests as one: all are counted, or none. It waits for the longest
    /// [`max_wait`](Request::max_wait) among them.
    pub async fn allow_all(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Batch, Error> {
        self.batch(requests.into_iter().map(|it| *self.identified(it).0).collect(), true).await
    }

    /// Counts the request's cost, even past the limit. It is resent under one id until the deadline.
    pub async fn charge(&self, request: impl Into<Request>) -> Result<Balance, Error> {
        let request = self.to_charge(request.into())?;
        let it = self
            .retrying()
            .repeatable_call(request, async |mut stub, it| stub.charge(it).await)
            .await?;
        Ok(balance!(it, it.crossed))
    }

    /// Gives back up to the request's cost: what was counted at `charged_at`, which is a
    /// `decided_at`, or else the newest usage.
    ///
    /// With the [id](Request::request_id) and the whole cost of a call, it undoes that call, so that a retry is decided afresh.
    pub async fn refund(
        &self,
        request: impl Into<Request>,
        charged_at: Option<Duration>,
    ) -> Result<Balance, Error> {
        let request = self.to_refund(request.into(), charged_at)?;
        let it = self
            .retrying()
            .repeatable_call(request, async |mut stub, it| stub.refund(it).await)
            .await?;
        Ok(balance!(it, Vec::new()))
    }

    /// Makes a key the same as a new one, but for its credit and its past periods.
    pub async fn reset_key(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.reset_key_with_note(policy, key, "").await
    }

    /// The same, with a `note` for the audit log.
    pub async fn reset_key_with_note(
        &self,
        policy: &str,
        key: &str,
        note: &str,
    ) -> Result<(), Error> {
        let request =
            proto::ResetKeyRequest { key: key.into(), policy: policy.into(), note: note.into() };
        self.call(request, async |mut stub, it| stub.reset_key(it).await).await.map(drop)
    }

    async fn batch(
        &self,
        mut requests: Vec<proto::AllowRequest>,
        all_or_nothing: bool,
    ) -> Result<Batch, Error> {
        let asked = requests.iter_mut().map(|request| std::mem::take(&mut request.with_headers));
        let with_headers = asked.filter(|asked| *asked).count() > 0;
        let waits = requests.iter_mut().map(|request| std::mem::take(&mut request.max_wait_sec));
        let max_wait_sec = waits.fold(0.0, f64::max);
        let request =
            proto::AllowBatchRequest { requests, all_or_nothing, with_headers, max_wait_sec };
        let method = async |mut stub: LimiterClient<_>, it| stub.allow_batch(it).await;
        let count = request.requests.len();
        let answer = if max_wait_sec == 0.0 {
            self.repeatable_call(request, method).await.map(|it| (it, Duration::ZERO))
        } else {
            let message =
                |max_wait_sec| proto::AllowBatchRequest { max_wait_sec, ..request.clone() };
            Box::pin(self.waiting_call(max_wait_sec, message, method)).await
        };
        let (response, before) = match answer {
            Ok(answer) => answer,
            Err(error) => return Ok(Batch::of_equals(self.unanswered(error)?, count)),
        };
        let waited = duration(response.waited_sec) + before;
        Ok(Batch {
            allowed: response.allowed(),
            retry_after: response.retry_after_sec.map(duration),
            delay: duration(response.delay_sec),
            waited,
            decisions: response
                .responses
                .into_iter()
                .map(|it| Decision { waited, ..decision(it) })
                .collect(),
            http_headers: pairs(response.headers),
        })
    }

    pub(crate) fn to_charge(&self, request: Request) -> Result<proto::ChargeRequest, Error> {
        let proto::AllowRequest { key, now_sec, policy, cost, tier, options, request_id, .. } =
            self.for_real(request)?;
        Ok(proto::ChargeRequest { key, now_sec, policy, cost, tier, options, request_id })
    }

    pub(crate) fn to_refund(
        &self,
        request: Request,
        charged_at: Option<Duration>,
    ) -> Result<proto::RefundRequest, Error> {
        let proto::ChargeRequest { key, now_sec, policy, cost, tier, options, request_id } =
            self.to_charge(request)?;
        let charged_at_sec = charged_at.map(|time| time.as_secs_f64());
        Ok(proto::RefundRequest {
            key,
            now_sec,
            policy,
            cost,
            charged_at_sec,
            tier,
            options,
            request_id,
        })
    }

    fn for_real(&self, request: Request) -> Result<proto::AllowRequest, Error> {
        if request.0.dry_run {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "a charge or refund has no dry run",
            ));
        }
        Ok(*self.retrying().identified(request).0)
    }

    pub(crate) fn signed<T>(&self, message: T) -> tonic::Request<T> {
        signed(message, self.authorization.as_ref())
    }
}

pub(crate) fn signed<T>(
    message: T,
    authorization: Option<&AsciiMetadataValue>,
) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if let Some(authorization) = authorization {
        request.metadata_mut().insert("authorization", authorization.clone());
    }
    request
}
