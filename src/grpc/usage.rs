//! The calls that spend and give back.

use std::time::Instant;

use super::{MAX_BATCH, Service, convert, proto};
use crate::limiter::batch::Batch;
use crate::limiter::{
    Action, Call, DEFAULT_POLICY, Error, Micros, Outcome, check_key, check_policy,
};

impl Service {
    pub(super) async fn decide(
        &self,
        request: &proto::AllowRequest,
    ) -> Result<proto::AllowResponse, Error> {
        let started = self.recorder.start();
        let outcome = match self.allow_call(request) {
            Ok(call) => self.store.run(&call).await,
            Err(error) => Err(error),
        };
        self.record(started, std::slice::from_ref(request), std::slice::from_ref(&outcome));
        Ok(convert::response(&outcome?))
    }

    pub(super) async fn decide_batch(
        &self,
        batch: &proto::AllowBatchRequest,
    ) -> Result<proto::AllowBatchResponse, Error> {
        let (started, requests) = (self.recorder.start(), &batch.requests);
        if requests.len() > MAX_BATCH {
            let problem = format!("must be at most {MAX_BATCH}, got {}", requests.len());
            return Err(Error::invalid("requests", problem));
        }
        let calls = requests.iter().map(|request| self.allow_call(request));
        let outcomes = if !batch.all_or_nothing {
            self.store.run_each(calls).await
        } else if requests.windows(2).all(|pair| pair[0].dry_run == pair[1].dry_run) {
            self.store.run_all_or_nothing(Batch::new(calls)).await
        } else {
            let problem = "must be the same throughout an all_or_nothing batch";
            return Err(Error::invalid("dry_run", problem));
        };
        self.record(started, requests, &outcomes);
        Ok(convert::batch_response(&outcomes))
    }

    pub(super) async fn count(
        &self,
        request: &proto::ChargeRequest,
    ) -> Result<proto::ChargeResponse, Error> {
        let proto::ChargeRequest { key, now_sec, policy, cost } = request;
        let key = self.store.run(&self.call(Action::Charge, policy, key, *cost, *now_sec)?).await?;
        Ok(proto::ChargeResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
        })
    }

    pub(super) async fn give_back(
        &self,
        request: &proto::RefundRequest,
    ) -> Result<proto::RefundResponse, Error> {
        let proto::RefundRequest { key, now_sec, policy, cost, charged_at_sec } = request;
        let action = Action::Refund { charged_at: time("charged_at_sec", *charged_at_sec)? };
        let key = self.store.run(&self.call(action, policy, key, *cost, *now_sec)?).await?;
        Ok(proto::RefundResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
        })
    }

    pub(super) async fn forget(
        &self,
        request: &proto::ResetKeyRequest,
    ) -> Result<proto::ResetKeyResponse, Error> {
        let call = self.call(Action::Reset, &request.policy, &request.key, None, None)?;
        self.store.run(&call).await.map(|_| proto::ResetKeyResponse {})
    }

    #[inline]
    pub(super) fn allow_call<'a>(
        &self,
        request: &'a proto::AllowRequest,
    ) -> Result<Call<'a>, Error> {
        let action = if request.dry_run { Action::DryRun } else { Action::Allow };
        self.call(action, &request.policy, &request.key, request.cost, request.now_sec)
    }

    /// Dry runs are left out: they limit nobody.
    pub(super) fn record(
        &self,
        started: Option<Instant>,
        requests: &[proto::AllowRequest],
        outcomes: &[Outcome],
    ) {
        let real = requests.iter().zip(outcomes).filter(|(request, _)| !request.dry_run);
        self.recorder.record(
            started,
            real.map(|(request, outcome)| {
                let policy =
                    if request.policy.is_empty() { DEFAULT_POLICY } else { &request.policy };
                (policy, &*request.key, outcome)
            }),
        );
    }

    #[inline]
    fn call<'a>(
        &self,
        action: Action,
        policy: &'a str,
        key: &'a str,
        cost: Option<u64>,
        now_sec: Option<f64>,
    ) -> Result<Call<'a>, Error> {
        if now_sec.is_some() && !self.caller_time {
            return Err(Error::invalid(
                "now_sec",
                "must be left out: the daemon has --no-caller-time",
            ));
        }
        let (key, policy, now) =
            (check_key(key)?, check_policy(policy)?, time("now_sec", now_sec)?);
        Ok(Call { action, cost: cost.unwrap_or(1), now, ..Call::allow(policy, key) })
    }
}

#[inline]
fn time(field: &'static str, secs: Option<f64>) -> Result<Option<Micros>, Error> {
    secs.map(Micros::try_from_secs).transpose().map_err(|problem| Error::invalid(field, problem))
}
