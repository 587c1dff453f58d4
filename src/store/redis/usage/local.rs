//! Keeping this daemon's memory in step with the store, for when `on_store_error = "local"` needs it.
//!
//! Memory holds the usage last seen in the store, plus all that was counted here while the store was
//! down. So neither an outage nor a link that comes and goes gives a key its limit again.

use std::cmp::Ordering;

use super::last_seen::Seen;
use super::value::Stored;
use crate::memory::SavedKey;
use crate::policy::{Call, CatalogEntry};
use crate::rule::Rule;
use crate::step::{Action, Ask, Now, Op};
use crate::store::redis::Shared;
use crate::strategy::Micros;
use crate::table::Origin;

/// Tells memory what the store has counted for the call's key since memory was last told.
pub(super) fn catch_up(shared: &Shared, entry: &CatalogEntry, call: &Call, rule: &Rule) {
    let (memory, label) = (&shared.limiter.memory, entry.usage_label(call.key.as_bytes()));
    let name = shared.names.usage(call.policy, label, call.key);
    // Held to the end, so that no other call can decide on the key before memory has the news.
    let mut last_seen = shared.last_seen.lock();
    let Some(Seen { latest, known_to_memory }) = last_seen.take_news(&name) else { return };
    let run = |op: Op| memory.run(&Call { ask: Ask { op, ..Ask::allow(0) }, ..*call });
    let look = call.ask.op.look();

    let Ok(in_memory) = run(look) else { return };
    if in_memory.reset_after == Micros::ZERO {
        if let Some(held) = latest.as_ref().and_then(Stored::contents) {
            let (policy, key) = (call.policy, call.key.as_bytes());
            _ = memory
                .restore(&SavedKey { policy, label, key, usage: held.usage }, Origin::Elsewhere);
        }
        return;
    }
    // Two states cannot be added, so memory is given the difference that the store's has made.
    let now = Now { time: memory.now(), replay_grace: Micros::ZERO, last_step_back: Micros::ZERO };
    let [before, after] = [known_to_memory, latest].map(|value| {
        let mut usage = rule.new_value();
        _ = value.as_ref().and_then(Stored::contents).map(|held| usage.decode(held.usage));
        usage.step(rule, look, now).0.remaining
    });
    let (action, cost) = match (after.cmp(&before), rule.leases()) {
        (Ordering::Less, false) => (Action::Charge, before - after),
        (Ordering::Greater, false) => (Action::Refund { charged_at: None }, after - before),
        // Leases take neither. One more stands for those that are new, and they all end by themselves.
        (Ordering::Less, true) => (Action::Allow, in_memory.remaining.min(before - after)),
        (Ordering::Greater, true) | (Ordering::Equal, _) => return,
    };
    _ = run(Op { action, cost, ..look });
}

/// The store has reset the call's key, so what was counted here goes too.
pub(super) fn reset(shared: &Shared, call: &Call) {
    let memory = &shared.limiter.memory;
    let Ok(label) =
        memory.in_force().get(call.policy).map(|it| it.entry.usage_label(call.key.as_bytes()))
    else {
        return;
    };
    let mut last_seen = shared.last_seen.lock();
    last_seen.forget(&shared.names.usage(call.policy, label, call.key));
    _ = memory.run(call);
}
