//! From the limiter's decisions to Envoy's response.

use envoy_types::pb::envoy::config::core::v3::HeaderValue;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{
    Code, DescriptorStatus, RateLimit,
};
use envoy_types::pb::google::protobuf::Duration;

use super::Behaviour;
use super::check::Check;
use super::tree::Counter;
use super::unit::Unit;
use crate::error::Error;
use crate::step::{Answer, Decision, Reason};
use crate::strategy::Micros;

/// `answers` has an entry for each check that has a counter.
pub(super) fn respond(
    checks: &[Option<Check>],
    answers: &[Result<Answer, Error>],
    behaviour: Behaviour,
) -> RateLimitResponse {
    let mut answers = answers.iter();
    let ok = |limit_remaining| DescriptorStatus {
        code: Code::Ok.into(),
        limit_remaining,
        ..Default::default()
    };
    let statuses = checks.iter().map(|check| {
        let Some(check) = check else { return ok(0) };
        let Some(counter) = &check.limit().counter else { return ok(u32::MAX) };
        // It can fail only if a reload has just removed its rule, or for a refund in an outage.
        let answer = answers.next().and_then(|answer| answer.as_ref().ok());
        answer.map_or_else(|| ok(0), |answer| status(check, counter, &answer.without_shadow()))
    });
    let statuses: Vec<_> = statuses.collect();

    let is_over = |status: &DescriptorStatus| status.code() == Code::OverLimit;
    let of_kind = |quota: bool| {
        let is_quota = |check: &Option<Check>| check.as_ref().is_some_and(|it| it.limit().quota);
        statuses
            .iter()
            .zip(checks)
            .filter(move |(_, it)| is_quota(it) == quota)
            .map(|(status, _)| status)
    };
    let last_over = of_kind(false).rfind(|status| is_over(status));
    let over = last_over.is_some() || of_kind(true).map(is_over).min().unwrap_or(false);
    let limited = statuses.iter().filter(|status| status.current_limit.is_some());
    let shown = last_over.or_else(|| limited.min_by_key(|status| status.limit_remaining));
    RateLimitResponse {
        overall_code: if over && !behaviour.shadow { Code::OverLimit } else { Code::Ok }.into(),
        response_headers_to_add: shown
            .filter(|_| behaviour.headers)
            .map(headers)
            .unwrap_or_default(),
        statuses,
        ..Default::default()
    }
}

fn status(check: &Check, counter: &Counter, decision: &Decision) -> DescriptorStatus {
    let over =
        check.can_deny() && !decision.allowed && decision.reason != Some(Reason::BatchDenied);
    let window = decision.window.get();
    let reset = match counter.per_unit {
        true => Micros::new(window - decision.decided_at.get() % window),
        false => decision.retry_after.unwrap_or(decision.reset_after),
    };
    let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    DescriptorStatus {
        code: if over { Code::OverLimit } else { Code::Ok }.into(),
        current_limit: Some(RateLimit {
            name: check.limit().name.clone(),
            requests_per_unit: narrow(decision.limit),
            unit: Unit::lasting(decision.window).map_or(0, |unit| unit.wire.into()),
        }),
        limit_remaining: narrow(decision.remaining),
        duration_until_reset: Some(Duration {
            seconds: reset.get().div_ceil(1_000_000) as i64,
            nanos: 0,
        }),
        ..Default::default()
    }
}

fn headers(status: &DescriptorStatus) -> Vec<HeaderValue> {
    let limit = status.current_limit.as_ref().map_or(0, |it| it.requests_per_unit);
    let reset = status.duration_until_reset.map_or(0, |it| it.seconds);
    let values = [
        ("RateLimit-Limit", limit.to_string()),
        ("RateLimit-Remaining", status.limit_remaining.to_string()),
        ("RateLimit-Reset", reset.to_string()),
    ];
    values.map(|(key, value)| HeaderValue { key: key.into(), value, ..Default::default() }).into()
}
