//! From the limiter's answers and errors to protobuf.

use tonic::Status;

use super::proto;
use crate::error::Error;
use crate::limiter::Batch;
use crate::step::{Answer, Decision, Reason};
use crate::strategy::Micros;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid { .. } | Error::Config(_) | Error::UnknownStrategy { .. } => {
                Status::invalid_argument
            }
            Error::UnknownPolicy(_) | Error::UnknownOverride(_) => Status::not_found,
            Error::CannotKeepUsage | Error::NoRefunds(_) => Status::failed_precondition,
            Error::MemoryFull | Error::TooMany(..) => Status::resource_exhausted,
            Error::Unavailable(_) => Status::unavailable,
        };
        status(error.to_string())
    }
}

#[inline]
pub(super) fn response(decision: &Decision) -> proto::AllowResponse {
    let reason = match decision.reason {
        None => proto::Reason::Unspecified,
        Some(Reason::OverLimit) => proto::Reason::OverLimit,
        Some(Reason::CostExceedsLimit) => proto::Reason::CostExceedsLimit,
        Some(Reason::BatchDenied) => proto::Reason::BatchDenied,
        Some(Reason::MemoryFull) => proto::Reason::MemoryFull,
        Some(Reason::StoreDown) => proto::Reason::StoreDown,
        Some(Reason::Overloaded) => proto::Reason::Overloaded,
    };
    proto::AllowResponse {
        allowed: Some(decision.allowed),
        limit: decision.limit,
        window_sec: decision.window.as_secs_f64(),
        remaining: Some(decision.remaining),
        retry_after_sec: decision.retry_after.map(Micros::as_secs_f64),
        reset_after_sec: decision.reset_after.as_secs_f64(),
        delay_sec: decision.delay.as_secs_f64(),
        decided_at_sec: decision.decided_at.as_secs_f64(),
        reason: reason.into(),
        message: String::new(),
        degraded: decision.degraded,
    }
}

/// In a batch or stream, a fault denies its own item and no other.
#[inline]
pub(super) fn item_response(answer: &Result<Answer, Error>) -> proto::AllowResponse {
    answer.as_ref().map_or_else(refusal, |answer| response(answer))
}

fn refusal(error: &Error) -> proto::AllowResponse {
    let reason = match error {
        Error::UnknownPolicy(_) => proto::Reason::UnknownPolicy,
        Error::Unavailable(_) => proto::Reason::StoreDown,
        _ => proto::Reason::Invalid,
    };
    proto::AllowResponse {
        allowed: Some(false),
        remaining: Some(0),
        reason: reason.into(),
        message: error.to_string(),
        degraded: reason == proto::Reason::StoreDown,
        ..Default::default()
    }
}

pub(super) fn batch_response(batch: &Batch) -> proto::AllowBatchResponse {
    proto::AllowBatchResponse {
        responses: batch.answers.iter().map(item_response).collect(),
        allowed: Some(batch.allowed()),
        retry_after_sec: batch.retry_after().map(Micros::as_secs_f64),
    }
}
