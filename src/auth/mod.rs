//! Who may do what.
//!
//! The [`Authenticator`] finds a call's token, and checks that its role may use the method. That gives a [`Caller`],
//! which the [service](crate::service) needs for every request, and checks the request's policy against.

mod authenticator;
mod caller;
mod failures;
mod table;

use std::sync::Arc;

pub(crate) use authenticator::{Authenticator, Peer, bearer};
pub(crate) use caller::Caller;
use limiter_core::policy::Scope;
pub(crate) use table::{SecretHash, TokenFile};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Role {
    /// Make usage calls, and ask proxy checks
    Use,
    /// List, inspect, export and diff
    Read,
    /// As read, and reset keys, and set overrides and access entries
    Operate,
    /// Everything
    Admin,
}

/// What a secret stands for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Token {
    /// What the log calls it.
    pub(crate) name: Arc<str>,
    pub(crate) role: Role,
    pub(crate) policies: Scope,
    pub(crate) envoy_domains: Scope,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Use => "use",
            Self::Read => "read",
            Self::Operate => "operate",
            Self::Admin => "admin",
        }
    }
}
