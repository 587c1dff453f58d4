//! Applying a key's deltas to what the store holds now.
//!
//! Daemons write back in any order, and know nothing of each other's deltas. Where the order matters, one leaves
//! [`Notes`] beside the key for those that come later.

use std::sync::Arc;

use itertools::Itertools;
use limiter_core::rule::DecodedUsage;
use limiter_core::step::{Now, StoredUsage};
use limiter_core::strategy::Books;
use limiter_core::{Lease, LeaseId, Micros, Rule};

use super::delta::all_used;
use super::{Change, Delta, Restore, Source};

/// How long notes are kept after they last changed.
pub(crate) const NOTES_LAST: Micros = Micros::from_secs(600);
const MOST_RELEASES_NOTED: usize = 1024;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Notes {
    /// All that the store had taken by this time has been put back or reset, and must not be put back again.
    #[prost(uint64, tag = 1)]
    settled_until_micros: u64,
    /// What the key held then. All that it holds beyond this was counted later.
    #[prost(message, optional, tag = 2)]
    base: Option<StoredUsage>,
    /// Refunds that found nothing to give back, since their charges may be in another daemon's journal.
    #[prost(uint64, tag = 3)]
    early_refund: u64,
    /// The time of the latest of those. It gives back nothing that was charged after that.
    #[prost(uint64, tag = 4)]
    refunded_at_micros: u64,
    /// Leases that have been released, for the same reason.
    #[prost(fixed64, repeated, tag = 5)]
    released: Vec<u64>,
    /// Credit that could not be taken away, for the same reason.
    #[prost(uint64, tag = 6)]
    early_debit: u64,
}

/// No policy's name has a `%`, so this is the name of no usage.
pub(crate) fn notes_name(usage_name: &str) -> Arc<str> {
    [usage_name, ":%notes"].concat().into()
}

/// Applies `delta` to `usage`. It leaves out the cost that is `repeated`: see [`apply_ids`](super::apply_ids).
pub(crate) fn write_back(
    delta: &Delta,
    usage: &mut Box<dyn DecodedUsage>,
    notes: &mut Notes,
    repeated: u64,
    now: Now,
) {
    if let Change::Release { lease } = delta.change {
        notes.note_release(lease);
    }
    let landed_at = if let Source::Landed(time) = delta.source { Some(time) } else { None };
    // A reset settles the usage of the period that it was in, and nothing else that the key has.
    let is_settled = |it: Micros| {
        let settled_until = Micros::new(notes.settled_until_micros);
        let outlasts_reset = || match delta.change {
            Change::Credit { .. } => true,
            _ => delta.rule.periods_kept().is_some() && delta.left_of(1, settled_until) == 0,
        };
        it <= settled_until && (notes.base.is_some() || !outlasts_reset())
    };
    // A reset has cleared the loan, and all that the key holds now was counted since.
    let is_cleared = matches!(delta.change, Change::Return { .. })
        && notes.base.is_none()
        && is_settled(delta.at);
    if is_cleared || landed_at.is_some_and(is_settled) {
        return;
    }
    let change = match delta.change {
        Change::Charge { cost, since } => {
            let cost = cost.saturating_sub(repeated);
            Change::Charge { cost: cost - notes.take_early_refund(cost, since), since }
        }
        Change::Refund { cost, charged_at } => {
            Change::Refund { cost: cost.saturating_sub(repeated), charged_at }
        }
        Change::CancelCharge { cost } => {
            Change::CancelCharge { cost: cost.saturating_sub(repeated) }
        }
        Change::Hold { .. } | Change::CancelHold { .. } | Change::Credit { .. } if repeated > 0 => {
            return;
        }
        Change::Credit { amount } => {
            let amount = amount.saturating_sub_unsigned(notes.early_debit);
            notes.early_debit = delta.apply(&Change::Credit { amount }, &mut **usage, now);
            return;
        }
        Change::Hold { lease, .. } if notes.released.contains(&lease.bits()) => return,
        // Its caller was given the same lease without the store, and has released it since.
        Change::CancelHold { lease }
            if now.time < delta.at + delta.rule.window()
                && !holds(&**usage, &delta.rule, lease, now) =>
        {
            return notes.note_release(lease);
        }
        Change::Reset => {
            *notes = Notes::of_reset(landed_at.unwrap_or(delta.at));
            Change::Reset
        }
        Change::Restore(ref restore) => return notes.restore(delta, restore, usage, now),
        ref other => other.clone(),
    };
    let unmatched = delta.apply(&change, &mut **usage, now);
    if unmatched > 0 {
        let charged_at =
            if let Change::Refund { charged_at, .. } = change { charged_at } else { None };
        notes.early_refund = notes.early_refund.saturating_add(unmatched);
        notes.refunded_at_micros =
            notes.refunded_at_micros.max(charged_at.unwrap_or(delta.at).get());
    }
}

impl Notes {
    pub(crate) fn of_reset(time: Micros) -> Self {
        Self { settled_until_micros: time.get(), ..Self::default() }
    }

