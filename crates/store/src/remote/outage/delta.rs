//! One change to a key, in a form that can be applied later and to whatever the key then holds.

use limiter_core::pipeline::Prepared;
use limiter_core::rule::DecodedUsage;
use limiter_core::step::{Action, Ask, Effect, IdSlot, Now, Op};
use limiter_core::tier_name::TierName;
use limiter_core::{LeaseId, Micros, Rule};
use smallvec::SmallVec;

use super::{HeldId, IdChange, IdWrite};
use crate::remote::{Job, StoredValue};

/// Above any limit, and far below what the sum of a key's leases can hold.
const MOST_LEASED: u64 = 1 << 61;

#[derive(Clone)]
pub(crate) struct Delta {
    pub(crate) rule: Rule,
    pub(crate) change: Change,
    /// When it was made.
    pub(crate) at: Micros,
    /// Whether that is the store's time, and not a caller's.
    pub(crate) by_clock: bool,
    pub(crate) tier: TierName,
    /// Whether its policy has any, so that a later call must tell of those which it crosses.
    pub(crate) has_thresholds: bool,
    pub(crate) source: Source,
    pub(crate) ids: Vec<IdWrite>,
    /// Whether its call was answered from its id. Its change is then the first call's, in case that is lost.
    pub(crate) is_repeat: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// A call was answered, and the store has never had this.
    Answer,
    /// It takes back a late write, or puts back a lost value.
    Correction,
    /// The store took it at this time.
    Landed(Micros),
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Only its request ids.
    None,
    /// It may be the sum of several, of which the first was made at `since`.
    Charge {
        cost: u64,
        since: Micros,
    },
    Refund {
        cost: u64,
        charged_at: Option<Micros>,
    },
    Credit {
        amount: i64,
    },
    /// The key holds the lease from this time on, whether or not it did before.
    Hold {
        lease: LeaseId,
        cost: u64,
        is_new: bool,
    },
    Release {
        lease: LeaseId,
    },
    /// Takes back a charge that its caller did not get.
    CancelCharge {
        cost: u64,
    },
    /// The same for a lease, whose id may yet be handed out.
    CancelHold {
        lease: LeaseId,
    },
    /// Gives back what is left of a loan, which was counted at the delta's time.
    Return {
        cost: u64,
    },
    Reset,
    /// What the key held at this time, before the store lost it.
    Restore(Box<Restore>),
}

#[derive(Clone, Debug)]
pub(crate) struct Restore {
    pub(crate) value: Option<StoredValue>,
    /// Until this time, all that the key holds is known to have been counted since the loss. After it, that may
    /// overlap with the `value`.
    pub(crate) adds_until: Micros,
}

/// Notes what one job does to its keys. Each delta is beside the number of an item that has its key.
#[derive(Default)]
pub(crate) struct Recorder(pub(crate) SmallVec<[(usize, Delta); 1]>);

impl Recorder {
    pub(crate) fn note_effect(&mut self, job: &Job, item: usize, effect: Effect, now: Micros) {
        let call = &job.calls()[item];
        let (change, when) = match effect {
            _ if call.ask.op.action == Action::Reset => (Change::Reset, None),
            Effect::Count { cost, lease: None, when, .. } => {
                (Change::Charge { cost, since: when.at.now }, Some(when))
            }
            Effect::Count { cost, lease: Some(lease), when, .. } => {
                (Change::Hold { lease, cost, is_new: true }, Some(when))
            }
            Effect::Renew { lease, cost, when, .. } => {
                (Change::Hold { lease, cost, is_new: false }, Some(when))
            }
            Effect::Refund { cost, charged_at, .. } => (Change::Refund { cost, charged_at }, None),
            Effect::Release { lease } => (Change::Release { lease }, None),
            Effect::Credit { amount, .. } => (Change::Credit { amount }, None),
            // The next try that lacks room starts the block again.
            Effect::None | Effect::Block { .. } => return,
            Effect::Forget | Effect::ClearPeriod { .. } | Effect::CountLate { .. } => return,
        };
        let own_time = call.ask.op.caller_time;
        let (at, by_clock) = when
            .map_or((own_time.unwrap_or(now), own_time.is_none()), |it| (it.at.now, it.by_clock));
        self.0.push((item, Delta { by_clock, ..Delta::of(call, change, at) }));
    }

