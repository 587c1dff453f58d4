//! The lists of each request. A new request does not compile until it is named here.

use tonic::Status;

use super::codec::{Counted, outline};
use super::proto;
use crate::error::Error;
use crate::limiter::{MAX_BATCH, check_batch_size};

const MAX_CONFIG: usize = 1000;

/// A request whose only list is the field with this number.
macro_rules! with_list {
    ($request:ident, field $number:tt, $limit:expr, $check:expr) => {
        impl Counted for proto::$request {
            fn check_counts(encoded: &[u8]) -> Result<(), Status> {
                #[derive(prost::Message)]
                struct $request {
                    #[prost(message, repeated, tag = $number)]
                    list: Vec<()>,
                }
                let outline = outline::<$request>(encoded, $limit)?;
                Ok(outline.map_or(Ok(()), |it| $check(it.list.len()))?)
            }
        }
    };
}

with_list!(AllowBatchRequest, field 1, MAX_BATCH, check_batch_size);
with_list!(UseStrategyRequest, field 2, MAX_CONFIG, check_config_size);
with_list!(SetOverrideRequest, field 4, MAX_CONFIG, check_config_size);

impl Counted for proto::AllowRequest {}
impl Counted for proto::ChargeRequest {}
impl Counted for proto::RefundRequest {}
impl Counted for proto::ResetKeyRequest {}
impl Counted for proto::ListStrategiesRequest {}
impl Counted for proto::ListPoliciesRequest {}
impl Counted for proto::UpdatePolicyRequest {}
impl Counted for proto::DeletePolicyRequest {}
impl Counted for proto::DeleteOverrideRequest {}
impl Counted for proto::ListOverridesRequest {}
impl Counted for proto::ListDeniedKeysRequest {}

fn check_config_size(names: usize) -> Result<(), Error> {
    Error::at_most("config", MAX_CONFIG, names)
}
