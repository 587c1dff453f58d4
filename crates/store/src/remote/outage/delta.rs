//! One change to a key, in a form that can be applied later and to whatever the key then holds.

use limiter_core::rule::DecodedUsage;
use limiter_core::step::{Action, Effect, Now, Op};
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
            // The next try that lacks room starts the block again.
            Effect::None | Effect::Block { .. } | Effect::Forget => return,
        };
        let own_time = call.ask.op.caller_time;
        let (at, by_clock) = when
            .map_or((own_time.unwrap_or(now), own_time.is_none()), |it| (it.at.now, it.by_clock));
        self.0.push((item, Delta { by_clock, ..Delta::new(&call.rule, change, at) }));
    }

    pub(crate) fn note_id(&mut self, job: &Job, item: usize, held: Option<HeldId>, now: Micros) {
        let (Some(id), usage) = (&job.items[item].beside, &job.items[item].usage.name) else {
            return;
        };
        let change = held.map_or(IdChange::Forget, |it| IdChange::Keep(it.receipt, it.forget_at));
        let write = IdWrite { name: id.name.clone(), change };
        match self.0.iter_mut().rfind(|(it, _)| job.items[*it].usage.name == *usage) {
            Some((_, delta)) => {
                delta.ids.pop_if(|it| it.name == write.name);
                delta.ids.push(write);
            }
            None => {
                let delta = Delta::new(&job.calls()[item].rule, Change::None, now);
                self.0.push((item, Delta { ids: vec![write], ..delta }));
            }
        }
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
            (None, _) => Change::Charge { cost, since: at },
        };
        let names = job.items[item].beside.iter().map(|it| it.name.clone());
        let ids = names
            .map(|name| IdWrite { name, change: IdChange::Keep(receipt, forget_at) })
            .collect();
        let by_clock = call.ask.op.caller_time.is_none();
        // A new id goes with its key's last delta, which this must not be.
        self.0.insert(
            0,
            (item, Delta { by_clock, ids, is_repeat: true, ..Delta::new(&call.rule, change, at) }),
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
            source: Source::Answer,
            ids: Vec::new(),
            is_repeat: false,
        }
    }

    /// What takes it back, unless making it twice does no harm.
    pub(crate) fn inverse(mut self) -> Option<Self> {
        self.ids.retain_mut(|id| {
            let IdChange::Keep(receipt, _) = id.change else { return false };
            id.change = IdChange::TakeBack(receipt);
            true
        });
        self.change = match self.change {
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
        let op = Op { action: Action::Charge, cost: whole, caller_time: None, lease: None };
        run(&mut *trial, &self.rule, op, Now { time: self.at, ..Now::default() });
        let left = trial.used_at(&self.rule, later).min(whole);
        (u128::from(cost) * u128::from(left)).div_ceil(whole.into()) as u64
    }

    /// Makes a `change` at this delta's time, or at the key's last if that is later. Returns the part of a refund
    /// that found nothing to give back. A restore is left to the caller.
    pub(crate) fn apply(&self, change: &Change, usage: &mut dyn DecodedUsage, now: Now) -> u64 {
        let (rule, at) = (&self.rule, self.at.max(usage.last()));
        let (caller_time, now) = match self.by_clock {
            true => (None, Now { time: at.min(now.time), ..now }),
            false => (Some(self.at), now),
        };
        let op = |action, cost, lease| Op { action, cost, caller_time, lease };
        let left_of = |cost| if self.by_clock { self.left_of(cost, now.time) } else { cost };
        let mut refund = |cost: u64, charged_at| {
            let before = usage.used_at(rule, at);
            run(usage, rule, op(Action::Refund { charged_at }, cost, None), now);
            cost.saturating_sub(before.saturating_sub(usage.used_at(rule, at)))
        };
        match *change {
            Change::None | Change::Restore(_) => {}
            Change::Charge { cost, .. } => {
                run(usage, rule, op(Action::Charge, left_of(cost), None), now)
            }
            Change::Refund { cost, charged_at: None } => return refund(left_of(cost), None),
            Change::Refund { cost, charged_at } => return refund(cost, charged_at),
            Change::CancelCharge { cost } => {
                // Under a sliding log, another refund may have taken its entry.
                let rest = refund(cost, Some(self.at));
                return if rest > 0 { refund(left_of(rest), None) } else { 0 };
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
            Change::Reset => usage.apply(rule, Effect::Forget),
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

fn run(usage: &mut dyn DecodedUsage, rule: &Rule, op: Op, now: Now) {
    let (_, effect) = usage.step(rule, op, true, now);
    usage.apply(rule, effect);
}
