//! The calls that spend and give back: from protobuf to the service's requests, and back.

use std::collections::BTreeMap;

use limiter_core::pipeline::{Mode, check_key, check_policy};
use limiter_core::step::Action;
use limiter_core::{Error, Micros, Request};

use super::{convert, open, proto};
use crate::service::Service;

/// The response to a charge or a refund, which have the same fields.
macro_rules! balance {
    ($response:ident, $answer:expr, $tier:expr) => {{
        let answer = $answer;
        proto::$response {
            remaining: Some(answer.remaining),
            reset_after_sec: answer.reset_after.as_secs_f64(),
            decided_at_sec: answer.decided_at.as_secs_f64(),
            degraded: answer.degraded,
            tier: convert::tier_used(answer.source, $tier),
            duplicate: answer.duplicate,
            access: convert::access_of(&answer).into(),
        }
    }};
}

pub(super) async fn allow_batch(
    service: &Service,
    call: tonic::Request<proto::AllowBatchRequest>,
) -> Result<proto::AllowBatchResponse, Error> {
    let (caller, message) = open(call)?;
    let requests: Vec<_> = message.requests.iter().map(allow_request).collect();
    let mode = if message.all_or_nothing { Mode::AllOrNothing } else { Mode::Each };
    let batch = service.run_within(&caller, &requests, mode, message.max_wait_sec)?.await?;
    Ok(convert::batch_response(&message, &requests, &batch))
}

pub(super) async fn charge(
    service: &Service,
    call: tonic::Request<proto::ChargeRequest>,
) -> Result<proto::ChargeResponse, Error> {
    let (caller, message) = open(call)?;
    let proto::ChargeRequest { key, now_sec, policy, cost, tier, options, request_id } = &message;
    let charge = request(policy, key, tier, options, *now_sec)
        .cost(cost.unwrap_or(1))
        .request_id(request_id);
    Ok(balance!(
        ChargeResponse,
        service.run_one(&caller, &charge.action(Action::Charge)).await?,
        tier
    ))
}

pub(super) async fn refund(
    service: &Service,
    call: tonic::Request<proto::RefundRequest>,
) -> Result<proto::RefundResponse, Error> {
    let (caller, message) = open(call)?;
    let proto::RefundRequest { key, now_sec, policy, cost, tier, options, request_id, .. } =
        &message;
    let charged_at = message.charged_at_sec.map(Micros::try_from_secs).transpose();
    let charged_at = charged_at.map_err(|problem| Error::invalid("charged_at_sec", problem))?;
    let refund = request(policy, key, tier, options, *now_sec)
        .cost(cost.unwrap_or(1))
        .request_id(request_id);
    Ok(balance!(
        RefundResponse,
        service.run_one(&caller, &refund.action(Action::Refund { charged_at })).await?,
        tier
    ))
}

pub(super) async fn back_off(
    service: &Service,
    call: tonic::Request<proto::BackOffRequest>,
) -> Result<proto::BackOffResponse, Error> {
    let (caller, proto::BackOffRequest { policy, key, for_sec }) = open(call)?;
    Ok(proto::BackOffResponse {
        degraded: !service.back_off(&caller, &policy, &key, for_sec).await?,
    })
}

pub(super) async fn renew(
    service: &Service,
    call: tonic::Request<proto::RenewRequest>,
) -> Result<proto::RenewResponse, Error> {
    let (caller, message) = open(call)?;
    let proto::RenewRequest { policy, key, lease_id, now_sec, tier } = &message;
    let renewal = Request::new(key).policy(policy).tier(tier).at_secs(*now_sec);
    let answer =
        service.run_one(&caller, &renewal.on_lease(Action::Renew, lease_id.parse().ok())).await?;
    let lease_sec = answer.lease.map_or(0.0, |_| answer.window.as_secs_f64());
    Ok(proto::RenewResponse { renewed: Some(answer.lease.is_some()), lease_sec })
}

pub(super) async fn release(
    service: &Service,
    call: tonic::Request<proto::ReleaseRequest>,
) -> Result<proto::ReleaseResponse, Error> {
    let (caller, message) = open(call)?;
    let proto::ReleaseRequest { policy, key, lease_id, now_sec } = &message;
    let release = Request::new(key).policy(policy).at_secs(*now_sec);
    let answer =
        service.run_one(&caller, &release.on_lease(Action::Release, lease_id.parse().ok())).await?;
    Ok(proto::ReleaseResponse { released: Some(answer.lease.is_some()) })
}

pub(super) async fn reset_key(
    service: &Service,
    request: tonic::Request<proto::ResetKeyRequest>,
) -> Result<proto::ResetKeyResponse, Error> {
    let (caller, proto::ResetKeyRequest { key, policy }) = open(request)?;
    let reset = Request::new(&key).policy(&policy).action(Action::Reset);
    let change = format!("ResetKey {} {:?}", check_policy(&policy)?, check_key(&key)?);
    caller.author().attempt(change, service.run_one(&caller, &reset)).await?;
    Ok(proto::ResetKeyResponse {})
}

pub(super) fn allow_request(message: &proto::AllowRequest) -> Request<'_> {
    let proto::AllowRequest {
        key,
        now_sec,
        policy,
        cost,
        dry_run,
        tier,
        options,
        request_id,
        with_headers: _,
        max_wait_sec,
        priority,
    } = message;
    request(policy, key, tier, options, *now_sec)
        .cost(cost.unwrap_or(1))
        .request_id(request_id)
        .priority(priority)
        .dry_run_if(*dry_run)
        .without_wait(*max_wait_sec != 0.0)
}

pub(super) fn request<'a>(
    policy: &'a str,
    key: &'a str,
    tier: &'a str,
    options: &'a BTreeMap<String, String>,
    now_sec: Option<f64>,
) -> Request<'a> {
    Request::new(key).policy(policy).tier(tier).option_map(options).at_secs(now_sec)
}
