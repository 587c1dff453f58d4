//! The calls that spend and give back: from protobuf to the service's requests, and back.

use std::collections::BTreeMap;

use limiter_core::pipeline::{Mode, Settlement, check_key, check_policy};
use limiter_core::policy::Tenure;
use limiter_core::step::Action;
use limiter_core::text::Quoted;
use limiter_core::{Error, Micros, Request};

use super::{convert, open, proto};
use crate::service::Service;

/// The response to a charge or a refund, which have nearly the same fields.
macro_rules! balance {
    ($response:ident, $answer:expr, $tier:expr $(, $more:ident)?) => {{
        let answer = $answer;
        proto::$response {
            remaining: Some(answer.remaining),
            reset_after_sec: answer.reset_after.as_secs_f64(),
            decided_at_sec: answer.decided_at.as_secs_f64(),
            degraded: answer.degraded,
            tier: convert::tier_used(answer.source, $tier),
            duplicate: answer.duplicate,
            access: convert::access_of(&answer).into(),
            used: Some(answer.used),
            limit: answer.limit,
            credit: answer.credit,
            $($more: answer.$more,)?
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
    let answer = service.run_one(&caller, &charge_request(&message)).await?;
    Ok(balance!(ChargeResponse, answer, &message.tier, crossed))
}

pub(super) async fn refund(
    service: &Service,
    call: tonic::Request<proto::RefundRequest>,
) -> Result<proto::RefundResponse, Error> {
    let (caller, message) = open(call)?;
    let answer = service.run_one(&caller, &refund_request(&message)?).await?;
    Ok(balance!(RefundResponse, answer, &message.tier))
}

pub(super) async fn settle(
    service: &Service,
    call: tonic::Request<proto::SettleRequest>,
) -> Result<proto::SettleResponse, Error> {
    let (caller, proto::SettleRequest { charges, refunds }) = open(call)?;
    let settlement = Settlement::new(
        charges.iter().map(charge_request).collect(),
        refunds.iter().map(refund_request).collect::<Result<_, _>>()?,
    )?;
    let settled =
        settlement.finish(service.run(&caller, &settlement.requests, Mode::AllOrNothing).await?)?;
    let (charges, refunds) =
        (charges.iter().zip(settled.charges), refunds.iter().zip(settled.refunds));
    Ok(proto::SettleResponse {
        charges: charges
            .map(|(it, answer)| balance!(ChargeResponse, answer, &it.tier, crossed))
            .collect(),
        refunds: refunds.map(|(it, answer)| balance!(RefundResponse, answer, &it.tier)).collect(),
    })
}

pub(super) async fn credit(
    service: &Service,
    call: tonic::Request<proto::CreditRequest>,
) -> Result<proto::CreditResponse, Error> {
    let (caller, proto::CreditRequest { policy, key, amount, request_id, now_sec, note }) =
        open(call)?;
    let credit = Request::new(&key).policy(&policy).request_id(&request_id).credit(amount);
    // What the key has left, and what it owes, depend on the limit of its tier.
    let tier = service.inspect_as_asked(&caller, &credit).await?.last_tier;
    let credit = credit.tier(&tier).at_secs(now_sec);
    let change = format!(
        "Credit {} {key:?}: {amount:+} request_id={}{}",
        check_policy(&policy)?,
        Quoted(&request_id),
        noted(&note)?
    );
    let answer = caller.author().attempt(change, service.run_one(&caller, &credit)).await?;
    Ok(proto::CreditResponse {
        credit: answer.credit,
        remaining: Some(answer.remaining),
        duplicate: answer.duplicate,
    })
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
    let (caller, proto::ResetKeyRequest { key, policy, note }) = open(request)?;
    let reset = Request::new(&key).policy(&policy).action(Action::Reset);
    let change =
        format!("ResetKey {} {:?}{}", check_policy(&policy)?, check_key(&key)?, noted(&note)?);
    caller.author().attempt(change, service.run_one(&caller, &reset)).await?;
    Ok(proto::ResetKeyResponse {})
}

/// A note as the audit log has those of entries.
fn noted(note: &str) -> Result<Tenure, Error> {
    Tenure::new(None, note, Micros::ZERO)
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

fn charge_request(message: &proto::ChargeRequest) -> Request<'_> {
    let proto::ChargeRequest { key, now_sec, policy, cost, tier, options, request_id } = message;
    request(policy, key, tier, options, *now_sec)
        .cost(cost.unwrap_or(1))
        .request_id(request_id)
        .action(Action::Charge)
}

fn refund_request(message: &proto::RefundRequest) -> Result<Request<'_>, Error> {
    let proto::RefundRequest {
        key,
        now_sec,
        policy,
        cost,
        tier,
        options,
        request_id,
        charged_at_sec,
    } = message;
    let charged_at = charged_at_sec.map(Micros::try_from_secs).transpose();
    let charged_at = charged_at.map_err(|problem| Error::invalid("charged_at_sec", problem))?;
    let refund = request(policy, key, tier, options, *now_sec).cost(cost.unwrap_or(1));
    Ok(refund.request_id(request_id).action(Action::Refund { charged_at }))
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
