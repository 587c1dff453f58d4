//! The checks that a daemon has in force, and the count of what they could not decide.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::{Check, Refusal, Verdict, Visit};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::observe::Output;
use crate::service::Service;

pub(crate) type ChecksByName = BTreeMap<SmolStr, Check>;

/// They are this daemon's own, and are never stored.
#[derive(Default)]
pub(crate) struct Checks {
    in_force: ArcSwap<ChecksByName>,
    /// Held while a file's policies may be in force and its checks not yet.
    replacing: tokio::sync::Mutex<()>,
    refusals: Mutex<BTreeMap<(SmolStr, Refusal), u64>>,
    unknown_names: AtomicU64,
}

impl Checks {
    pub(crate) fn new(checks: ChecksByName) -> Self {
        Self { in_force: ArcSwap::from_pointee(checks), ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_force.load().is_empty()
    }

    /// Puts a file's `checks` in force, once `load_policies` has done so for its policies.
    pub(crate) async fn replace(
        &self,
        checks: ChecksByName,
        load_policies: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let _replacing = self.replacing.lock().await;
        load_policies.await.map(|()| self.in_force.store(Arc::new(checks)))
    }

    /// Decides by the check or else the policy of this `name`, if there is one. The outcome
    /// comes with the status for a denial.
    pub(crate) async fn decide(
        &self,
        name: &str,
        service: &Service,
        visit: &impl Visit,
    ) -> Option<(Result<Verdict, Refusal>, u16)> {
        loop {
            let in_force = self.in_force.load();
            let check = match in_force.get(name) {
                Some(check) => check,
                None if is_policy(&service.store.limiter, name) => &Check::of_policy(name),
                None => {
                    self.unknown_names.fetch_add(1, Relaxed);
                    return None;
                }
            };
            let outcome = check.decide(service, visit).await;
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
            return Some((outcome, check.deny_status));
        }
    }

    pub(crate) fn export(&self, limiter: &Limiter, out: &mut Output) -> fmt::Result {
        let (in_force, mut refusals) = (self.in_force.load(), self.refusals.lock());
        refusals.retain(|(name, _), _| in_force.contains_key(name) || is_policy(limiter, name));
        // Each starts at zero, so that the first refusal shows as a rise.
        for (name, refusal) in itertools::iproduct!(in_force.keys(), Refusal::ALL) {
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

/// The catalog leaves out the policies that Envoy's rules keep for themselves.
fn is_policy(limiter: &Limiter, name: &str) -> bool {
    limiter.memory.in_force().catalog.policies.get(name).is_some()
}
