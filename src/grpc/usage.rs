//! The calls that spend and give back: from protobuf to the service's requests, and back.

use super::admin::open;
use super::{Front, convert, proto};
use crate::error::Error;
use crate::limiter::{Request, check_key, check_policy};
use crate::rule::OptionList;
use crate::step::Action;
use crate::strategy::Micros;

impl Front {
    pub(crate) async fn decide(
        &self,
        message: &mut proto::AllowRequest,
    ) -> Result<proto::AllowResponse, Error> {
        let answer = self.service.run(&allow_request(message)).await?;
        Ok(convert::response(message, &answer))
    }

    pub(super) async fn decide_batch(
        &self,
        mut message: proto::AllowBatchRequest,
    ) -> Result<proto::AllowBatchResponse, Error> {
        let requests: Vec<_> = message.requests.iter().map(allow_request).collect();
        let batch = match message.all_or_nothing {
            true => self.service.run_all_or_nothing(&requests).await,
            false => self.service.run_each(&requests).await,
        };
        Ok(convert::batch_response(&mut message, &batch?))
    }

    pub(super) async fn count(
        &self,
        message: proto::ChargeRequest,
    ) -> Result<proto::ChargeResponse, Error> {
        let proto::ChargeRequest { key, now_sec, policy, cost, mut tier, options, request_id } =
            message;
        let charge = request(&policy, &key, &tier, &options, now_sec).action(Action::Charge);
        let key = self.service.run(&charge.cost(cost.unwrap_or(1)).request_id(&request_id)).await?;
        Ok(proto::ChargeResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
            tier: convert::tier_used(key.source, &mut tier),
            duplicate: key.duplicate,
            access: convert::access_of(&key).into(),
        })
    }

    pub(super) async fn give_back(
        &self,
        message: proto::RefundRequest,
    ) -> Result<proto::RefundResponse, Error> {
        let proto::RefundRequest {
            key,
            now_sec,
            policy,
            cost,
            charged_at_sec,
            mut tier,
            options,
            request_id,
        } = message;
        let charged_at = charged_at_sec.map(Micros::try_from_secs).transpose();
        let charged_at = charged_at.map_err(|problem| Error::invalid("charged_at_sec", problem))?;
        let refund =
            request(&policy, &key, &tier, &options, now_sec).action(Action::Refund { charged_at });
        let key = self.service.run(&refund.cost(cost.unwrap_or(1)).request_id(&request_id)).await?;
        Ok(proto::RefundResponse {
            remaining: Some(key.remaining),
            reset_after_sec: key.reset_after.as_secs_f64(),
            decided_at_sec: key.decided_at.as_secs_f64(),
            degraded: key.degraded,
            tier: convert::tier_used(key.source, &mut tier),
            duplicate: key.duplicate,
            access: convert::access_of(&key).into(),
        })
    }

    pub(super) async fn extend_lease(
        &self,
        message: &proto::RenewRequest,
    ) -> Result<proto::RenewResponse, Error> {
        let proto::RenewRequest { policy, key, lease_id, now_sec, tier } = message;
        let renewal = Request::new(key).policy(policy).tier(tier).at_secs(*now_sec);
        let answer =
            self.service.run(&renewal.on_lease(Action::Renew, lease_id.parse().ok())).await?;
        let lease_sec = answer.lease.map_or(0.0, |_| answer.window.as_secs_f64());
        Ok(proto::RenewResponse { renewed: Some(answer.lease.is_some()), lease_sec })
    }

    pub(super) async fn end_lease(
        &self,
        message: &proto::ReleaseRequest,
    ) -> Result<proto::ReleaseResponse, Error> {
        let proto::ReleaseRequest { policy, key, lease_id, now_sec } = message;
        let release = Request::new(key).policy(policy).at_secs(*now_sec);
        let answer =
            self.service.run(&release.on_lease(Action::Release, lease_id.parse().ok())).await?;
        Ok(proto::ReleaseResponse { released: Some(answer.lease.is_some()) })
    }

    pub(super) async fn forget(
        &self,
        request: tonic::Request<proto::ResetKeyRequest>,
    ) -> Result<proto::ResetKeyResponse, Error> {
        let (by, proto::ResetKeyRequest { key, policy }) = open(request);
        let reset = Request::new(&key).policy(&policy).action(Action::Reset);
        let change = format!("ResetKey {} {:?}", check_policy(&policy)?, check_key(&key)?);
        by.attempt(change, self.service.run(&reset)).await?;
        Ok(proto::ResetKeyResponse {})
    }
}

#[inline(always)]
pub(super) fn allow_request(message: &proto::AllowRequest) -> Request<'_> {
    let proto::AllowRequestUsual { key, now_sec, policy, cost, dry_run, tier, with_headers: _ } =
        &message.usual;
    let mut request =
        Request::new(key).policy(policy).tier(tier).cost(cost.unwrap_or(1)).at_secs(*now_sec);
    if let Some(proto::AllowRequestRare { options, request_id }) = message.rare.as_deref() {
        request = request.option_list(options).request_id(request_id);
    }
    request.dry_run_if(*dry_run)
}

pub(super) fn request<'a>(
    policy: &'a str,
    key: &'a str,
    tier: &'a str,
    options: &'a impl OptionList,
    now_sec: Option<f64>,
) -> Request<'a> {
    Request::new(key).policy(policy).tier(tier).option_list(options).at_secs(now_sec)
}

impl OptionList for Vec<proto::Entry> {
    #[inline]
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn pair(&self, place: usize) -> (&str, &str) {
        (&self[place].key, &self[place].value)
    }
}
