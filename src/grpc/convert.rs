//! From the limiter's answers and errors to protobuf.

use limiter_core::Error;
use limiter_core::pipeline::{Batch, KeyView, Request};
use limiter_core::policy::{Access, AccessEntry, Tenure};
use limiter_core::rule::Rule;
use limiter_core::step::{Answer, Reason, Source};
use limiter_core::strategy::{Lease, Micros, Period};
use tonic::Status;

use super::proto;
use super::usage::allow_request;
use crate::server::resumable;

pub(crate) fn status(error: Error) -> Status {
    let status = match error {
        Error::Invalid { .. } | Error::Config(_) | Error::UnknownStrategy { .. } => {
            Status::invalid_argument
        }
        Error::UnknownPolicy(_)
        | Error::UnknownOverride(_)
        | Error::UnknownTier(_)
        | Error::UnknownAccess(_) => Status::not_found,
        Error::MemoryFull | Error::TooMany(..) | Error::TooManyInTeam(..) => {
            Status::resource_exhausted
        }
        Error::NotPermitted(_) => Status::permission_denied,
        Error::Unavailable(_) => Status::unavailable,
        Error::Unauthenticated(_) => |it| resumable(Status::unauthenticated(it)),
        Error::Interrupted(_) => |it| resumable(Status::unavailable(it)),
        _ => Status::failed_precondition,
    };
    status(error.to_string())
}

pub(super) fn response(message: &proto::AllowRequest, answer: &Answer) -> proto::AllowResponse {
    let reason = match answer.reason {
        Some(Reason::OverLimit) => proto::Reason::OverLimit,
        Some(Reason::CostExceedsLimit) => proto::Reason::CostExceedsLimit,
        Some(Reason::BatchDenied) => proto::Reason::BatchDenied,
        Some(Reason::MemoryFull) => proto::Reason::MemoryFull,
        Some(Reason::StoreDown) => proto::Reason::StoreDown,
        Some(Reason::Overloaded) => proto::Reason::Overloaded,
        Some(Reason::Blocked) => proto::Reason::Blocked,
        Some(Reason::QueueFull) => proto::Reason::QueueFull,
        _ => proto::Reason::Unspecified,
    };
    let headers = message.with_headers.then(|| entries(answer.headers(&allow_request(message))));
    proto::AllowResponse {
        allowed: Some(answer.allowed),
        limit: answer.limit,
        window_sec: answer.window.as_secs_f64(),
        remaining: Some(answer.remaining),
        retry_after_sec: answer.retry_after.map(Micros::as_secs_f64),
        reset_after_sec: answer.reset_after.as_secs_f64(),
        delay_sec: answer.delay.as_secs_f64(),
        decided_at_sec: answer.decided_at.as_secs_f64(),
        reason: reason.into(),
        degraded: answer.degraded,
        duplicate: answer.duplicate,
        available_after_sec: answer.available_after().map(Micros::as_secs_f64),
        tier: tier_used(answer.source, &message.tier),
        headers: headers.unwrap_or_default(),
        lease_id: answer.lease.map(|id| id.to_string()).unwrap_or_default(),
        exempt: answer.exempt,
        message: String::new(),
        waited_sec: 0.0,
        used: Some(answer.used),
        credit: answer.credit,
        crossed: answer.crossed.clone(),
        estimated: answer.estimated,
    }
}

/// The `access` of the response to a charge or a refund.
pub(super) fn access_of(answer: &Answer) -> proto::Access {
    match answer.reason {
        Some(Reason::Blocked) => proto::Access::Block,
        _ if answer.exempt => proto::Access::Exempt,
        _ => proto::Access::Unspecified,
    }
}

/// The entry as it stands `now`, by the limiter's clock.
pub(super) fn access_entry(entry: AccessEntry, now: Micros) -> proto::AccessEntry {
    let AccessEntry { policy, key, access, ends_at, note, set_by, .. } = entry;
    let access =
        if access == Access::Exempt { proto::Access::Exempt } else { proto::Access::Block };
    let (ttl_sec, ends_at_sec) = ending(ends_at, now);
    proto::AccessEntry { policy, key, access: access.into(), ttl_sec, note, ends_at_sec, set_by }
}

/// The override of `key` that has this `tenure`, and makes this `rule`.
pub(super) fn to_override(key: &str, rule: &Rule, tenure: &Tenure, now: Micros) -> proto::Override {
    let ((config, options), (ttl_sec, ends_at_sec)) =
        (rule.all_values().to_maps(), ending(tenure.ends_at, now));
    let [note, set_by] =
        [&tenure.note, &tenure.set_by].map(|it| it.as_deref().unwrap_or_default().into());
    let (key, strategy) = (key.into(), rule.name().into());
    proto::Override { key, strategy, config, options, ttl_sec, note, ends_at_sec, set_by }
}

