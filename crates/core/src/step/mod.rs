//! The heart of the limiter: one pure function that decides an operation on one key.
//!
//! [`step`] changes nothing. It returns the answer, and an [`Effect`] that says how the key's usage
//! would change. Whoever keeps the usage applies that or not, so a dry run or a denied batch needs no
//! case of its own here.

mod answer;
mod batch;
mod inspection;
mod request_id;
mod stamp;
mod timing;
mod usage;

pub use answer::{Answer, Inspected, Reason, Refusal, Source};
pub use batch::{Ask, BatchRole, HeldKeys, items_by_key, passes, run};
pub use request_id::{IdDigest, IdSlot, IdUse, Receipt, ReceiptKind};
pub(crate) use timing::Timing;
pub use usage::{Effect, StoredUsage, Unreadable, Usage, When};

use crate::clock::Jump;
use crate::strategy::{Algorithm, Fit, LeaseId, MAX_COUNT, Micros, Moment};
use crate::tier_name::TierName;

/// What a caller asks of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    pub action: Action,
    pub cost: u64,
    /// The caller's own time, if it gave one.
    pub caller_time: Option<Micros>,
    /// The lease to renew or release, or the id for the one that an `Allow` would acquire.
    pub lease: Option<LeaseId>,
    /// The tier for the key to remember, if this is counted.
    pub tier: TierName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Decide, and count if allowed. A cost of 0 is allowed unless the key is in a block.
    Allow,
    /// Decide, and count either way, as Envoy's ratelimit does. An overdrawn key is denied even at a
    /// cost of 0.
    Hit,
    /// Count without deciding.
    Charge,
    /// Give back what was counted at `charged_at`, or else the newest usage.
    Refund { charged_at: Option<Micros> },
    /// Add to the key's credit, or take from it. The op's cost is the amount without its sign.
    Credit { amount: i64 },
    /// Make the key the same as a new one, but for its credit and its past periods.
    Reset,
    /// Give the op's lease its whole time again, if the key still holds it.
    Renew,
    /// End the op's lease, if the key still holds it.
    Release,
    /// Report the key as it stands.
    Look,
    /// The same, with its tier, leases and past periods. At a time in a past period, it reports that period.
    Inspect,
}

impl Action {
    /// Whether it adds to the key's usage if it can.
    pub fn spends(self) -> bool {
        matches!(self, Self::Allow | Self::Hit | Self::Charge)
    }

    pub fn is_refund(self) -> bool {
        matches!(self, Self::Refund { .. })
    }

    /// Whether its answer is an allow or a denial. Any other action that cannot be done is an error.
    pub fn has_verdict(self) -> bool {
        matches!(self, Self::Allow | Self::Hit)
    }
}

impl Op {
    /// The operation that reports the key as it stands, at the same time as this one.
    pub fn look(self) -> Self {
        Self { action: Action::Look, cost: 0, lease: None, ..self }
    }

    /// Whether it is denied if its cost does not fit.
    pub fn is_judged(self) -> bool {
        self.action == Action::Hit || (self.action == Action::Allow && self.cost > 0)
    }

    /// Gives an `Allow` the id for the lease that it may acquire. That is picked ahead of the step, so that
    /// the step stays pure and a store's script can be given the same one.
    pub fn with_new_lease(self, dry_run: bool) -> Self {
        match self.action {
            Action::Allow if !dry_run => Self { lease: Some(LeaseId::new()), ..self },
            _ => self,
        }
    }
}

/// The time by the storage's clock, with what a step needs to know about that clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub time: Micros,
    /// How long past its reset a key is kept if a caller's time was used, since this clock cannot
    /// tell when that caller will get there.
    pub replay_grace: Micros,
    /// The size of the clock's latest large step back; zero if none is known.
    pub last_step_back: Micros,
    pub jump: Jump,
}

impl Now {
    /// The time that has surely come. What has not ended by then must not be thrown away.
    pub fn trusted_time(self) -> Micros {
        if self.jump.is_none() { self.time } else { self.time.min(self.jump.from) }
    }
}

