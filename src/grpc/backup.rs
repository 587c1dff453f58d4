//! `Backup` and `Restore`.

use std::pin::pin;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use limiter_core::Error;
use limiter_store::plumbing::stream_sender::pieces_of;
use limiter_store::{BackupPiece, RestoreError, RestoreTerms, Store};
use tonic::{Request, Status, Streaming};

use super::{open, proto, status};

pub(super) fn back_up(store: Store) -> impl Stream<Item = Result<proto::BackupResponse, Error>> {
    pieces_of(|sender| store.back_up(sender)).map_ok(|BackupPiece { bytes, policies, keys }| {
        proto::BackupResponse { data: bytes, policies: policies as u32, keys }
    })
}

pub(super) async fn restore(
    store: &Store,
    request: Request<Streaming<proto::RestoreRequest>>,
) -> Result<proto::RestoreResponse, Status> {
    let (caller, mut messages) = open(request).map_err(status)?;
    let proto::RestoreRequest { data, replace, dry_run } =
        messages.message().await?.unwrap_or_default();
    let rest = messages.map_ok(|it| it.data).map_err(|it| Error::cut_short(it.message()));
    let pieces = pin!(stream::iter([Ok(data)]).chain(rest));
    let totals = store
        .restore(pieces, RestoreTerms { replace, dry_run }, caller.author())
        .await
        .map_err(refusal)?;
    Ok(proto::RestoreResponse {
        policies: totals.policies as u32,
        keys: totals.keys,
        expired_keys: totals.expired,
        left_out_keys: totals.left_out,
    })
}

fn refusal(error: RestoreError) -> Status {
    match error {
        RestoreError::HasUsage => Status::failed_precondition(error.to_string()),
        RestoreError::TooLarge(_) => Status::resource_exhausted(error.to_string()),
        RestoreError::Other(error) => status(error),
    }
}
