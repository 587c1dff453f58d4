//! The lists of each request. A new request does not compile until it is named here.

use limiter_core::Error;
use limiter_core::pipeline::{MAX_BATCH, check_batch_size, check_settlement_size};
use limiter_core::policy::MAX_PRIORITIES;
use limiter_core::rule::MAX_OWN_OPTIONS;
use tonic::Status;

use super::codec::{Counted, outline};
use super::{proto, status};

/// The most names in a `config`, options in an admin call, and entries in a descriptor.
const MAX_NAMES: usize = 1000;
const MAX_BATCH_OPTIONS: usize = MAX_BATCH * MAX_OWN_OPTIONS;

/// A request whose lists are the fields with these names, numbers and limits. One that is too short to
/// do harm is spared the second pass, so a limit below `MAX_NAMES` must be checked after decoding too.
macro_rules! with_lists {
    ($request:ident { $($list:ident = $number:tt, at most $limit:expr);+ }) => {
        impl Counted for proto::$request {
            fn check_counts(encoded: &[u8]) -> Result<(), Status> {
                #[derive(prost::Message)]
                struct $request {
                    $(#[prost(message, repeated, tag = $number)] $list: Vec<()>,)+
                }
                let Some(lists) = outline::<$request>(encoded, MAX_NAMES)? else { return Ok(()) };
                $(Error::at_most(stringify!($list), $limit, lists.$list.len()).map_err(status)?;)+
                Ok(())
            }
        }
    };
}

with_lists!(AllowRequest { options = 7, at most MAX_OWN_OPTIONS });
with_lists!(ChargeRequest { options = 6, at most MAX_OWN_OPTIONS });
with_lists!(RefundRequest { options = 7, at most MAX_OWN_OPTIONS });
with_lists!(GetKeyRequest { options = 4, at most MAX_OWN_OPTIONS });
with_lists!(InspectKeyRequest { options = 3, at most MAX_OWN_OPTIONS });
with_lists!(UseStrategyRequest { config = 2, at most MAX_NAMES; options = 5, at most MAX_NAMES });
with_lists!(UpdatePolicyRequest { config = 8, at most MAX_NAMES; options = 9, at most MAX_NAMES; priorities = 10, at most MAX_PRIORITIES });
with_lists!(SetTierRequest { config = 3, at most MAX_NAMES; options = 4, at most MAX_NAMES });
with_lists!(SetOverrideRequest { config = 4, at most MAX_NAMES; options = 5, at most MAX_NAMES });
with_lists!(InspectDescriptorRequest { entries = 2, at most MAX_NAMES });
with_lists!(ResetDescriptorRequest { entries = 2, at most MAX_NAMES });

impl Counted for proto::CreditRequest {}
impl Counted for proto::BackOffRequest {}
impl Counted for proto::RenewRequest {}
impl Counted for proto::ReleaseRequest {}
impl Counted for proto::ResetKeyRequest {}
impl Counted for proto::ListStrategiesRequest {}
impl Counted for proto::ListPoliciesRequest {}
impl Counted for proto::UndoRequest {}
impl Counted for proto::DeletePolicyRequest {}
impl Counted for proto::DeleteTierRequest {}
impl Counted for proto::DeleteOverrideRequest {}
impl Counted for proto::ListOverridesRequest {}
impl Counted for proto::SetAccessRequest {}
impl Counted for proto::DeleteAccessRequest {}
impl Counted for proto::ListAccessRequest {}
impl Counted for proto::ListDeniedKeysRequest {}
impl Counted for proto::ListTimedEntriesRequest {}
impl Counted for proto::GetStatusRequest {}
impl Counted for proto::ListKeysRequest {}
impl Counted for proto::ExportConfigRequest {}
impl Counted for proto::DiffConfigRequest {}
impl Counted for proto::BackupRequest {}
impl Counted for proto::RestoreRequest {}

#[derive(prost::Message)]
struct Requests {
    #[prost(message, repeated, tag = 1)]
    requests: Vec<()>,
}

/// Protobuf merges the repeats of a field that is not a list, so this has every request's options.
#[derive(prost::Message)]
struct Merged {
    #[prost(message, required, tag = 1)]
    requests: Options,
}

#[derive(prost::Message)]
struct Options {
    #[prost(message, repeated, tag = 7)]
    options: Vec<()>,
}

impl Counted for proto::AllowBatchRequest {
    fn check_counts(encoded: &[u8]) -> Result<(), Status> {
        if let Some(Requests { requests }) = outline(encoded, MAX_BATCH)? {
            check_batch_size(requests.len()).map_err(status)?;
        }
        if let Some(Merged { requests }) = outline(encoded, MAX_BATCH_OPTIONS)? {
            check_batch_options(requests.options.len())?;
        }
        Ok(())
    }
}

#[derive(prost::Message)]
struct Settlement {
    #[prost(message, repeated, tag = 1)]
    charges: Vec<()>,
    #[prost(message, repeated, tag = 2)]
    refunds: Vec<()>,
}

/// As [`Merged`]. A charge's options have another number than those of the other requests.
#[derive(prost::Message)]
struct MergedSettlement {
    #[prost(message, required, tag = 1)]
    charges: ChargeOptions,
    #[prost(message, required, tag = 2)]
    refunds: Options,
}

#[derive(prost::Message)]
struct ChargeOptions {
    #[prost(message, repeated, tag = 6)]
    options: Vec<()>,
}

impl Counted for proto::SettleRequest {
    fn check_counts(encoded: &[u8]) -> Result<(), Status> {
        if let Some(Settlement { charges, refunds }) = outline(encoded, MAX_BATCH)? {
            check_settlement_size(charges.len() + refunds.len()).map_err(status)?;
        }
        if let Some(MergedSettlement { charges, refunds }) = outline(encoded, MAX_BATCH_OPTIONS)? {
            check_batch_options(charges.options.len() + refunds.options.len())?;
        }
        Ok(())
    }
}

fn check_batch_options(count: usize) -> Result<(), Status> {
    Error::at_most("a batch's options", MAX_BATCH_OPTIONS, count).map_err(status)
}