    /// One of the ids of `item` has gone from holding the first of these to holding the second.
    pub(crate) fn note_id(
        &mut self,
        job: &Job,
        (item, slot): (usize, IdSlot),
        [before, held]: [Option<HeldId>; 2],
        now: Micros,
    ) {
        let key_number = |item: usize| job.calls()[item].ask.key_number;
        let place = self
            .0
            .iter()
            .rposition(|(it, delta)| key_number(*it) == key_number(item) && !delta.is_repeat);
        let place = place.unwrap_or_else(|| {
            self.0.push((item, Delta::of(&job.calls()[item], Change::None, now)));
            self.0.len() - 1
        });
        let ids = &mut self.0[place].1.ids;
        let change = match slot {
            IdSlot::Own => {
                held.map_or(IdChange::Forget, |it| IdChange::Keep(it.receipt, it.forget_at))
            }
            IdSlot::Refunded(_) => IdChange::Refunded(before),
        };
        // A refund's three ids are all written, in their order.
        for key in job.items[item].others() {
            if ids.iter().all(|it| it.name != key.name) {
                ids.push(IdWrite { name: key.name.clone(), change: IdChange::Refunded(None) });
            }
        }
        let own = ids
            .iter_mut()
            .rfind(|it| job.items[item].id(slot).is_some_and(|key| key.name == it.name));
        own.into_iter().for_each(|it| it.change = change);
    }

    /// The call has been answered from what is `held` under its id.
    pub(crate) fn note_repeat(
        &mut self,
        job: &Job,
        item: usize,
        HeldId { receipt, forget_at, .. }: HeldId,
    ) {
        let (call, cost, at) =
            (&job.calls()[item], receipt.cost, Micros::new(receipt.decided_at_micros));
        let change = match (LeaseId::from_bits(receipt.lease_id), call.ask.op.action) {
            (Some(lease), _) => Change::Hold { lease, cost, is_new: true },
            (None, Action::Refund { charged_at }) => Change::Refund { cost, charged_at },
            (None, Action::Credit { amount }) => Change::Credit { amount },
            (None, _) => Change::Charge { cost, since: at },
        };
        let names = job.items[item].beside.iter().map(|it| it.name.clone());
        let ids = names
            .map(|name| IdWrite { name, change: IdChange::Keep(receipt, forget_at) })
            .collect();
        let by_clock = call.ask.op.caller_time.is_none();
        self.0.insert(
            0,
            (item, Delta { by_clock, ids, is_repeat: true, ..Delta::of(call, change, at) }),
        );
    }
}

impl Delta {
    pub(crate) fn new(rule: &Rule, change: Change, at: Micros) -> Self {
        Self {
            rule: rule.clone(),
            change,
            at,
            by_clock: true,
            tier: TierName::NONE,
            has_thresholds: false,
            source: Source::Answer,
            ids: Vec::new(),
            is_repeat: false,
        }
    }

    fn of(call: &Prepared, change: Change, at: Micros) -> Self {
        let has_thresholds = call.threshold_base.is_some();
        Self { tier: call.ask.op.tier, has_thresholds, ..Self::new(&call.rule, change, at) }
    }

    /// What takes it back, unless making it twice does no harm. A credit stays, since it may have been spent, and its
    /// id lets it be sent again.
    pub(crate) fn inverse(mut self) -> Option<Self> {
        self.ids.retain_mut(|id| {
            if let IdChange::Keep(receipt, _) = id.change {
                id.change = IdChange::TakeBack(receipt);
            }
            !matches!(id.change, IdChange::Forget)
        });
        self.change = match self.change {
            Change::Credit { .. } => return None,
            Change::Charge { cost, .. } => Change::CancelCharge { cost },
            Change::Refund { cost, charged_at } => {
                Change::Charge { cost, since: charged_at.unwrap_or(self.at) }
            }
            Change::Hold { lease, is_new: true, .. } => Change::CancelHold { lease },
            _ if self.ids.is_empty() => return None,
            _ => Change::None,
        };
        Some(Self { source: Source::Correction, ..self })
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let ids = self.ids.iter().map(|it| 2 * size_of::<IdWrite>() + it.name.len());
        let value = match &self.change {
            Change::Restore(it) => 64 + it.value.as_ref().map_or(0, |it| it.0.len()),
            _ => 0,
        };
        size_of::<Self>() + ids.sum::<usize>() + value
    }

    /// What it charges, or holds under a lease.
    pub(crate) fn cost(&self) -> u64 {
        match self.change {
            Change::Charge { cost, .. } | Change::Hold { cost, .. } => cost,
            _ => 0,
        }
    }