/// Decides `op` under `rule`, for a key that has `usage` or is new.
#[inline(always)]
pub fn step<A: Algorithm>(
    rule: &A,
    usage: Option<&Usage<A::State>>,
    op: Op,
    now: Now,
) -> (Answer, Effect) {
    let asked_at = op.caller_time.unwrap_or(now.time);
    let (live, unused) = (usage.filter(|usage| usage.is_live(now.time)), A::State::default());
    let (state, last) =
        live.map_or((&unused, asked_at), |usage| (&usage.state, usage.stamp.last()));
    // A key's time never runs backwards, so a request from before its last one is decided at that time.
    let at = Moment::new(last, asked_at);
    // A key that lives by the clock goes on doing so, or one call from the past would open it to any from the future.
    let by_clock = op.caller_time.is_none() || live.is_some_and(|it| it.stamp.is_by_clock());

    let billing = rule.billing();
    let blocking = rule.blocking().filter(|_| op.action.spends());
    let blocked_for = blocking.and_then(|it| it.blocked_for(state, at));
    let (reason, mut retry_after) = match op.is_judged() {
        _ if blocked_for.is_some() => (Some(Reason::OverLimit), blocked_for),
        false => (None, None),
        true if op.cost > billing.map_or(rule.limit(), |it| it.largest_cost(state)) => {
            (Some(Reason::CostExceedsLimit), None)
        }
        true => match rule.decide(state, at, op.cost) {
            Fit::Now => (None, None),
            Fit::After(wait) => (Some(Reason::OverLimit), Some(wait)),
        },
    };
    let allowed = reason.is_none();
    let counted = match op.action {
        Action::Allow if allowed => op.cost,
        Action::Hit | Action::Charge if blocked_for.is_none() => op.cost,
        _ => 0,
    };
    let held = rule.leasing().zip(op.lease).and_then(|(leasing, id)| match op.action {
        Action::Renew | Action::Release => Some((id, leasing.cost_of(state, at, id)?)),
        _ => (counted > 0).then_some((id, counted)),
    });
    let lease = held.map(|(id, _)| id);

    // Costs that never add up to the limit exactly would else never be blocked.
    let lacks_room = reason == Some(Reason::OverLimit) && blocked_for.is_none() && counted == 0;
    let blocked =
        blocking.filter(|it| lacks_room && op.cost > 0 && it.blocks_when_full()).map(|it| {
            let blocked = it.blocked(state, at);
            retry_after = it.blocked_for(&blocked, at);
            blocked
        });
    let state = blocked.as_ref().unwrap_or(state);

    let standing = rule.standing(state, at, counted);
    let mut answer = Answer {
        allowed,
        reason,
        limit: rule.limit(),
        window: rule.window_of(state, at),
        remaining: standing.remaining,
        used: rule.amount_used(state, at).saturating_add(counted),
        credit: billing.map(|it| it.credit_after(state, at.now, counted)).filter(|it| *it > 0),
        retry_after,
        reset_after: standing.reset_after,
        delay: if allowed { rule.delay(state, at) } else { Micros::ZERO },
        decided_at: at.now,
        lease,
        ..Answer::default()
    };
    if standing.remaining == 0 {
        answer.available_after = match retry_after {
            Some(wait) if op.cost == 1 && counted == 0 => wait,
            _ => wait_for_one(rule, state, at, counted),
        };
    }
    if !allowed && counted > 0 {
        report_overdraft(rule, state, at, counted, &mut answer);
    }
    answer.add_to_waits(at.now - asked_at);

    let (when, kept_from) =
        (When { at, by_clock }, if by_clock { asked_at } else { now.time + now.replay_grace });
    let kept_after_reset = match answer.credit {
        Some(_) => Micros::NEVER,
        None => billing.map_or(Micros::ZERO, |it| it.retention()),
    };
    let forget_at = kept_from + answer.reset_after + kept_after_reset;
    let effect = match (op.action, held) {
        (Action::Inspect, _) => {
            let (tier, time) = (live.map(|it| it.stamp.tier()), op.caller_time.unwrap_or(at.now));
            inspection::complete(rule, (state, tier.unwrap_or_default()), at, time, &mut answer);
            Effect::None
        }
        (Action::Credit { amount }, _) => {
            match answer.credit.unwrap_or(0).checked_add_signed(amount) {
                None => answer.refusal = Some(Refusal::TooLittleCredit),
                Some(sum) if amount > 0 && sum > MAX_COUNT as u64 => {
                    answer.refusal = Some(Refusal::TooMuchCredit)
                }
                Some(_) => {}
            }
            let (as_new, kept_from) = (live.is_none(), now.time + now.replay_grace);
            answer
                .refusal
                .map_or(Effect::Credit { amount, as_new, at, kept_from }, |_| Effect::None)
        }
        (Action::Reset, _) if usage.is_some() => {
            // A reset brings no time, and the clock does not tell which period a key of its callers' times is in.
            let present =
                if live.is_some_and(|it| !it.stamp.is_by_clock()) { last } else { at.now };
            match billing.is_some_and(|it| it.books(state).outlast(present)) {
                true => Effect::ClearPeriod { at: present },
                false => Effect::Forget,
            }
        }
        (Action::Refund { charged_at }, _) if live.is_some() => {
            Effect::Refund { cost: op.cost, at, charged_at }
        }
        (Action::Renew, Some((lease, cost))) => {
            Effect::Renew { lease, cost, when, kept_from: kept_from + (at.now - asked_at) }
        }
        (Action::Release, Some((lease, _))) => Effect::Release { lease },
        _ if counted > 0 => Effect::Count {
            cost: counted,
            lease,
            as_new: live.is_none(),
            when,
            forget_at,
            tier: op.tier,
        },
        _ if blocked.is_some() => Effect::Block { when, forget_at },
        _ => Effect::None,
    };
    (answer, effect)
}

/// How long until a cost of 1 fits, for a key that has nothing left with `cost` counted. It is zero
/// if that is never.
fn wait_for_one<A: Algorithm>(rule: &A, state: &A::State, at: Moment, cost: u64) -> Micros {
    let fit = match cost {
        _ if rule.limit() == 0 => return Micros::ZERO,
        0 => rule.decide(state, at, 1),
        _ => rule.next_fit(state, at, cost),
    };
    if let Fit::After(wait) = fit { wait } else { Micros::ZERO }
}

/// Completes the answer on a `cost` that is denied and counted all the same.
fn report_overdraft<A: Algorithm>(
    rule: &A,
    state: &A::State,
    at: Moment,
    cost: u64,
    answer: &mut Answer,
) {
    answer.counted_within_limit = rule.standing(state, at, 0).remaining.min(cost);
    if rule.blocking().is_some() {
        // It has started a block.
        answer.retry_after = answer.retry_after.and(answer.available_after());
        return;
    }
    // A retry has to fit on top of this one. At the latest it does so when the key resets.
    let both = cost.checked_mul(2).filter(|both| *both <= rule.limit());
    answer.retry_after =
        answer.retry_after.map(|_| match both.map(|it| rule.decide(state, at, it)) {
            Some(Fit::After(wait)) => wait.min(answer.reset_after),
            _ => answer.reset_after,
        });
}

#[cfg(test)]
mod tests;
