//! Keeping a key's books: which period a cost goes to, what pays for it, and which periods are kept.

use std::iter::{from_fn, once};

use super::{CalendarWindow, DAY, PackedBooks};
use crate::strategy::Micros;
use crate::strategy::billing::{Billing, Books, Statement, Total};
use crate::tier_name::TierName;

/// More than a change of the clocks adds to any run of periods.
const CLOCK_CHANGES: u64 = 3 * 3600;

impl CalendarWindow {
    /// The period that the key is in, and then each one before it, idle or not. None overlaps the next.
    fn periods_back(&self, books: &Books, now: Micros) -> impl Iterator<Item = Total> {
        let calendar = self.calendar.with_id(books.calendar);
        let (mut held, mut later) = (books.totals.iter().copied().peekable(), None::<Total>);
        from_fn(move || {
            let time = later.map_or(Some(now.get()), |it| it.start().get().checked_sub(1));
            let time = Micros::new(time?);
            let period = held.next_if(|it| it.end > time).unwrap_or_else(|| {
                let idle = calendar.period_at(time);
                later.map_or(idle, |later| idle.between(idle.start(), later.start()))
            });
            // After a change of calendar, a period can reach back into the one before.
            let start = held.peek().map_or(period.start(), |it| it.end.max(period.start()));
            Some(*later.insert(period.between(start, period.end)))
        })
    }

    /// The place of the total that holds `time`. One is begun if there is none.
    fn open(&self, books: &mut Books, time: Micros) -> usize {
        let later = books.totals.partition_point(|it| it.end > time);
        let next = later.checked_sub(1).map(|place| books.totals[place]);
        if next.is_some_and(|it| it.holds(time)) {
            return later - 1;
        }
        let period = self.calendar.period_at(time);
        let end = next.map_or(period.end, |it| it.start().min(period.end));
        let period = if end < period.end { period.between(period.start(), end) } else { period };
        books.totals.insert(later, period);
        if later == 0 {
            books.calendar = self.calendar.id;
        }
        later
    }

    fn drop_old_totals(&self, books: &mut Books, now: Micros) {
        let oldest = self.periods_back(books, now).take(self.keep + 1).last();
        let kept_from = oldest.map_or(Micros::ZERO, |it| it.start());
        while let Some(dropped) = books.totals.pop_if(|it| it.end <= kept_from) {
            books.complete_since = books.complete_since.max(dropped.end);
        }
    }

    /// The `total` with `cost` counted. What the limit does not cover is owed.
    fn with_cost(&self, total: Total, cost: u64) -> Total {
        let beyond = cost.saturating_sub(self.quota.saturating_sub(total.unpaid()));
        let (used, owed) = (total.used.saturating_add(cost), total.owed.saturating_add(beyond));
        Total { used, owed, ..total }
    }

    /// What a `total` owes, less what its limit has since grown to cover.
    fn due(&self, total: &Total) -> u64 {
        total.owed.min(total.unpaid().saturating_sub(self.quota))
    }

    /// Lets credit pay for what the total at `place` owes.
    fn pay_what_is_owed(&self, books: &mut Books, place: usize) {
        let total = &mut books.totals[place];
        let owed = self.due(total);
        let paid = owed.min(books.credit);
        (total.owed, total.paid) = (owed - paid, total.paid.saturating_add(paid));
        books.credit -= paid;
    }

    fn pay_for_running_period(&self, books: &mut Books, now: Micros) {
        if books.totals.first().is_some_and(|it| it.end > now) {
            self.pay_what_is_owed(books, 0);
        }
    }

    /// It gives back what was counted last: what is owed, then what credit paid, and then what the limit covered.
    pub(super) fn give_back(&self, books: &mut Books, now: Micros, time: Micros, cost: u64) {
        let Some(total) = books.totals.iter_mut().rfind(|it| it.holds(time)) else { return };
        let cost = cost.min(total.used);
        let forgiven = cost.min(total.owed);
        let repaid = (cost - forgiven).min(total.paid);
        (total.used, total.owed) = (total.used - cost, total.owed - forgiven);
        (total.paid, books.credit) = (total.paid - repaid, books.credit.saturating_add(repaid));
        self.pay_for_running_period(books, now);
    }
}

