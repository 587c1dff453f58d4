//! Calls that wait on the store, and their answers when it fails.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::link::Down;
use crate::limiter::policy::{OnStoreError, Resolved};
use crate::limiter::{Action, Call, Decision, Error, Limiter, Micros, Outcome, Reason, batch};

/// One call, owning all that it needs.
pub(super) struct Item {
    /// Its Redis key.
    pub(super) name: Arc<str>,
    pub(super) policy: Box<str>,
    pub(super) key: Box<str>,
    pub(super) resolved: Resolved,
    /// The call, but for its borrowed parts.
    pub(super) bare: Call<'static>,
    /// Where its answer goes on the sheet.
    pub(super) place: usize,
}

/// One call, or one all-or-nothing batch.
pub(super) struct Job {
    pub(super) items: SmallVec<[Item; 1]>,
    pub(super) kind: Kind,
    pub(super) sheet: Arc<Sheet>,
    /// When it was first tried. The longer it has waited, the sooner its turn on a contended key.
    pub(super) since: Option<Micros>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Single,
    AllOrNothing { spoilt: bool },
}

/// The answers that one caller waits for. They are sent when the last job lets go of the sheet.
pub(super) struct Sheet {
    pub(super) outcomes: Mutex<Vec<Option<Outcome>>>,
    pub(super) reply: Option<oneshot::Sender<Vec<Option<Outcome>>>>,
    /// Its room in the queue; `None` if there was none.
    pub(super) room: Option<OwnedSemaphorePermit>,
}

impl Drop for Sheet {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            _ = reply.send(std::mem::take(self.outcomes.get_mut()));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failure {
    Down,
    /// The key has usage that cannot be read, so this daemon's memory of it is no guide.
    Unreadable,
}

impl Item {
    pub(super) fn call(&self) -> Call<'_> {
        Call { policy: &self.policy, key: &self.key, rule: Some(&self.resolved.rule), ..self.bare }
    }

    /// The policy's answer without the store, unless that is to decide from memory.
    fn fixed_answer(&self, failure: Failure, now: Micros) -> Option<Outcome> {
        let Resolved { rule, shadow, on_store_error, .. } = &self.resolved;
        let action = self.bare.action;
        if (*on_store_error, failure) == (OnStoreError::Local, Failure::Down)
            && action != Action::Reset
        {
            return None;
        }
        if matches!(action, Action::Charge | Action::Refund { .. } | Action::Reset) {
            return Some(Err(match failure {
                Failure::Down => Down.into(),
                Failure::Unreadable => {
                    Error::Unavailable("the key's stored usage cannot be read".into())
                }
            }));
        }
        let mut decision = Decision {
            allowed: *on_store_error == OnStoreError::Allow || self.bare.cost == 0,
            reason: Some(Reason::StoreDown),
            limit: rule.limit(),
            window: rule.window(),
            decided_at: self.bare.now.unwrap_or(now),
            ..Decision::default()
        };
        if *shadow {
            decision.make_shadow();
        }
        Some(Ok(decision))
    }
}

impl Job {
    pub(super) fn answer(self, outcomes: impl IntoIterator<Item = Outcome>) {
        let mut sheet = self.sheet.outcomes.lock();
        for (item, outcome) in self.items.iter().zip(outcomes) {
            sheet[item.place] = Some(outcome);
        }
    }

    /// Answers as each policy's `on_store_error` says.
    pub(super) fn fail(self, failure: Failure, limiter: &Limiter) {
        let now = limiter.now();
        let fixed: Vec<_> = self.items.iter().map(|item| item.fixed_answer(failure, now)).collect();
        let calls: Vec<_> = self.items.iter().map(Item::call).collect();
        let local =
            calls.iter().zip(&fixed).filter(|(_, fixed)| fixed.is_none()).map(|(call, _)| *call);
        let local: Vec<_> = local.collect();
        let spoilt = matches!(self.kind, Kind::AllOrNothing { spoilt: true })
            || fixed.iter().flatten().any(|it| !it.as_ref().is_ok_and(|decision| decision.allowed));
        let decided = match self.kind {
            Kind::Single => local.iter().map(|call| limiter.run(call)).collect(),
            Kind::AllOrNothing { .. } => limiter.run_all_or_nothing(&local, spoilt),
        };
        let denied = spoilt || !batch::passes(&local, &decided);
        let mut decided = decided.into_iter();
        let outcomes =
            fixed.into_iter().filter_map(|it| it.or_else(|| decided.next())).map(|outcome| {
                let mut decision = Decision { degraded: true, ..outcome? };
                if denied && decision.allowed && matches!(self.kind, Kind::AllOrNothing { .. }) {
                    batch::withdraw(&mut decision, None);
                }
                Ok(decision)
            });
        let outcomes: Vec<_> = outcomes.collect();
        self.answer(outcomes);
    }
}
