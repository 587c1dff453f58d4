//! The calls that list keys: those that have usage, and those that are denied most.

use limiter_core::Error;
use limiter_core::limiter::check_list_name;
use limiter_core::pipeline::Request;
use limiter_core::policy::EVERY_POLICY;
use limiter_store::{KeyQuery, KeyRow, blocking};

use super::admin::size;
use super::{convert, open, proto};
use crate::service::Service;

pub(super) async fn list(
    Service { store, .. }: &Service,
    request: tonic::Request<proto::ListKeysRequest>,
) -> Result<proto::ListKeysResponse, Error> {
    let (caller, proto::ListKeysRequest { policy, page_size, page_token, now_sec, previous }) =
        open(request)?;
    let policy = Some(check_list_name(&policy)?).filter(|name| *name != EVERY_POLICY);
    // The time is checked as that of any key would be.
    let caller_time =
        Request::new("key").at_secs(now_sec).checked_time(store.limiter.options().caller_time)?;
    let query = KeyQuery { caller_time, wants_previous: previous };
    let (rows, next_page_token) = store
        .list_keys(caller.policies(), policy, query, size(page_size, 100), &page_token)
        .await?;
    let convert =
        |KeyRow { policy, key, used, limit, remaining, reset_after, tier, credit, previous }| {
            proto::KeyUsage {
                policy: policy.into(),
                key: key.into(),
                used: Some(used),
                limit,
                remaining: Some(remaining),
                reset_after_sec: reset_after.as_secs_f64(),
                tier: tier.into(),
                credit,
                previous: previous.map(convert::period),
            }
        };
    Ok(proto::ListKeysResponse {
        keys: blocking(move || rows.into_iter().map(convert).collect()).await?,
        next_page_token,
    })
}

/// An outage is when this is most wanted, so it then answers for this daemon alone.
pub(super) async fn list_denied(
    Service { store, recorder, .. }: &Service,
    request: tonic::Request<proto::ListDeniedKeysRequest>,
) -> Result<proto::ListDeniedKeysResponse, Error> {
    let (caller, proto::ListDeniedKeysRequest { policy, count, fleet }) = open(request)?;
    let reports = match store.upkeep.peers() {
        Some(peers) if fleet => peers.reports().await,
        _ => Ok(Vec::new()),
    };
    let (observer, degraded) = (recorder.observer.clone(), reports.is_err());
    let policy = Some(policy).filter(|name| !name.is_empty());
    let is_known = policy.as_ref().is_none_or(|name| store.limiter.snapshot().get(name).is_ok());
    let denied =
        blocking(move || observer.most_denied(policy.as_deref(), &reports.unwrap_or_default()));
    let denied =
        denied.await?.into_iter().filter(|it| caller.has_policy(&it.policy)).take(size(count, 10));
    let keys: Vec<_> = denied
        .map(|it| proto::DeniedKey { policy: it.policy, key: it.key, denied: it.count })
        .collect();
    // Another daemon may have Envoy rules that this one lacks.
    Ok(proto::ListDeniedKeysResponse {
        unknown_policy: !is_known && keys.is_empty(),
        keys,
        degraded,
    })
}
