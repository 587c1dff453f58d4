//! Calls that wait in a daemon's queue.

use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{AllowRequest, AllowResponse, Daemon, PATIENCE, Rpc, eventually, pb};

/// To drop it hangs up.
pub(crate) struct Waiting<T>(AbortOnDropHandle<T>);

impl AllowRequest {
    pub(crate) fn waiting(self, max_wait_sec: f64) -> Self {
        Self { max_wait_sec, ..self }
    }

    pub(crate) fn with_priority(self, priority: &str) -> Self {
        Self { priority: priority.into(), ..self }
    }
}

impl<T> Waiting<T> {
    pub(crate) fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    pub(crate) async fn end(self) -> T {
        tokio::time::timeout(PATIENCE, self.0).await.expect("it is still waiting").unwrap()
    }
}

impl Waiting<Result<AllowResponse, Status>> {
    pub(crate) async fn grant(self) -> AllowResponse {
        let answer = self.end().await.unwrap();
        assert!(answer.allowed() && answer.waited_sec > 0.0, "{answer:?}");
        answer
    }
}

impl Daemon {
    pub(crate) async fn waiters(&self, policy: &str) -> usize {
        self.metric(&format!("waiters{{policy=\"{policy}\"}}")).await as usize
    }

    pub(crate) async fn until_waiters(&self, policy: &str, count: usize) {
        eventually(&format!("{count} wait under {policy}"), async || {
            self.waiters(policy).await == count
        })
        .await;
    }

    /// Starts a `call`, and returns once it is in the queue under `policy`.
    pub(crate) async fn queued<T: Send + 'static>(
        &self,
        policy: &str,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Waiting<T> {
        let (before, call) =
            (self.waiters(policy).await, AbortOnDropHandle::new(tokio::spawn(call)));
        self.until_waiters(policy, before + 1).await;
        Waiting(call)
    }

    /// The same for a `request` that will wait as long as any may.
    pub(crate) async fn waiter(
        &self,
        request: AllowRequest,
    ) -> Waiting<Result<AllowResponse, Status>> {
        let (mut stub, policy) = (self.rpc().stub(), request.policy.clone());
        self.queued(
            &policy,
            async move { Ok(stub.allow(request.waiting(600.0)).await?.into_inner()) },
        )
        .await
    }
}

impl Rpc {
    pub(crate) async fn wait_for_all(
        &self,
        requests: &[AllowRequest],
        max_wait_sec: f64,
    ) -> Result<pb::AllowBatchResponse, Status> {
        let request = pb::AllowBatchRequest {
            requests: requests.into(),
            all_or_nothing: true,
            with_headers: false,
            max_wait_sec,
        };
        Ok(self.stub().allow_batch(request).await?.into_inner())
    }

    /// Returns whether it is degraded.
    pub(crate) async fn back_off(
        &self,
        policy: &str,
        key: &str,
        for_sec: f64,
    ) -> Result<bool, Status> {
        let request = pb::BackOffRequest { policy: policy.into(), key: key.into(), for_sec };
        Ok(self.stub().back_off(request).await?.into_inner().degraded)
    }
}
