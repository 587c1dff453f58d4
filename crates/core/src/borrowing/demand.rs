//! How large a key's next loan should be, and when to ask for it.

use super::account::Loan;
use crate::strategy::Micros;

/// A loan for fewer calls than this saves too little to be worth an estimated answer.
const FEWEST_CALLS: f64 = 16.0;
/// A daemon holds at most this multiple of what its callers have lately wanted, so a short burst borrows little.
const GROWTH: f64 = 4.0;
/// A fleet holds at most one part in this many of what a key has left, so loans shrink as it nears its limit.
const PARTS: u64 = 4;

/// What callers have lately wanted of one key.
pub(super) struct Demand {
    calls: f64,
    cost: f64,
    since: Micros,
}

/// What is known of a key and of the store.
pub(super) struct Outlook {
    /// What the store had left, without this daemon's loans.
    pub(super) left: u64,
    pub(super) fleet_size: u64,
    /// The longest that a loan lasts.
    pub(super) length: Micros,
    /// Until the end of the key's window, which no loan outlasts.
    pub(super) window_left: Micros,
    pub(super) round_trip: Micros,
}

impl Demand {
    pub(super) fn new(now: Micros) -> Self {
        Self { calls: 0.0, cost: 0.0, since: now }
    }

    pub(super) fn add(&mut self, cost: u64) {
        (self.calls, self.cost) = (self.calls + f64::from(cost > 0), self.cost + cost as f64);
    }

    /// The permits to ask for now, if any, given the `loans` that the daemon holds, oldest first.
    pub(super) fn next_loan(
        &mut self,
        loans: &[Loan],
        outlook: &Outlook,
        now: Micros,
    ) -> Option<u64> {
        if now - self.since > outlook.length {
            self.halve(now);
        }
        let rate = self.cost / (now - self.since).get().max(1) as f64;
        let during = |time: Micros| rate * time.get() as f64;
        // The permits that will be spent before their loans end.
        let covered =
            loans.iter().fold(0.0, |sum, it| during(it.ends_at - now).min(sum + it.permits as f64));
        // Aiming short of a loan's end leaves nothing over if traffic falls a little.
        let horizon = Micros::new(outlook.length.get() / 4 * 3).min(outlook.window_left);
        if covered > during(outlook.lead()) || horizon <= outlook.round_trip {
            return None;
        }
        let held = loans.iter().map(|it| it.permits).sum::<u64>();
        let share =
            (outlook.left.saturating_add(held) / (PARTS * outlook.fleet_size.max(1))) as f64;
        let needed = during(horizon).min(GROWTH * self.cost);
        let (most, size) = (needed.min(share), (needed - covered).min(share - held as f64));
        let is_worth_it =
            self.cost > 0.0 && most * self.calls >= FEWEST_CALLS * self.cost && size >= most / 4.0;
        is_worth_it.then(|| {
            self.halve(now);
            size as u64
        })
    }

    /// Keeps the rate, and gives the calls to come more weight.
    fn halve(&mut self, now: Micros) {
        let since = now - Micros::new((now - self.since).get() / 2);
        *self = Self { calls: self.calls / 2.0, cost: self.cost / 2.0, since };
    }
}

impl Outlook {
    /// How far ahead to ask. A request may have to wait for another trip on its key to end.
    pub(super) fn lead(&self) -> Micros {
        self.round_trip + self.round_trip + Micros::new(self.length.get() / 8)
    }
}
