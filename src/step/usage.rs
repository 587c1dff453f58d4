//! What one key has used, and the only ways in which that changes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Now, Op};
use crate::clock::RIDE_OUT;
use crate::strategy::{Algorithm, LeaseId, Micros, Moment};

/// An algorithm's state for one key, with the two times that no algorithm has to look after.
///
/// Its serialized form is part of the state folder's format and of the Redis format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage<S> {
    /// From this time on the storage's clock, the key counts as new whether or not it was swept.
    pub(crate) forget_at: Micros,
    /// The time of the last counted request.
    pub(crate) last: Micros,
    pub(crate) state: S,
}

/// A change to one key's usage. It is a description, and holds no copy of the state.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    None,
    /// With `as_new`, whatever the key holds has expired, and counting starts from nothing.
    Count {
        cost: u64,
        lease: Option<LeaseId>,
        at: Moment,
        as_new: bool,
        forget_at: Micros,
    },
    Refund {
        cost: u64,
        at: Moment,
        charged_at: Option<Micros>,
    },
    /// The key is then forgotten at `kept_from`, plus the time until it is new.
    Renew {
        lease: LeaseId,
        at: Moment,
        kept_from: Micros,
    },
    Release {
        lease: LeaseId,
    },
    /// The storage removes the key.
    Forget,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not usage of this strategy")]
pub(crate) struct Unreadable;

/// When stored usage is forgotten, whatever its strategy.
pub(crate) fn forget_at_of(stored: &[u8]) -> Option<Micros> {
    postcard::take_from_bytes(stored).ok().map(|(forget_at, _)| forget_at)
}

impl<S> Usage<S> {
    #[inline(always)]
    pub(crate) fn is_live(&self, now: Micros) -> bool {
        self.forget_at > now
    }
}

impl<S: Default + Serialize + DeserializeOwned> Usage<S> {
    pub(crate) fn decode(stored: &[u8]) -> Result<Self, Unreadable> {
        match postcard::take_from_bytes(stored) {
            Ok((usage, [])) => Ok(usage),
            _ => Err(Unreadable),
        }
    }

    /// Appends the stored form to `out`. It fails only if an algorithm's own `Serialize` does.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> Option<()> {
        postcard::to_io(self, out).ok().map(drop)
    }

    #[inline(always)]
    pub(crate) fn apply<A: Algorithm<State = S>>(&mut self, rule: &A, effect: Effect) {
        match effect {
            Effect::None => {}
            Effect::Count { cost, lease, at, as_new, forget_at } => {
                if as_new {
                    self.state = S::default();
                }
                match rule.leasing().zip(lease) {
                    Some((leasing, id)) => leasing.acquire(&mut self.state, at, cost, id),
                    None => rule.commit(&mut self.state, at, cost),
                }
                (self.last, self.forget_at) = (at.now, forget_at);
            }
            Effect::Refund { cost, at, charged_at } => {
                self.give_back(rule, |state| rule.refund(state, at, cost, charged_at));
            }
            Effect::Renew { lease, at, kept_from } => {
                rule.leasing().into_iter().for_each(|it| it.renew(&mut self.state, at, lease));
                self.last = at.now;
                self.forget_at = kept_from + (self.reset_at(rule) - at.now);
            }
            Effect::Release { lease } => self.give_back(rule, |state| {
                rule.leasing().into_iter().for_each(|it| it.release(state, lease));
            }),
            Effect::Forget => *self = Self::default(),
        }
    }

    /// Makes a `change` that leaves the key's last time alone, and may bring its reset nearer.
    fn give_back<A: Algorithm<State = S>>(&mut self, rule: &A, change: impl FnOnce(&mut S)) {
        let by_clock = self.was_counted_by_clock(rule);
        change(&mut self.state);
        if by_clock {
            self.forget_at = self.reset_at(rule);
        }
    }

    /// Whether the key's last time lies ahead of the clock by more than is ridden out. Once the
    /// clock is known to have stepped back, any lead comes from that.
    #[inline(always)]
    pub(crate) fn is_ahead_of(&self, now: Now) -> bool {
        self.last > now.time
            && (now.last_step_back > Micros::ZERO || self.last - now.time > RIDE_OUT)
    }

    /// Whether a storage must call `follow_clock` before it steps `op`. A caller's own time never
    /// moves a key.
    #[inline(always)]
    pub(crate) fn needs_mending_for(&self, op: Op, now: Now) -> bool {
        self.is_ahead_of(now) && op.caller_time.is_none()
    }

    /// Mends a key that was counted while the clock was ahead, which would else stay frozen until
    /// the clock got there again. It moves back as far as the clock did, or to now if that is unknown.
    #[cold]
    pub(crate) fn follow_clock<A: Algorithm<State = S>>(&mut self, rule: &A, now: Now) {
        if self.is_ahead_of(now) && self.was_counted_by_clock(rule) {
            let by = now.last_step_back.max(self.last - now.time);
            self.last = self.last - by;
            A::move_times(&mut self.state, |time| if time > now.time { time - by } else { time });
            self.forget_at = self.reset_at(rule);
        }
    }

    /// The stored form has no flag for this. But a key that was counted by the clock is forgotten
    /// exactly at its reset, while one counted at a caller's time has the replay grace added, and
    /// the difference between the two clocks.
    #[cold]
    pub(super) fn was_counted_by_clock<A: Algorithm<State = S>>(&self, rule: &A) -> bool {
        self.forget_at == self.reset_at(rule)
    }

    fn reset_at<A: Algorithm<State = S>>(&self, rule: &A) -> Micros {
        self.last + rule.standing(&self.state, Moment::new(self.last, self.last), 0).reset_after
    }
}