impl Billing<PackedBooks> for CalendarWindow {
    fn periods_kept(&self) -> usize {
        self.keep
    }

    fn retention(&self) -> Micros {
        let periods = self.keep as u64;
        Micros::from_secs(
            periods * self.calendar.unit.most_days * DAY + periods.min(1) * CLOCK_CHANGES,
        )
    }

    fn kept_for(&self, packed: &PackedBooks, now: Micros) -> Micros {
        match packed.credit() {
            0 => packed.newest().map_or(Micros::ZERO, |it| it.end + self.retention() - now),
            _ => Micros::NEVER,
        }
    }

    fn credit_after(&self, packed: &PackedBooks, now: Micros, cost: u64) -> u64 {
        match packed.credit() {
            credit if credit == 0 || cost == 0 => credit,
            credit => {
                credit.saturating_sub(self.due(&self.with_cost(self.running(packed, now), cost)))
            }
        }
    }

    fn largest_cost(&self, packed: &PackedBooks) -> u64 {
        self.ceiling.saturating_add(self.usable_credit(packed))
    }

    fn book(&self, packed: &mut PackedBooks, now: Micros, time: Micros, cost: u64, tier: TierName) {
        packed.edit(|books| {
            let place = self.open(books, time);
            let total = &mut books.totals[place];
            let is_new = total.used == 0;
            *total = self.with_cost(*total, cost);
            if is_new || time == now {
                total.tier = tier;
            }
            self.pay_what_is_owed(books, place);
            if is_new && books.totals.last().is_some_and(|it| it.end <= now) {
                self.drop_old_totals(books, now);
            }
        });
    }

    fn add_credit(&self, packed: &mut PackedBooks, now: Micros, amount: i64) {
        packed.edit(|books| {
            books.credit = books.credit.saturating_add_signed(amount);
            self.pay_for_running_period(books, now);
        });
    }

    fn clear_period(&self, packed: &mut PackedBooks, now: Micros) {
        packed.edit(|books| books.totals.retain(|it| it.end <= now));
    }

    fn bring_back(&self, packed: &mut PackedBooks, now: Micros) {
        packed.edit(|books| {
            let calendar = self.calendar.with_id(books.calendar);
            let ahead = books.totals.extract_if(.., |it| it.end > now).reduce(|later, it| Total {
                used: it.used.saturating_add(later.used),
                paid: it.paid.saturating_add(later.paid),
                owed: it.owed.saturating_add(later.owed),
                tier: later.tier,
                ..it
            });
            let Some(sum) = ahead else { return };
            let Total { end, length, .. } =
                if sum.holds(now) { sum } else { calendar.period_at(now) };
            books.totals.insert(0, Total { end, length, ..sum });
            books.complete_since = books.complete_since.min(end - length);
        });
    }

    fn statement(&self, packed: &PackedBooks, now: Micros, time: Micros) -> Option<Statement> {
        let books = packed.read();
        let mut periods = self.periods_back(&books, now);
        let running = periods.next()?;
        let finished = periods.take(self.keep).take_while(|it| it.end > books.complete_since);
        let mut kept = once(running).chain(finished).skip_while(|it| it.start() > time);
        let (total, mut earlier) = (kept.next()?, kept.collect::<Vec<_>>());
        let is_oldest_kept = earlier.is_empty();
        while earlier.pop_if(|it| it.used == 0).is_some() {}
        Some(Statement { total, is_running: total == running, earlier, is_oldest_kept })
    }

    fn books(&self, packed: &PackedBooks) -> Books {
        packed.read().into_owned()
    }
}
