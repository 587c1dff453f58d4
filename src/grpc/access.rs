//! The calls that read and change access lists.

use limiter_core::Error;
use limiter_core::limiter::check_list_name;
use limiter_core::policy::Access;
use limiter_store::{Store, blocking};
use tonic::Request;

use super::admin::{open, page};
use super::convert::access_entry;
use super::proto;

pub(super) async fn set(
    store: &Store,
    request: Request<proto::SetAccessRequest>,
) -> Result<proto::SetAccessResponse, Error> {
    let (by, request) = open(request);
    let access = match request.access() {
        proto::Access::Block => Access::Block,
        proto::Access::Exempt => Access::Exempt,
        proto::Access::Unspecified => {
            return Err(Error::invalid("access", "must be ACCESS_BLOCK or ACCESS_EXEMPT"));
        }
    };
    let proto::SetAccessRequest { policy, key, ttl_sec, note, .. } = request;
    store.change(store.limiter.to_set_access((&policy, &key), access, ttl_sec, &note)?, by).await?;
    // The change is made even if a later one has already taken its policy away.
    let listed = store.limiter.snapshot().catalog.access_key(check_list_name(&policy)?, &key);
    Ok(proto::SetAccessResponse { key: listed.map_or(key, Into::into) })
}

pub(super) async fn delete(
    store: &Store,
    request: Request<proto::DeleteAccessRequest>,
) -> Result<proto::DeleteAccessResponse, Error> {
    let (by, request) = open(request);
    store.change(store.limiter.to_delete_access(&request.policy, &request.key)?, by).await?;
    Ok(proto::DeleteAccessResponse {})
}

/// The first page after a change may have to sort a million keys, so this keeps off the threads that
/// decide.
pub(super) async fn list(
    store: &Store,
    request: proto::ListAccessRequest,
) -> Result<proto::ListAccessResponse, Error> {
    let (snapshot, now) = (store.limiter.snapshot(), store.limiter.now());
    let list = move || {
        let policy = check_list_name(&request.policy)?;
        let rest = snapshot.catalog.access_list(policy)?.live_after(&request.page_token, now);
        let (entries, next_page_token) =
            page(rest, request.page_size, |key, it| access_entry(it.to_entry(policy, key), now));
        Ok(proto::ListAccessResponse { entries, next_page_token })
    };
    blocking(list).await?
}
