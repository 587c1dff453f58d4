//! The calls that read and change access lists.

use limiter_core::limiter::check_list_name;
use limiter_core::policy::{Access, AccessRule};
use limiter_core::{Error, Limiter, Micros};
use limiter_store::blocking;
use tonic::Request;

use super::admin::page;
use super::convert::access_entry;
use super::{open, proto};
use crate::service::Service;

pub(super) async fn set(
    service: &Service,
    request: Request<proto::SetAccessRequest>,
) -> Result<proto::SetAccessResponse, Error> {
    let (caller, request) = open(request)?;
    let access = match request.access() {
        proto::Access::Block => Access::Block,
        proto::Access::Exempt => Access::Exempt,
        proto::Access::Unspecified => {
            return Err(Error::invalid("access", "must be ACCESS_BLOCK or ACCESS_EXEMPT"));
        }
    };
    let proto::SetAccessRequest { policy, key, ttl_sec, note, .. } = request;
    let change =
        Limiter::to_set_access((&policy, &key), access, service.tenure(&caller, ttl_sec, &note)?)?;
    let (after, policy) = (service.change(&caller, change).await?.after, check_list_name(&policy)?);
    let (list, key) = (after.access_list(policy)?, after.access_key(policy, &key)?);
    let is_over = |timed: &AccessRule| ttl_sec.is_none() && timed.access != access;
    let covered_for = list.entries.covered_for(&key, service.store.limiter.now(), is_over);
    let covered_for_sec = covered_for.map(Micros::as_secs_f64);
    Ok(proto::SetAccessResponse { key: key.into(), covered_for_sec })
}

pub(super) async fn delete(
    service: &Service,
    request: Request<proto::DeleteAccessRequest>,
) -> Result<proto::DeleteAccessResponse, Error> {
    let (caller, proto::DeleteAccessRequest { policy, key, timed_only }) = open(request)?;
    service.change(&caller, Limiter::to_delete_access(&policy, &key, timed_only)?).await?;
    Ok(proto::DeleteAccessResponse {})
}

/// A page may pass over very many that have ended, so this keeps off the threads that decide.
pub(super) async fn list(
    service: &Service,
    request: Request<proto::ListAccessRequest>,
) -> Result<proto::ListAccessResponse, Error> {
    let (caller, request) = open(request)?;
    if !caller.has_policy(&request.policy) {
        return Ok(proto::ListAccessResponse::default());
    }
    let (snapshot, now) = (service.store.limiter.snapshot(), service.store.limiter.now());
    let list = move || {
        let policy = check_list_name(&request.policy)?;
        let rest = snapshot.catalog.access_list(policy)?.live_after(&request.page_token, now);
        let (entries, next_page_token) =
            page(rest, request.page_size, |key, it| access_entry(it.to_entry(policy, key), now));
        Ok(proto::ListAccessResponse { entries, next_page_token })
    };
    blocking(list).await?
}
