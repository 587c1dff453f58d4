//! From the descriptors' outcomes to Envoy's response.

use std::cmp::Reverse;

use prost_types::Duration;

use super::proto::rate_limit_response::{Code, DescriptorStatus, HeaderValue, RateLimit};
use super::proto::{RateLimitRequest, RateLimitResponse};
use super::unit::Unit;
use super::verdict::{Outcome, Verdict};
use super::{Behaviour, HeaderNames, metadata};

pub(super) fn respond(
    request: &RateLimitRequest,
    outcomes: &[Outcome],
    behaviour: &Behaviour,
) -> RateLimitResponse {
    let denial = longest_denial(outcomes, behaviour);
    let headers = behaviour.headers.as_ref().and_then(|names| {
        let verdicts = outcomes.iter().filter_map(Outcome::verdict);
        let tightest = verdicts.min_by_key(|it| (it.decision.remaining, Reverse(it.reset_secs)));
        Some(headers(names, denial.or(tightest)?))
    });
    RateLimitResponse {
        overall_code: code(denial.is_some() && !behaviour.shadow),
        statuses: outcomes.iter().map(status).collect(),
        response_headers_to_add: headers.unwrap_or_default(),
        dynamic_metadata: behaviour.metadata.then(|| metadata::of_call(request, outcomes)),
    }
}

/// The verdict that the call has to wait for, if it is denied.
fn longest_denial<'a>(outcomes: &'a [Outcome], behaviour: &Behaviour) -> Option<&'a Verdict<'a>> {
    let denials = |quota: bool| {
        outcomes.iter().filter(move |it| it.is_quota(behaviour) == quota).map(Outcome::denial)
    };
    // Quotas deny only together, so their wait ends with the first of them. One that passed has none.
    let quotas = denials(true).min_by_key(|denial| denial.map(|it| it.reset_secs)).flatten();
    quotas.into_iter().chain(denials(false).flatten()).max_by_key(|it| it.reset_secs)
}

fn code(is_over: bool) -> i32 {
    if is_over { Code::OverLimit } else { Code::Ok }.into()
}

fn status(outcome: &Outcome) -> DescriptorStatus {
    let status = DescriptorStatus { code: code(outcome.denial().is_some()), ..Default::default() };
    match outcome {
        Outcome::NoLimit => status,
        Outcome::Unlimited(_) => DescriptorStatus { limit_remaining: u32::MAX, ..status },
        Outcome::Decided(Verdict { limit, decision, reset_secs, .. }) => DescriptorStatus {
            current_limit: Some(RateLimit {
                name: String::from_utf8_lossy(&limit.name).into(),
                requests_per_unit: narrow(decision.limit),
                unit: limit
                    .units
                    .map(|it| it.0)
                    .or_else(|| Unit::lasting(limit.rule.window()))
                    .map_or(0, |unit| unit.wire.into()),
                unit_multiplier: limit.units.and_then(|it| it.1),
            }),
            limit_remaining: narrow(decision.remaining),
            duration_until_reset: Some(Duration { seconds: *reset_secs as i64, nanos: 0 }),
            ..status
        },
    }
}

fn headers(
    names: &HeaderNames,
    Verdict { decision, reset_secs, .. }: &Verdict,
) -> Vec<HeaderValue> {
    let values = [
        (&names.limit, narrow(decision.limit).to_string()),
        (&names.remaining, narrow(decision.remaining).to_string()),
        (&names.reset, reset_secs.to_string()),
    ];
    values.map(|(key, value)| HeaderValue { key: key.clone(), value }).into()
}

fn narrow(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
