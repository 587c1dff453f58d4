use tonic::{Code, Status};

/// A call that gave no answer. A denial is an answer, and is not one of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Whether the daemon has promised that it counted nothing which it did not answer.
    pub(crate) is_resumable: bool,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A field or setting is outside what is accepted.
    InvalidArgument,
    /// There is no such policy, tier, override or access entry, or no Envoy rule for a descriptor.
    NotFound,
    /// No strategy has that name.
    UnknownStrategy,
    /// The strategy cannot do that: keep this usage, fit a tier, or take a charge or a refund.
    FailedPrecondition,
    /// The daemon has no room for it.
    ResourceExhausted,
    /// The token is missing or wrong.
    Unauthenticated,
    /// The call is outside the token's role or scope, or the daemon takes no admin calls here.
    PermissionDenied,
    /// The daemon, or its store, could not be reached. The call may have counted.
    Unavailable,
    /// No answer came in time. The call may have counted.
    DeadlineExceeded,
    /// Anything else.
    Other,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_resumable: false }
    }

    /// A transport error says only "transport error"; its innermost cause is what helps.
    pub(crate) fn unreachable(address: &str, error: &dyn std::error::Error) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        let message = format!("cannot reach limiterd at {address}: {}", cause.unwrap_or(error));
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn from_status(address: &str, status: &Status) -> Self {
        if let Some(cause) = std::error::Error::source(status) {
            return Self::unreachable(address, cause);
        }
        let kind = match status.code() {
            Code::InvalidArgument | Code::OutOfRange => ErrorKind::InvalidArgument,
            Code::NotFound => ErrorKind::NotFound,
            Code::FailedPrecondition => ErrorKind::FailedPrecondition,
            Code::ResourceExhausted => ErrorKind::ResourceExhausted,
            Code::Unauthenticated => ErrorKind::Unauthenticated,
            Code::PermissionDenied => ErrorKind::PermissionDenied,
            Code::Unavailable => ErrorKind::Unavailable,
            Code::DeadlineExceeded => ErrorKind::DeadlineExceeded,
            other => return Self::new(ErrorKind::Other, format!("{other}: {}", status.message())),
        };
        Self { is_resumable: is_resumable(status), ..Self::new(kind, status.message()) }
    }
}

pub(crate) fn is_resumable(status: &Status) -> bool {
    status.metadata().contains_key("limiterd-resumable")
}
