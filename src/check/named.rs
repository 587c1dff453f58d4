//! The checks that a daemon has in force, and the count of what they could not decide.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use itertools::Itertools;
use limiter_core::Error;
use limiter_core::limiter::Limiter;
use limiter_core::policy::{Difference, Scope};
use limiter_core::text::Quoted;
use limiter_store::Author;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Check, ForwardedRequest, Proxy, Refusal, Template, Verdict};
use crate::auth::Caller;
use crate::observe::Output;
use crate::service::Service;

pub(crate) type ChecksByName = BTreeMap<SmolStr, Check>;

/// What a proxy has asked. How to read it, and how to answer, depend on the check that it names.
pub(crate) trait Question {
    type Response;

    /// The check's name as it was sent, and whatever follows that.
    fn target(&self) -> &str;

    /// What it says of the end user's request. `appended` is the part of the target that follows the name.
    fn accounts<'a>(
        &'a self,
        proxy: Option<Proxy>,
        appended: &'a str,
    ) -> SmallVec<[impl ForwardedRequest + Send + Sync; 2]>;

    fn respond(&self, check: &Check, outcome: Result<Verdict, Refusal>) -> Self::Response;
}

/// The checks in force. They are this daemon's own, and are never stored.
#[derive(Default)]
pub(crate) struct Checks {
    in_force: ArcSwap<ChecksByName>,
    /// Held while a file's policies may be in force and its checks not yet.
    replacing: tokio::sync::Mutex<()>,
    refusals: Mutex<BTreeMap<(SmolStr, Refusal), u64>>,
    unknown_names: AtomicU64,
}

impl Checks {
    pub(crate) fn in_force(&self) -> Arc<ChecksByName> {
        self.in_force.load_full()
    }

    /// Puts in force what `change` makes of the checks, once `load_policies` has done so for their policies. Returns
    /// its outcome, and the checks before and after.
    pub(crate) async fn replace<T>(
        &self,
        change: impl FnOnce(&ChecksByName) -> ChecksByName,
        load_policies: impl Future<Output = Result<T, Error>>,
        by: &Author,
    ) -> Result<(T, [Arc<ChecksByName>; 2]), Error> {
        let _replacing = self.replacing.lock().await;
        let loaded = load_policies.await?;
        let after = Arc::new(change(&self.in_force()));
        let before = self.in_force.swap(after.clone());
        if let Some(summary) = Difference::summary(differences(&before, &after)) {
            by.log(format_args!("load of {} checks: {summary}", after.len()));
        }
        Ok((loaded, [before, after]))
    }

    /// Decides by the check or else the policy that `question` names, if there is one.
    pub(crate) async fn decide<Q: Question>(
        &self,
        service: &Service,
        caller: &Caller,
        question: &Q,
    ) -> Result<Option<Q::Response>, Error> {
        loop {
            let in_force = self.in_force.load();
            let (name, appended) = split_target(question.target(), &in_force);
            let name = &*percent_decode_str(name).decode_utf8_lossy();
            let (check, scope) = (in_force.get(name), caller.policies());
            // A request that no limit applies to never reaches the service, and would still tell of the check.
            if !check.map_or_else(|| scope.contains(name), |it| it.is_within(scope)) {
                return Err(caller.refuse(&format!("the check {}", Quoted(name))));
            }
            let check = match check {
                Some(check) => check,
                None if is_policy(&service.store.limiter, name) => {
                    &Check::of_policy(name, Template::ip())
                }
                None => {
                    self.unknown_names.fetch_add(1, Relaxed);
                    return Ok(None);
                }
            };
            let outcome =
                check.decide(service, caller, &question.accounts(check.proxy, appended)).await;
            if let Err(refusal) = outcome {
                // A file that renames a policy must deny nobody. Nothing was counted, so it is safe to go again.
                if refusal == Refusal::UnknownPolicy {
                    drop(self.replacing.lock().await);
                    if !Arc::ptr_eq(&in_force, &self.in_force.load()) {
                        continue;
                    }
                }
                *self.refusals.lock().entry((name.into(), refusal)).or_default() += 1;
            }
            return Ok(Some(question.respond(check, outcome)));
        }
    }

    /// If they `are_served`, each policy is a check too.
    pub(crate) fn export(
        &self,
        limiter: &Limiter,
        are_served: bool,
        out: &mut Output,
    ) -> fmt::Result {
        let (in_force, mut refusals) = (self.in_force.load(), self.refusals.lock());
        refusals.retain(|(name, _), _| in_force.contains_key(name) || is_policy(limiter, name));
        // Each starts at zero, so that the first refusal shows as a rise.
        let policies = limiter.snapshot();
        let policies =
            policies.catalog.policies.iter().filter(|_| are_served).map(|(name, _)| name);
        for (name, refusal) in itertools::iproduct!(in_force.keys().chain(policies), Refusal::ALL) {
            refusals.entry((name.clone(), refusal)).or_default();
        }
        let series = refusals.iter().map(|((name, refusal), count)| {
            (vec![("check", &**name), ("reason", refusal.label())], *count)
        });
        let help = "Requests that a check denied because it could not decide them.";
        out.counters("check_refusals", help, series)?;
        let help = "Requests for a name that is neither a check nor a policy.";
        out.counter("unknown_check_requests", help, self.unknown_names.load(Relaxed))
    }
}

/// The name, and what Envoy has put after it. The end user chooses that, so a longer name must not win.
fn split_target<'a>(target: &'a str, checks: &ChecksByName) -> (&'a str, &'a str) {
    let path = target.split('?').next().unwrap_or_default();
    envoy_check_in(path, checks).map_or((path, ""), |name| target.split_at(name.len()))
}

/// The shortest name of a check for Envoy that `path` starts with, and then has a slash.
pub(crate) fn envoy_check_in<'a>(path: &'a str, checks: &ChecksByName) -> Option<&'a str> {
    let mut names = path.match_indices('/').map(|(at, _)| &path[..at]);
    names.find(|name| checks.get(*name).is_some_and(|it| it.proxy == Some(Proxy::Envoy)))
}

fn belongs_to(scope: &Scope, name: &str, check: &Check) -> bool {
    scope.contains(name) && check.is_within(scope)
}

/// Those that belong to `scope`, by their names and by all their policies.
pub(crate) fn within(checks: &ChecksByName, scope: &Scope) -> ChecksByName {
    let own = checks.iter().filter(|(name, it)| belongs_to(scope, name, it));
    own.map(|(name, it)| (name.clone(), it.clone())).collect()
}

/// The `old` checks, with `new` ones in place of those that belong to `scope`.
pub(crate) fn replaced_within(
    old: &ChecksByName,
    scope: &Scope,
    new: ChecksByName,
) -> ChecksByName {
    let kept = old.iter().filter(|(name, it)| !belongs_to(scope, name, it));
    kept.map(|(name, it)| (name.clone(), it.clone())).chain(new).collect()
}

pub(crate) fn differences<'a>(
    before: &'a ChecksByName,
    after: &'a ChecksByName,
) -> impl Iterator<Item = Difference<'a>> {
    before.keys().merge(after.keys()).dedup().filter_map(move |name| {
        Difference::new("", "check", name, [before, after].map(|it| it.get(name).map(|it| it as _)))
    })
}

/// The catalog leaves out the policies that Envoy's rules keep for themselves.
fn is_policy(limiter: &Limiter, name: &str) -> bool {
    limiter.snapshot().catalog.policies.get(name).is_some()
}
