//! Which roles may call each method, and what of its request must lie within the caller's scope.
//!
//! The daemon does not start with a method that [`roles`] lacks, and a request cannot be [opened](open) until it is
//! [`Guarded`].

use limiter_core::Error;
use limiter_core::policy::EVERY_POLICY;
use tonic::{Request, Streaming};

use super::proto::*;
use crate::auth::{Caller, Role};

/// The roles besides `admin`. The methods that `use` has are the usage calls.
pub(crate) fn roles(method: &str) -> Option<&'static [Role]> {
    use Role::*;
    Some(match method {
        "Allow" | "AllowBatch" | "AllowStream" | "Charge" | "Refund" => &[Use],
        "Settle" | "BackOff" | "Renew" | "Release" => &[Use],
        "ResetKey" => &[Use, Operate],
        "GetKey" | "ListStrategies" => &[Use, Read, Operate],
        "ListPolicies" | "ListOverrides" | "ListAccess" | "ListKeys" | "ListDeniedKeys" => {
            &[Read, Operate]
        }
        "GetStatus" | "ListTimedEntries" => &[Read, Operate],
        "InspectKey" | "InspectDescriptor" | "ExportConfig" | "DiffConfig" => &[Read, Operate],
        "SetOverride" | "DeleteOverride" | "SetAccess" | "DeleteAccess" | "ResetDescriptor" => {
            &[Operate]
        }
        "Credit" => &[Operate],
        "UseStrategy" | "UpdatePolicy" | "DeletePolicy" | "Undo" | "SetTier" | "DeleteTier" => &[],
        "ApplyConfig" | "Backup" | "Restore" => &[],
        _ => return None,
    })
}

/// Who is asking, and what. The scope comes before any other check, whose error could tell of another team.
pub(crate) fn open<T: Guarded>(mut request: Request<T>) -> Result<(Caller, T), Error> {
    let caller = request.extensions_mut().remove::<Caller>();
    let caller = caller.ok_or_else(|| Error::NotPermitted("the call has no caller".into()))?;
    request.get_ref().check_scope(&caller)?;
    Ok((caller, request.into_inner()))
}

pub(crate) trait Guarded {
    fn check_scope(&self, caller: &Caller) -> Result<(), Error>;
}

macro_rules! guard {
    ([$($request:ty),+], $check:expr) => {$(
        impl Guarded for $request {
            fn check_scope(&self, caller: &Caller) -> Result<(), Error> {
                let check: fn(&Self, &Caller) -> Result<(), Error> = $check;
                check(self, caller)
            }
        }
    )+};
}

// The service checks each request that it is handed, whichever API that came by.
guard!([AllowRequest, AllowBatchRequest, ChargeRequest, RefundRequest], |_, _| Ok(()));
guard!([SettleRequest, BackOffRequest, RenewRequest, ReleaseRequest, GetKeyRequest], |_, _| Ok(()));
guard!([crate::envoy::proto::RateLimitRequest, tonic::body::Body], |_, _| Ok(()));

// These show only what is in the scope. A file's names are checked once it has been read.
guard!([ListPoliciesRequest, InspectKeyRequest, ExportConfigRequest, Streaming<DiffConfigRequest>], |_, _| Ok(()));

guard! {
    [
        UseStrategyRequest, UpdatePolicyRequest, DeletePolicyRequest, UndoRequest, SetTierRequest, DeleteTierRequest,
        SetOverrideRequest, DeleteOverrideRequest, ListOverridesRequest, SetAccessRequest, DeleteAccessRequest,
        ResetKeyRequest, CreditRequest
    ],
    |it, by| by.check_policy(&it.policy)
}
guard!([ListAccessRequest], |it, by| check_unless(it.only_if_in_scope, &it.policy, by));
guard!([ListKeysRequest], |it, by| check_unless(it.policy == EVERY_POLICY, &it.policy, by));
guard! {
    [ListDeniedKeysRequest, ListTimedEntriesRequest, GetStatusRequest],
    |it, by| check_unless(it.policy.is_empty(), &it.policy, by)
}
guard!([InspectDescriptorRequest, ResetDescriptorRequest], |it, by| by.check_domain(&it.domain));
guard!([BackupRequest, Streaming<RestoreRequest>], |_, by| by.check_everything("backups"));

/// A request that `is_filtered` asks only for what is in the scope.
fn check_unless(is_filtered: bool, policy: &str, caller: &Caller) -> Result<(), Error> {
    if is_filtered { Ok(()) } else { caller.check_policy(policy) }
}