    /// How much of a `cost` from this delta's time still counts at the `later` one.
    ///
    /// That is the part of a whole limit that would. So it is all of it within a window and none after that, and under
    /// a bucket it does not depend on how the fleet's traffic was divided.
    pub(crate) fn left_of(&self, cost: u64, later: Micros) -> u64 {
        let (true, Ok(mut trial)) = (later > self.at, self.rule.decode_usage(None)) else {
            return cost;
        };
        // Just short of the limit, which would start a lockout's block.
        let whole = cost.max(self.rule.limit().saturating_sub(1)).max(1);
        let op = Op { action: Action::Charge, ..Ask::allow(whole).op };
        run(&mut *trial, &self.rule, op, Now { time: self.at, ..Now::default() });
        let left = trial.used_at(&self.rule, later).min(whole);
        (u128::from(cost) * u128::from(left)).div_ceil(whole.into()) as u64
    }

    /// Makes a `change` at this delta's time, or at the key's last if that is later. Returns the part of a refund
    /// that found nothing to give back, or of a credit that found nothing to take. A restore is left to the caller.
    ///
    /// Under a rule that keeps books, a charge or a refund goes to the period in which it was made.
    pub(crate) fn apply(&self, change: &Change, usage: &mut dyn DecodedUsage, now: Now) -> u64 {
        let (rule, at) = (&self.rule, self.at.max(usage.last()));
        let (caller_time, now) = match self.by_clock {
            true => (None, Now { time: at.min(now.time), ..now }),
            false => (Some(self.at), now),
        };
        let op = |action, cost, lease| Op { action, cost, caller_time, lease, tier: self.tier };
        let left_of = |cost| if self.by_clock { self.left_of(cost, now.time) } else { cost };
        let (last, is_dated) = (usage.last(), self.by_clock && rule.periods_kept().is_some());
        let mut refund = |cost: u64, charged_at| {
            let before = all_used(usage, rule, at);
            run(usage, rule, op(Action::Refund { charged_at }, cost, None), now);
            cost.saturating_sub(before.saturating_sub(all_used(usage, rule, at)))
        };
        match *change {
            Change::None | Change::Restore(_) => {}
            Change::Charge { cost, since } if is_dated && since < last => {
                usage.apply(rule, Effect::CountLate { cost, time: since, tier: self.tier })
            }
            Change::Charge { cost, .. } => {
                run(usage, rule, op(Action::Charge, left_of(cost), None), now)
            }
            Change::Refund { cost, charged_at: None } if is_dated => {
                return refund(cost, Some(self.at));
            }
            Change::Refund { cost, charged_at: None } => return refund(left_of(cost), None),
            Change::Refund { cost, charged_at } => return refund(cost, charged_at),
            Change::Return { cost } => _ = refund(cost, Some(self.at)),
            Change::CancelCharge { cost } => {
                // Under a sliding log, another refund may have taken its entry. Under a rule that frees usage by degrees,
                // what is missing has been freed.
                let rest = refund(cost, Some(self.at));
                let is_missing = rest > 0 && left_of(rule.limit()) == rule.limit();
                return if is_missing { refund(rest, None) } else { 0 };
            }
            Change::Hold { lease, cost, .. } => {
                run(usage, rule, op(Action::Release, 0, Some(lease)), now);
                if at < self.at + rule.window() && usage.used_at(rule, at) < MOST_LEASED {
                    run(usage, rule, op(Action::Charge, cost.min(MOST_LEASED), Some(lease)), now);
                }
            }
            Change::Release { lease } | Change::CancelHold { lease } => {
                run(usage, rule, op(Action::Release, 0, Some(lease)), now)
            }
            Change::Credit { amount } => {
                let credit = usage.books(rule).map_or(0, |it| it.credit);
                let possible = amount.max(0_i64.saturating_sub_unsigned(credit));
                run(usage, rule, op(Action::Credit { amount: possible }, 0, None), now);
                return possible.abs_diff(amount);
            }
            Change::Reset => run(usage, rule, op(Action::Reset, 0, None), now),
        }
        0
    }
}

impl Change {
    /// The same with its cost multiplied by `factor`.
    pub(crate) fn times(&self, factor: u64) -> Self {
        let mut scaled = self.clone();
        if let Self::Charge { cost, .. } | Self::Refund { cost, .. } | Self::Hold { cost, .. } =
            &mut scaled
        {
            *cost = cost.saturating_mul(factor);
        }
        scaled
    }
}

/// What a key has used at this `time`, with any past periods.
pub(super) fn all_used(usage: &dyn DecodedUsage, rule: &Rule, time: Micros) -> u64 {
    match usage.books(rule) {
        Some(books) => books.totals.iter().map(|it| it.used).fold(0, u64::saturating_add),
        None => usage.used_at(rule, time),
    }
}

fn run(usage: &mut dyn DecodedUsage, rule: &Rule, op: Op, now: Now) {
    let (_, effect) = usage.step(rule, op, !matches!(op.action, Action::Credit { .. }), now);
    usage.apply(rule, effect);
}