/// The `ttl_sec` and the `ends_at_sec` of an entry.
fn ending(ends_at: Option<Micros>, now: Micros) -> (Option<f64>, Option<f64>) {
    ends_at.map(|end| ((end - now).as_secs_f64(), end.as_secs_f64())).unzip()
}

fn entries(headers: Vec<(&str, String)>) -> Vec<proto::Entry> {
    headers.into_iter().map(|(name, value)| proto::Entry { key: name.into(), value }).collect()
}

pub(super) fn tier_used(source: Source, named: &str) -> String {
    if source == Source::Tier { named.into() } else { String::new() }
}

/// In a batch or stream, a fault denies its own item and no other.
pub(super) fn item_response(
    message: &proto::AllowRequest,
    answer: &Result<Answer, Error>,
) -> proto::AllowResponse {
    answer.as_ref().map_or_else(refusal, |answer| response(message, answer))
}

fn refusal(error: &Error) -> proto::AllowResponse {
    let reason = match error {
        Error::UnknownPolicy(_) => proto::Reason::UnknownPolicy,
        Error::Unavailable(_) => proto::Reason::StoreDown,
        _ => proto::Reason::Invalid,
    };
    proto::AllowResponse {
        message: error.to_string(),
        allowed: Some(false),
        remaining: Some(0),
        used: Some(0),
        reason: reason.into(),
        degraded: reason == proto::Reason::StoreDown,
        ..Default::default()
    }
}

pub(super) fn batch_response(
    message: &proto::AllowBatchRequest,
    requests: &[Request],
    batch: &Batch,
) -> proto::AllowBatchResponse {
    let headers = if message.with_headers { entries(batch.headers(requests)) } else { Vec::new() };
    let (items, waited_sec) =
        (message.requests.iter().zip(&batch.answers), batch.waited.as_secs_f64());
    proto::AllowBatchResponse {
        responses: items
            .map(|(message, it)| proto::AllowResponse { waited_sec, ..item_response(message, it) })
            .collect(),
        allowed: Some(batch.allowed()),
        retry_after_sec: batch.retry_after().map(Micros::as_secs_f64),
        headers,
        delay_sec: batch.delay().as_secs_f64(),
        waited_sec,
    }
}

/// How the key of `request` stands, which named this `tier`.
pub(super) fn key_response(request: &Request, tier: &str, view: KeyView) -> proto::GetKeyResponse {
    let ((policy, _), strategy, values) =
        (request.policy_and_key(), view.rule.name(), view.rule.all_values());
    let (config, options) = values.to_maps();
    let source = match view.source {
        Source::Tier => "tier",
        Source::Override => "override",
        _ => "policy",
    };
    let tenure = view.override_tenure.filter(|_| view.source == Source::Override);
    proto::GetKeyResponse {
        r#override: tenure.map(|it| to_override(&view.key, &view.rule, &it, view.clock_time)),
        shadow: view.shadow,
        strategy: strategy.into(),
        config,
        options,
        source: source.into(),
        limit: view.limit,
        used: Some(view.used),
        remaining: Some(view.remaining),
        reset_after_sec: view.reset_after.as_secs_f64(),
        retry_after_sec: view.retry_after.map(Micros::as_secs_f64),
        window_sec: view.window.as_secs_f64(),
        decided_at_sec: view.at.as_secs_f64(),
        degraded: view.degraded,
        tier: tier_used(view.source, if tier.is_empty() { &view.last_tier } else { tier }),
        policy: policy.into(),
        key: view.key,
        access: view.access.map(|entry| access_entry(entry, view.clock_time)),
        leases: view.leases.into_iter().map(lease).collect(),
        periods: view.periods.into_iter().map(period).collect(),
        credit: view.credit,
    }
}

pub(super) fn period(
    Period { starts_at, ends_at, used, credit_used, tier, .. }: Period,
) -> proto::Period {
    let (starts_at_sec, ends_at_sec) = (starts_at.as_secs_f64(), ends_at.as_secs_f64());
    proto::Period { starts_at_sec, ends_at_sec, used: Some(used), credit_used, tier }
}

fn lease(Lease { id, cost, ends_at, .. }: Lease) -> proto::Lease {
    proto::Lease { lease_id: id.to_string(), cost, ends_at_sec: ends_at.as_secs_f64() }
}
