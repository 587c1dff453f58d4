//! From the secret that a call brings to its caller, if its role may make the call.

use std::fmt;
use std::sync::Arc;

use http::HeaderMap;
use itertools::Itertools;
use limiter_store::Author;
use tonic::Status;

use super::failures::{Cause, Failures};
use super::table::{LastToken, TokenTable};
use super::{Caller, Role, TokenFile};
use crate::observe::Output;

/// The other end of a connection.
pub(crate) struct Peer {
    pub(crate) author: Author,
    last_token: LastToken,
}

impl Peer {
    /// The caller of a method that is open to anyone.
    pub(crate) fn without_token(&self) -> Caller {
        Caller { peer: self.author.clone(), token: None }
    }
}

impl From<Author> for Peer {
    fn from(author: Author) -> Self {
        Self { author, last_token: LastToken::default() }
    }
}

pub(crate) struct Authenticator {
    table: TokenTable,
    /// Whether some file gives tokens for usage calls, and whether some gives them for admin calls.
    guards_usage: bool,
    guards_admin: bool,
    /// Whether only this machine can reach the admin calls.
    is_local: bool,
    failures: Arc<Failures>,
}

impl Authenticator {
    /// It knows no token until its files are loaded.
    pub(crate) fn new(files: Vec<TokenFile>, is_local: bool) -> Self {
        let gives =
            |role| files.iter().any(|it| !matches!(it, TokenFile::Plain(_, only) if *only != role));
        let (guards_usage, guards_admin) = (gives(Role::Use), gives(Role::Admin));
        Self {
            table: TokenTable::new(files),
            guards_usage,
            guards_admin,
            is_local,
            failures: Arc::default(),
        }
    }

    /// Whether admin calls need a token of their own.
    pub(crate) fn guards_admin(&self) -> bool {
        self.guards_admin
    }

    /// Whether they need any.
    pub(crate) fn has_tokens(&self) -> bool {
        self.guards_usage || self.guards_admin
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &TokenFile> {
        self.table.files.iter()
    }

    pub(crate) fn load(&self, wanted: impl Fn(&TokenFile) -> bool) -> anyhow::Result<()> {
        self.table.load(wanted, &self.failures)
    }

    /// The caller of a `method` that is for admins and for these other `roles`.
    pub(crate) fn admit(
        &self,
        (method, roles): (&str, &[Role]),
        secret: Option<&str>,
        peer: &Peer,
    ) -> Result<Caller, Status> {
        let refuse = |cause, status: fn(String) -> Status, problem: String| {
            self.failures.add(cause, &peer.author, &problem);
            Err(status(problem))
        };
        let is_usage = roles.contains(&Role::Use);
        if !(is_usage || self.guards_admin || self.is_local) {
            let problem = "admin calls need --tokens or --admin-token-file when the daemon listens beyond loopback";
            return refuse(Cause::Role, Status::permission_denied, problem.into());
        }
        let token = secret
            .filter(|_| self.has_tokens())
            .and_then(|it| self.table.find(it, &peer.last_token));
        let wanted = || match roles {
            _ if is_usage && token.is_none() => "a token".into(),
            [] => "an admin token".into(),
            _ => format!(
                "an admin token, or one with the role {}",
                roles.iter().map(|it| it.name()).format(" or ")
            ),
        };
        match token.as_ref().map(|it| &it.token) {
            // With no admin tokens, admin calls are as open to this machine as usage calls are.
            Some(it)
                if self.guards_admin && it.role != Role::Admin && !roles.contains(&it.role) =>
            {
                let (name, role) = (&it.name, it.role.name());
                let problem = format!(
                    "{method} needs {}, and the token {name} has the role {role}",
                    wanted()
                );
                refuse(Cause::Role, Status::permission_denied, problem)
            }
            None if self.guards_usage || self.guards_admin && !is_usage => {
                let (cause, remark) = match secret {
                    Some(_) => (Cause::UnknownToken, "the one that came is not known"),
                    None => (
                        Cause::NoToken,
                        "none came in authorization: Bearer TOKEN, or for a check in X-Limiterd-Token",
                    ),
                };
                refuse(
                    cause,
                    Status::unauthenticated,
                    format!("{method} needs {}, and {remark}", wanted()),
                )
            }
            _ => Ok(Caller { peer: peer.author.clone(), token }),
        }
    }

    pub(crate) fn export(&self, out: &mut Output) -> fmt::Result {
        self.failures.export(out)
    }
}

/// The secret in `authorization: Bearer SECRET`.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) =
        headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}
