//! Someone who has been let in, and what lies within their scope.

use std::future::pending;
use std::sync::{Arc, LazyLock};

use limiter_core::Error;
use limiter_core::policy::{DEFAULT_POLICY, EVERY_POLICY, Scope};
use limiter_core::text::Quoted;
use limiter_store::Author;
use tonic::Status;

use super::Role;
use super::failures::Cause;
use super::table::LiveToken;
use crate::envoy;

static EVERYTHING: LazyLock<Scope> = LazyLock::new(Scope::everything);

#[derive(Clone)]
pub(crate) struct Caller {
    pub(super) peer: Author,
    /// There is none where the daemon asks for none.
    pub(super) token: Option<Arc<LiveToken>>,
}

impl Caller {
    /// Who the log says that it is.
    pub(crate) fn author(&self) -> Author {
        Author { token: self.token.as_ref().map(|it| it.token.name.clone()), ..self.peer.clone() }
    }

    pub(crate) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(crate) fn only_reads(&self) -> bool {
        self.token.as_ref().is_some_and(|it| it.token.role == Role::Read)
    }

    pub(crate) fn policies(&self) -> &Scope {
        self.token.as_ref().map_or(&EVERYTHING, |it| &it.token.policies)
    }

    pub(crate) fn envoy_domains(&self) -> &Scope {
        self.token.as_ref().map_or(&EVERYTHING, |it| &it.token.envoy_domains)
    }

    /// Whether `policy` is in its scope. One that Envoy's rules count under goes by its domain.
    pub(crate) fn has_policy(&self, policy: &str) -> bool {
        let Some(live) = &self.token else { return true };
        match envoy::domain_of(policy) {
            Some(domain) => live.token.envoy_domains.contains(domain),
            None => live.token.policies.contains(if policy.is_empty() {
                DEFAULT_POLICY
            } else {
                policy
            }),
        }
    }

    /// It looks at the name alone, so that its answer does not tell whether there is such a policy.
    pub(crate) fn check_policy(&self, policy: &str) -> Result<(), Error> {
        match policy {
            _ if self.has_policy(policy) => Ok(()),
            "" => self.check_policy(DEFAULT_POLICY),
            EVERY_POLICY => self.check_everything("the access list of *"),
            _ => Err(self.refuse(&format!("the policy {}", Quoted(policy)))),
        }
    }

    pub(crate) fn check_domain(&self, domain: &str) -> Result<(), Error> {
        match self.envoy_domains().contains(domain) {
            true => Ok(()),
            false => Err(self.refuse(&format!("the Envoy domain {}", Quoted(domain)))),
        }
    }

    /// For `what` concerns every team.
    pub(crate) fn check_everything(&self, what: &str) -> Result<(), Error> {
        match self.policies().is_everything() {
            true => Ok(()),
            false => Err(self.refuse(&format!("{what}, which needs policies = [\"*\"]"))),
        }
    }

    /// Counts and logs that `what` is outside its scope.
    pub(crate) fn refuse(&self, what: &str) -> Error {
        let name = self.token.as_ref().map_or("", |it| &it.token.name);
        let problem = format!("the token {name} is not for {what}");
        self.token.iter().for_each(|it| it.failures.add(Cause::Scope, &self.peer, &problem));
        Error::NotPermitted(problem)
    }

    /// Fails once its token has been removed or changed, with the status that its streams end on.
    pub(crate) fn check_current(&self) -> Result<(), Status> {
        self.token.as_ref().and_then(|it| it.end.get().cloned()).map_or(Ok(()), Err)
    }

    /// Completes with that status.
    pub(crate) async fn revoked(&self) -> Status {
        match &self.token {
            Some(live) => live.end.wait().await.clone(),
            None => pending().await,
        }
    }
}
