//! The calls that list keys: those that have usage, and those that are denied most.

use limiter_core::limiter::check_list_name;
use limiter_core::pipeline::Request;
use limiter_core::policy::EVERY_POLICY;
use limiter_core::{Error, Micros};
use limiter_store::storage::{Peers, Span};
use limiter_store::{KeyQuery, KeyRow, blocking};

use super::admin::size;
use super::{convert, open, proto};
use crate::observe::{Denied, MINUTE, MINUTES, spans};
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
    let (caller, proto::ListDeniedKeysRequest { policy, count, fleet, since_sec, key }) =
        open(request)?;
    let minutes = minutes_in(since_sec)?;
    let reports = match store.upkeep.peers() {
        Some(peers) if fleet => reports(peers, minutes).await,
        _ => Ok(Vec::new()),
    };
    let (observer, snapshot) = (recorder.observer.clone(), store.limiter.snapshot());
    let (degraded, is_known) =
        (reports.is_err(), policy.is_empty() || snapshot.get(&policy).is_ok());
    let keys: Vec<_> = blocking(move || {
        let is_its_group = |it: &Denied| {
            let group =
                snapshot.get(&it.policy).and_then(|it| it.settings().key_type.name_of(&key));
            group.is_ok_and(|group| group == it.key)
        };
        let all = observer.most_denied(minutes, &reports.unwrap_or_default()).into_iter();
        all.filter(|it| caller.has_policy(&it.policy) && (policy.is_empty() || it.policy == policy))
            .filter(|it| key.is_empty() || it.key == key || is_its_group(it))
            .take(size(count, 10))
            .map(denied_key)
            .collect()
    })
    .await?;
    // Another daemon may have Envoy rules that this one lacks.
    let unknown_policy = !is_known && keys.is_empty();
    Ok(proto::ListDeniedKeysResponse { unknown_policy, keys, degraded })
}

fn minutes_in(since_sec: f64) -> Result<usize, Error> {
    let minutes = (since_sec / MINUTE.as_secs_f64()).ceil();
    match (0.0..=MINUTES as f64).contains(&minutes) && since_sec >= 0.0 {
        true => Ok((minutes as usize).max(1)),
        false => {
            Err(Error::invalid("since_sec", format!("must be from 0 to 3600, got {since_sec}")))
        }
    }
}

async fn reports(peers: &dyn Peers, minutes: usize) -> Result<Vec<(Span, Vec<u8>)>, Error> {
    let mut all = Vec::new();
    for &span in spans(minutes) {
        all.extend(peers.reports(span).await?.into_iter().map(|it| (span, it)));
    }
    Ok(all)
}

fn denied_key(it: Denied) -> proto::DeniedKey {
    let (denied, denied_at_sec) = (it.count(), Micros::new(it.at_micros).as_secs_f64());
    let Denied { policy, key, reason, limit, used, shadow, .. } = it;
    proto::DeniedKey { policy, key, denied, reason, limit, used, shadow, denied_at_sec }
}
