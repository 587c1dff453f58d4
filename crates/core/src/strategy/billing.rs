//! What a strategy that can be billed from has, beyond counting: past periods, and prepaid credit.

use serde::{Deserialize, Serialize};

use super::Micros;
use crate::tier_name::TierName;

/// What a strategy that keeps books adds to `Algorithm`. No other crate can name it, so it is free to change.
///
/// `now` is the key's present, which is never before its last counted request.
pub trait Billing<State> {
    /// How many finished periods a key keeps.
    fn periods_kept(&self) -> usize;

    /// How long a key may be needed after the end of its last period.
    fn retention(&self) -> Micros;

    /// How long a key is needed from `now`. One that has credit always is.
    fn kept_for(&self, state: &State, now: Micros) -> Micros;

    /// The credit that would be left if `cost` were counted.
    fn credit_after(&self, state: &State, now: Micros, cost: u64) -> u64;

    /// The largest cost that waiting can make room for.
    fn largest_cost(&self, state: &State) -> u64;

    /// Counts `cost` in the period that holds `time`, which may have ended.
    fn book(&self, state: &mut State, now: Micros, time: Micros, cost: u64, tier: TierName);

    /// Adds credit, or takes it away.
    fn add_credit(&self, state: &mut State, now: Micros, amount: i64);

    /// Forgets what was used in the running period.
    fn clear_period(&self, state: &mut State, now: Micros);

    /// Moves what was counted in periods that have not begun into the one that holds `now`.
    fn bring_back(&self, state: &mut State, now: Micros);

    /// The period that holds `time`, unless it is no longer kept.
    fn statement(&self, state: &State, now: Micros, time: Micros) -> Option<Statement>;

    fn books(&self, state: &State) -> Books;
}

/// All that a key has used and been granted. It is stored as it is, and a script reads it too.
#[doc(hidden)]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Books {
    pub credit: u64,
    /// Totals from before this time have been dropped.
    pub complete_since: Micros,
    pub(super) calendar: CalendarId,
    /// Newest first. It has none in which nothing was used.
    pub totals: Vec<Total>,
}

/// The zone and the anchor that a key's newest period was begun under. They tell its idle periods, where no
/// request brings them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CalendarId {
    /// A hash of its name, or 0 if the calendar is not known.
    pub(super) zone: u32,
    /// In seconds since 1970, by the zone's clocks.
    pub(super) anchor: i64,
}

/// What a key used in one period. It keeps its own bounds, which a later zone or anchor must not move.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub end: Micros,
    pub length: Micros,
    pub used: u64,
    /// The part of that which credit paid for.
    pub paid: u64,
    /// The part which neither the limit nor credit covered. Credit that comes within the period pays this first.
    pub owed: u64,
    /// That of its last counted call.
    pub tier: TierName,
}

/// One period of a key, and those before it.
pub struct Statement {
    pub(crate) total: Total,
    /// Whether it is the one that the key is in.
    pub(crate) is_running: bool,
    /// Newest first, back to the oldest that is kept and in which anything was used.
    pub(crate) earlier: Vec<Total>,
    /// Whether `earlier` says nothing of the period just before, since that is no longer kept.
    pub(crate) is_oldest_kept: bool,
}

/// What a key used in a period that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Period {
    /// Its first moment.
    pub starts_at: Micros,
    /// The first moment after it.
    pub ends_at: Micros,
    /// All that was counted, less refunds.
    pub used: u64,
    /// The part of that which credit paid for.
    pub credit_used: u64,
    /// The tier of its last counted call, or empty.
    pub tier: String,
}

impl Books {
    /// Whether they hold anything besides the period that holds `now`.
    pub(crate) fn outlast(&self, now: Micros) -> bool {
        self.credit > 0
            || self.complete_since > Micros::ZERO
            || self.totals.iter().any(|it| it.end <= now)
    }

    /// The credit that has been granted, less what was taken away, since the key had the `earlier` books.
    pub fn granted_since(&self, earlier: &Self) -> i64 {
        let granted = |books: &Self| {
            let comparable = books.totals.iter().filter(|it| it.end > self.complete_since);
            comparable.fold(books.credit, |sum, it| sum.saturating_add(it.paid))
        };
        granted(self).wrapping_sub(granted(earlier)).cast_signed()
    }
}

impl Total {
    /// That of a period in which nothing was used.
    pub(super) fn new(end: Micros, length: Micros) -> Self {
        Self { end, length, ..Self::default() }
    }

    pub(super) fn between(self, start: Micros, end: Micros) -> Self {
        Self { end, length: end - start, ..self }
    }

    pub(super) fn start(&self) -> Micros {
        self.end - self.length
    }

    pub(super) fn holds(&self, time: Micros) -> bool {
        (self.start()..self.end).contains(&time)
    }

    /// What counts against the limit.
    pub(crate) fn unpaid(&self) -> u64 {
        self.used.saturating_sub(self.paid)
    }
}

impl From<Total> for Period {
    fn from(total: Total) -> Self {
        let (starts_at, tier) = (total.start(), total.tier.text().into());
        Self { starts_at, ends_at: total.end, used: total.used, credit_used: total.paid, tier }
    }
}
