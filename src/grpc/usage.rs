//! The calls that spend and give back: from protobuf to the service's requests, and back.

use super::{Front, convert, proto};
use crate::error::Error;
use crate::limiter::Request;
use crate::step::Action;
use crate::strategy::Micros;

impl Front {
    pub(crate) async fn decide(
        &self,
        message: &proto::AllowRequest,
    ) -> Result<proto::AllowResponse, Error> {
        Ok(convert::response(&self.service.run(&allow_request(message)).await?.decision))
    }

    pub(super) async fn decide_batch(
        &self,
        message: &proto::AllowBatchRequest,
    ) -> Result<proto::AllowBatchResponse, Error> {
        let requests: Vec<_> = message.requests.iter().map(allow_request).collect();
        let batch = match message.all_or_nothing {
            true => self.service.run_all_or_nothing(&requests).await,
            false => self.service.run_each(&requests).await,
        };
        Ok(convert::batch_response(&batch?))
    }

    pub(super) async fn count(
        &self,
        message: &proto::ChargeRequest,
    ) -> Result<proto::ChargeResponse, Error> {
        let proto::ChargeRequest { key, now_sec, policy, cost } = message;
        let key =
            self.service.run(&request(policy, key, *cost, *now_sec).action(Action::Charge)).await?;
        Ok(proto::ChargeResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
        })
    }

    pub(super) async fn give_back(
        &self,
        message: &proto::RefundRequest,
    ) -> Result<proto::RefundResponse, Error> {
        let proto::RefundRequest { key, now_sec, policy, cost, charged_at_sec } = message;
        let charged_at = charged_at_sec.map(Micros::try_from_secs).transpose();
        let charged_at = charged_at.map_err(|problem| Error::invalid("charged_at_sec", problem))?;
        let refund = Action::Refund { charged_at };
        let key = self.service.run(&request(policy, key, *cost, *now_sec).action(refund)).await?;
        Ok(proto::RefundResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
        })
    }

    pub(super) async fn forget(
        &self,
        message: &proto::ResetKeyRequest,
    ) -> Result<proto::ResetKeyResponse, Error> {
        let reset = request(&message.policy, &message.key, None, None).action(Action::Reset);
        self.service.run(&reset).await.map(|_| proto::ResetKeyResponse {})
    }
}

#[inline]
pub(super) fn allow_request(message: &proto::AllowRequest) -> Request<'_> {
    let proto::AllowRequest { key, now_sec, policy, cost, dry_run } = message;
    let request = request(policy, key, *cost, *now_sec);
    if *dry_run { request.dry_run() } else { request }
}

#[inline]
fn request<'a>(
    policy: &'a str,
    key: &'a str,
    cost: Option<u64>,
    now_sec: Option<f64>,
) -> Request<'a> {
    Request::new(key).policy(policy).cost(cost.unwrap_or(1)).at_secs(now_sec)
}