    /// How much of a `cost` that was charged at `time` has been refunded already.
    fn take_early_refund(&mut self, cost: u64, time: Micros) -> u64 {
        let taken =
            if time.get() <= self.refunded_at_micros { cost.min(self.early_refund) } else { 0 };
        self.early_refund -= taken;
        taken
    }

    fn note_release(&mut self, lease: LeaseId) {
        self.released.drain(..(self.released.len() + 1).saturating_sub(MOST_RELEASES_NOTED));
        self.released.push(lease.bits());
    }

    /// Puts back what was seen at the time of `delta`, unless something newer has been.
    pub(super) fn restore(
        &mut self,
        delta: &Delta,
        restore: &Restore,
        usage: &mut Box<dyn DecodedUsage>,
        now: Now,
    ) {
        let rule = &delta.rule;
        let seen = restore.value.as_ref().and_then(|it| it.usage(rule));
        let (Ok(mut restored), Ok(base)) =
            (rule.decode_usage(seen.as_ref()), rule.decode_usage(self.base.as_ref()))
        else {
            return;
        };
        let adds = now.time < restore.adds_until;
        if delta.at.get() <= self.settled_until_micros
            || !adds && at_stake(&*restored, rule, now) <= at_stake(&**usage, rule, now)
        {
            return;
        }
        if adds {
            let mut since = changes_between(&*base, &**usage, rule, now);
            let cost = self.take_early_refund(used(&*restored, rule, now), delta.at);
            since.push(Delta::new(rule, Change::Refund { cost, charged_at: None }, now.time));
            let released = self.released.iter().filter_map(|it| LeaseId::from_bits(*it));
            since.extend(
                released.map(|lease| Delta::new(rule, Change::Release { lease }, now.time)),
            );
            since.iter().for_each(|it| _ = it.apply(&it.change, &mut *restored, now));
        }
        (*usage, self.settled_until_micros, self.base) = (restored, delta.at.get(), seen);
    }
}

pub(crate) fn holds(usage: &dyn DecodedUsage, rule: &Rule, lease: LeaseId, now: Now) -> bool {
    usage.leases_at(rule, now.time).iter().any(|it| it.id == lease)
}

fn used(usage: &dyn DecodedUsage, rule: &Rule, now: Now) -> u64 {
    usage.used_at(rule, now.time)
}

/// All that would be lost with a key: what it has used in any period, and its credit.
fn at_stake(usage: &dyn DecodedUsage, rule: &Rule, now: Now) -> u64 {
    all_used(usage, rule, now.time).saturating_add(usage.books(rule).map_or(0, |it| it.credit))
}

/// What has been done to a key since it held `base`, as far as its `usage` now shows.
fn changes_between(
    base: &dyn DecodedUsage,
    usage: &dyn DecodedUsage,
    rule: &Rule,
    now: Now,
) -> Vec<Delta> {
    if let (Some(before), Some(after)) = (base.books(rule), usage.books(rule)) {
        return changes_to_books(&before, &after, rule, now.time);
    }
    if !rule.leases() {
        let (before, after) = (used(base, rule, now), used(usage, rule, now));
        let change = match after.checked_sub(before) {
            Some(cost) => Change::Charge { cost, since: now.time },
            None => Change::Refund { cost: before - after, charged_at: None },
        };
        return vec![Delta::new(rule, change, now.time)];
    }
    let [before, after] = [base, usage].map(|it| it.leases_at(rule, now.time));
    // Both are in the order of their ends, and then of their ids.
    let is_in = |all: &[Lease], one: &Lease| {
        all.binary_search_by_key(&(one.ends_at, one.id), |it| (it.ends_at, it.id)).is_ok()
    };
    let ended = before.iter().filter(|it| !is_in(&after, it));
    let ended = ended.map(|it| Delta::new(rule, Change::Release { lease: it.id }, now.time));
    let held = after.iter().filter(|it| !is_in(&before, it)).map(|it| {
        Delta::new(
            rule,
            Change::Hold { lease: it.id, cost: it.cost, is_new: true },
            it.ends_at - rule.window(),
        )
    });
    ended.chain(held).collect()
}

fn changes_to_books(before: &Books, after: &Books, rule: &Rule, now: Micros) -> Vec<Delta> {
    let periods =
        after.totals.iter().chain(&before.totals).filter(|it| it.end > after.complete_since);
    let each = periods.unique_by(|it| it.end).sorted_by_key(|it| it.end).map(|period| {
        let [before, after] = [before, after].map(|books| {
            books.totals.iter().find(|it| it.end == period.end).map_or(0, |it| it.used)
        });
        let time = now.min(period.end - Micros::new(1));
        let change = match after.checked_sub(before) {
            Some(cost) => Change::Charge { cost, since: time },
            None => Change::Refund { cost: before - after, charged_at: Some(time) },
        };
        Delta { tier: period.tier, ..Delta::new(rule, change, time) }
    });
    let credit = Delta::new(rule, Change::Credit { amount: after.granted_since(before) }, now);
    [credit].into_iter().chain(each).collect()
}
