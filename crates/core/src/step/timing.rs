//! Keeping one key's time sound, when a caller's time or the clock itself disagrees with it.
//!
//! A storage calls [`Usage::timing`] before each step, and does what that says.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Action, Answer, Ask, Effect, Now, Op, Refusal, Usage, step};
use crate::clock::RIDE_OUT;
use crate::strategy::{Algorithm, Micros, Moment};

/// How far a caller's time may be ahead, on a key that lives by the clock.
const MOST_AHEAD: Micros = Micros::from_secs(60);

pub(crate) enum Timing {
    /// The op is stepped as it is.
    AsAsked,
    /// The key is in the future, and must first be [brought back](Usage::bring_back).
    KeyIsAhead,
    /// The op is stepped by [`Usage::step_in_disagreement`], which leaves the key where it is.
    Disagrees,
}

impl<S> Usage<S> {
    /// A call that `counts` is one that may count on its key, or give back.
    #[inline(always)]
    pub(crate) fn timing(&self, op: Op, counts: bool, now: Now) -> Timing {
        let (is_live, by_clock) = (self.is_live(now.time), self.stamp.is_by_clock());
        match op.caller_time {
            None if self.stamp.last() <= now.time => Timing::AsAsked,
            None if self.is_ahead_of(now) => Timing::KeyIsAhead,
            None if by_clock || !is_live => Timing::AsAsked,
            None if matches!(op.action, Action::Credit { .. }) => Timing::AsAsked,
            // A look must not disturb a replay whose calls all bring their time.
            None if counts => Timing::KeyIsAhead,
            None => Timing::Disagrees,
            Some(time) if counts && is_live && by_clock && time > now.time => Timing::Disagrees,
            Some(_) => Timing::AsAsked,
        }
    }

    /// Whether the clock counted it at a time that it has since stepped back from, by more than is ridden
    /// out. Once the clock is known to have stepped back, any lead comes from that.
    pub(crate) fn is_ahead_of(&self, now: Now) -> bool {
        self.stamp.is_by_clock()
            && self.stamp.last() > now.time
            && (now.last_step_back > Micros::ZERO || self.stamp.last() - now.time > RIDE_OUT)
    }

    /// Whether it was live when the clock made a jump that is still in doubt, and has not been counted since.
    pub(crate) fn is_from_before_jump(&self, now: Now) -> bool {
        self.stamp.last() < now.jump.to && self.is_live(now.jump.from)
    }
}

impl<S: Default + Serialize + DeserializeOwned> Usage<S> {
    #[cold]
    pub(crate) fn step_in_disagreement<A: Algorithm<State = S>>(
        &self,
        rule: &A,
        op: Op,
        now: Now,
    ) -> (Answer, Effect) {
        match op.caller_time {
            Some(time) if time - now.time > MOST_AHEAD => Refusal::TooFarAhead.into(),
            Some(_) => step(rule, Some(self), Op { caller_time: None, ..op }, now),
            None => {
                let mut copy = self.to_stored().and_then(|it| Self::from_stored(&it).ok());
                copy.iter_mut().for_each(|it| it.bring_back(rule, None, now));
                (step(rule, copy.as_ref(), op, now).0, Effect::None)
            }
        }
    }

    /// Whether a jump of the clock has freed some of it, which a count would make final.
    pub(crate) fn is_reduced_by_jump<A: Algorithm<State = S>>(&self, rule: &A, now: Now) -> bool {
        // Leases cannot be added up again, and their holders learn that they have ended.
        self.is_from_before_jump(now)
            && self.stamp.is_by_clock()
            && rule.leasing().is_none()
            && self.used_at(rule, now.time) < self.used_at(rule, now.jump.from)
    }

    /// Brings back to now, with its usage, a key that would else stay frozen until the clock got there. If it has
    /// its usage from `before_jump`, it gets that back, with what it has used since on top.
    pub(crate) fn bring_back<A: Algorithm<State = S>>(
        &mut self,
        rule: &A,
        before_jump: Option<Self>,
        now: Now,
    ) {
        let last = self.stamp.last();
        if let Some(mut before) = before_jump.filter(|it| it.is_live(now.time)) {
            let cost = self.used_at(rule, last).saturating_sub(before.used_at(rule, last));
            if let Some(billing) = rule.billing() {
                let granted =
                    billing.books(&self.state).granted_since(&billing.books(&before.state));
                billing.add_credit(&mut before.state, now.time, granted);
                before.stamp.set_forget_at(before.needed_until(rule));
            }
            let charge =
                Op { action: Action::Charge, tier: self.stamp.tier(), ..Ask::allow(cost).op };
            *self = before;
            return self.apply(rule, step(rule, Some(self), charge, now).1);
        }
        // A key that the clock counted moves as far as the clock did, if that is known.
        let by_clock = if self.stamp.is_by_clock() { now.last_step_back } else { Micros::ZERO };
        let by = by_clock.max(last - now.time);
        self.stamp.set_last(last - by, true);
        A::move_times(&mut self.state, |time| if time > now.time { time - by } else { time });
        rule.billing().into_iter().for_each(|it| it.bring_back(&mut self.state, now.time));
        self.stamp.set_forget_at(self.needed_until(rule));
    }

    pub(crate) fn used_at<A: Algorithm<State = S>>(&self, rule: &A, time: Micros) -> u64 {
        let at = Moment::new(self.stamp.last(), time);
        if self.is_live(time) { rule.amount_used(&self.state, at) } else { 0 }
    }
}
