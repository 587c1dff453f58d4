//! The calls that read and change overrides.

use limiter_core::pipeline::check_policy;
use limiter_core::policy::Layer;
use limiter_core::rule::Values;
use limiter_core::{Error, Limiter, Micros};
use limiter_store::blocking;
use tonic::Request;

use super::admin::page;
use super::convert::to_override;
use super::{open, proto};
use crate::service::Service;

pub(super) async fn set(
    service: &Service,
    request: Request<proto::SetOverrideRequest>,
) -> Result<proto::SetOverrideResponse, Error> {
    let (
        caller,
        proto::SetOverrideRequest { policy, key, strategy, config, options, ttl_sec, note },
    ) = open(request)?;
    let (strategy, values) =
        (Some(&*strategy).filter(|it| !it.is_empty()), Values::of_maps(&config, &options));
    service.store.catalog.catch_up().await?;
    let tenure = service.tenure(&caller, ttl_sec, &note)?;
    let change =
        service.store.limiter.to_set_override((&policy, &key), strategy, &values, tenure)?;
    let after = service.change(&caller, change).await?.after;
    let entry = after.get(check_policy(&policy)?)?;
    let key = entry.settings().key_type.name_of(&key)?;
    let covered_for =
        entry.overrides.covered_for(&key, service.store.limiter.now(), |_| ttl_sec.is_none());
    Ok(proto::SetOverrideResponse { covered_for_sec: covered_for.map(Micros::as_secs_f64) })
}

pub(super) async fn delete(
    service: &Service,
    request: Request<proto::DeleteOverrideRequest>,
) -> Result<proto::DeleteOverrideResponse, Error> {
    let (caller, proto::DeleteOverrideRequest { policy, key, timed_only }) = open(request)?;
    service.change(&caller, Limiter::to_delete_override(&policy, &key, timed_only)?).await?;
    Ok(proto::DeleteOverrideResponse {})
}

/// A page may pass over very many that have ended, so this keeps off the threads that decide.
pub(super) async fn list(
    service: &Service,
    request: Request<proto::ListOverridesRequest>,
) -> Result<proto::ListOverridesResponse, Error> {
    let (_, request) = open(request)?;
    let (snapshot, now) = (service.store.limiter.snapshot(), service.store.limiter.now());
    let list = move || {
        let entry = snapshot.catalog.get(check_policy(&request.policy)?)?;
        let rest = entry.overrides.keys_after(&request.page_token);
        let rest = rest.filter_map(|key| Some((key, entry.overrides.layers(key, now).next()?)));
        let (overrides, next_page_token) = page(rest, request.page_size, |key, topmost| {
            to_override(key, &entry.rule_for(key, now), topmost.tenure(), now)
        });
        Ok(proto::ListOverridesResponse { overrides, next_page_token })
    };
    blocking(list).await?
}
