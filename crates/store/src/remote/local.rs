//! Keeping this daemon's memory in step with the store, for when `on_store_error = "local"` needs it.
//!
//! Memory holds the usage last seen in the store, plus all that was counted here while the store was
//! down. So neither an outage nor a link that comes and goes gives a key its limit again.

use std::cmp::Ordering;

use limiter_core::Micros;
use limiter_core::memory::{Origin, SavedKey};
use limiter_core::pipeline::{Mode, Prepared};
use limiter_core::step::{Action, Op};

use super::last_seen::Seen;
use super::{Engine, StoredValue};

impl Engine {
    /// Tells memory what the store has counted for the call's key since memory was last told.
    pub(super) fn catch_up_locally(&self, call: &Prepared) {
        let name = self.store.usage_name(call.policy.namespace(), call.label, &call.key);
        // Held to the end, so that no other call can decide on the key before memory has the news.
        let mut last_seen = self.last_seen.lock();
        let Some(Seen { latest, known_to_memory }) = last_seen.take_news(&name) else { return };
        let [before, after] =
            [known_to_memory, latest].map(|it| it.as_ref().and_then(StoredValue::usage));
        let run =
            |op: Op| self.limiter.memory().decide(&[call.with_op(op)], Mode::Each).swap_remove(0);
        let look = call.ask.op.look();
        let Ok(in_memory) = run(look) else { return };
        if in_memory.reset_after == Micros::ZERO {
            let (strategy, key) = (call.rule.name().into(), call.key.to_string());
            let saved = SavedKey { address: call.address(), strategy, key, usage: after };
            _ = self.limiter.memory().restore(&saved, Origin::Elsewhere);
            return;
        }

        // Two states cannot be added, so memory is given the difference that the store's has made.
        let [Ok(before), Ok(after)] = [before, after].map(|usage| {
            let usage = call.rule.decode_usage(usage.as_ref());
            usage.map(|mut it| {
                it.step(&call.rule, look, false, self.limiter.step_time()).0.remaining
            })
        }) else {
            return;
        };
        let (action, cost) = match (after.cmp(&before), call.rule.leases()) {
            (Ordering::Less, false) => (Action::Charge, before - after),
            (Ordering::Greater, false) => (Action::Refund { charged_at: None }, after - before),
            // Leases take neither. One more stands for those that are new, and they all end by themselves.
            (Ordering::Less, true) => (Action::Allow, in_memory.remaining.min(before - after)),
            (Ordering::Greater, true) | (Ordering::Equal, _) => return,
        };
        if action == Action::Allow || action == Action::Charge || !call.rule.paces() {
            _ = run(Op { action, cost, ..look }.with_new_lease(false));
        }
    }

    /// The store has reset the call's key, so what was counted here goes too.
    pub(super) fn reset_locally(&self, call: &Prepared) {
        let mut last_seen = self.last_seen.lock();
        last_seen.forget(&self.store.usage_name(call.policy.namespace(), call.label, &call.key));
        self.limiter.memory().decide(std::slice::from_ref(call), Mode::Each);
    }
}
