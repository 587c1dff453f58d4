//! The loans of one key under one rule, and the denial that is remembered for it.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::LoanRequest;
use super::demand::{Demand, Outlook};
use crate::pipeline::Prepared;
use crate::rule::Rule;
use crate::step::{Answer, Ask, Op, Reason};
use crate::strategy::{Lending, Micros};

/// A loan ends this much early, for the answer's way to its caller.
const MARGIN: Micros = Micros::new(1000);
/// And by one part in this many of its length, which is four times as far as NTP lets a clock drift.
const DRIFT: u64 = 500;

/// What an account is for. A call under any other rule, as after a change of limit or tier, cannot use its loans.
pub(super) struct Terms {
    pub(super) hash: u64,
    pub(super) call: Prepared<'static>,
    lending: Lending<Rule>,
    /// The policy's `borrow`.
    longest: Micros,
}

pub(super) struct Account {
    pub(super) terms: Arc<Terms>,
    /// Oldest first. They are spent in that order.
    pub(super) loans: Vec<Loan>,
    pub(super) demand: Demand,
    /// The store's latest answer.
    latest: Option<Heard>,
    denial: Option<Denial>,
    round_trip: Micros,
    asking: Asking,
    used_at: Micros,
}

#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub(super) permits: u64,
    /// All its times count from this, since the store cannot have counted it any sooner.
    asked_at: Micros,
    pub(super) ends_at: Micros,
    /// By the store's clock.
    pub(super) counted_at: Micros,
    /// After this the store no longer has it, or would not take it back.
    pub(super) refundable_until: Micros,
}

/// The permits that one call has taken from an account's loans.
pub(super) struct Taken {
    pub(super) terms: Arc<Terms>,
    pub(super) loans: SmallVec<[Loan; 1]>,
}

struct Heard {
    answer: Answer,
    asked_at: Micros,
}

struct Denial {
    heard: Heard,
    cost: u64,
}

#[derive(PartialEq)]
enum Asking {
    Possible,
    UnderWay,
    /// A request has failed, and the store has not answered since.
    Paused,
}

impl Terms {
    pub(super) fn of(hash: u64, call: &Prepared) -> Option<Self> {
        let longest = call.policy.settings().borrow?;
        Some(Self { hash, lending: call.rule.lending(longest)?, call: call.to_static(), longest })
    }

    pub(super) fn are_for(&self, call: &Prepared) -> bool {
        let own = &self.call;
        (own.label, own.ask.op.tier, Some(self.longest))
            == (call.label, call.ask.op.tier, call.policy.settings().borrow)
            && (&own.key, own.policy.namespace()) == (&call.key, call.policy.namespace())
            && (own.rule.limit() == call.rule.limit() && own.rule == call.rule)
    }

    pub(super) fn is_refundable(&self) -> bool {
        matches!(self.lending, Lending::WithinWindow { .. })
    }

    fn length(&self) -> Micros {
        if let Lending::BeforeRefill { length, .. } = self.lending { length } else { self.longest }
    }

    /// What was left of the key's window at the time of this `answer`, if the key had any usage in it.
    fn window_left(&self, answer: &Answer) -> Option<Micros> {
        let Lending::WithinWindow { before_reset } = self.lending else { return None };
        Some(answer.reset_after - before_reset)
    }

    /// The loan that the store's `answer` grants.
    pub(super) fn loan(&self, permits: u64, answer: &Answer, asked_at: Micros) -> Loan {
        let length = self.window_left(answer).unwrap_or(Micros::NEVER).min(self.length());
        let kept = answer.reset_after + self.call.rule.retention();
        Loan {
            permits,
            asked_at,
            ends_at: asked_at + (length - Micros::new(length.get() / DRIFT) - MARGIN),
            counted_at: answer.decided_at,
            refundable_until: if self.is_refundable() { asked_at + kept } else { Micros::ZERO },
        }
    }
}

impl Heard {
    /// The answer with its waits as they are by `now`.
    fn as_of(&self, now: Micros) -> Answer {
        let (it, passed) = (&self.answer, now - self.asked_at);
        Answer {
            retry_after: it.retry_after.map(|wait| wait - passed),
            reset_after: it.reset_after - passed,
            available_after: it.available_after - passed,
            decided_at: it.decided_at + passed,
            counted_within_limit: 0,
            estimated: true,
            ..it.clone()
        }
    }
}

impl Denial {
    fn ends_at(&self, terms: &Terms) -> Micros {
        self.heard.asked_at
            + self.heard.answer.retry_after.unwrap_or(Micros::NEVER).min(terms.longest)
    }

    /// A larger cost is denied too, but for another reason once it is past the limit.
    fn covers(&self, cost: u64) -> bool {
        cost == self.cost || (self.cost..=self.heard.answer.limit).contains(&cost)
    }
}

impl Account {
    pub(super) fn new(terms: Terms, now: Micros) -> Self {
        Self {
            terms: terms.into(),
            loans: Vec::new(),
            demand: Demand::new(now),
            latest: None,
            denial: None,
            round_trip: Micros::ZERO,
            asking: Asking::Possible,
            used_at: now,
        }
    }

    /// Answers from its loans, of which none may have ended, or else from its denial.
    pub(super) fn decide(&mut self, ask: &Ask, now: Micros) -> Option<(Answer, Taken)> {
        self.used_at = now;
        self.denial.take_if(|it| it.ends_at(&self.terms) <= now);
        if self.held() < ask.op.cost {
            let denial = self.denial.as_ref().filter(|it| it.covers(ask.op.cost))?;
            return Some((denial.heard.as_of(now), self.take(0)));
        }
        let first = *self.loans.first()?;
        let answer = Answer {
            decided_at: first.counted_at + (now - first.asked_at),
            ..self.fitting(ask.op.cost, now)?
        };
        Some((answer, self.take(if ask.dry_run { 0 } else { ask.op.cost })))
    }

    /// Answers a call whose batch is denied, and so needs no permits, if the store has lately had room for it.
    pub(super) fn estimate(&mut self, cost: u64, now: Micros) -> Option<(Answer, Taken)> {
        self.latest.as_ref().filter(|it| now - it.asked_at < self.terms.longest)?;
        Some((self.fitting(cost, now)?, self.take(0)))
    }

    /// The answer that allows `cost`, if it fits in the loans and what the store last had left.
    fn fitting(&self, cost: u64, now: Micros) -> Option<Answer> {
        let (seen, held) = (self.latest.as_ref()?.as_of(now), self.held());
        let remaining = seen.remaining.saturating_add(held).checked_sub(cost)?;
        Some(Answer {
            allowed: true,
            reason: None,
            retry_after: None,
            remaining,
            used: seen.used.saturating_add(cost).saturating_sub(held),
            available_after: if remaining == 0 { seen.available_after } else { Micros::ZERO },
            ..seen
        })
    }

    pub(super) fn held(&self) -> u64 {
        self.loans.iter().map(|it| it.permits).sum()
    }

    fn take(&mut self, mut cost: u64) -> Taken {
        let mut taken = SmallVec::new();
        self.loans.retain_mut(|loan| {
            let permits = cost.min(loan.permits);
            taken.extend((permits > 0).then_some(Loan { permits, ..*loan }));
            (cost, loan.permits) = (cost - permits, loan.permits - permits);
            loan.permits > 0
        });
        Taken { terms: self.terms.clone(), loans: taken }
    }

    /// Adds a new loan, or a part of one that was taken and not spent.
    pub(super) fn add(&mut self, loan: Loan) {
        let place = self.loans.partition_point(|it| it.asked_at < loan.asked_at);
        match self
            .loans
            .get_mut(place)
            .filter(|it| it.asked_at == loan.asked_at && it.ends_at == loan.ends_at)
        {
            Some(same) => same.permits += loan.permits,
            None => self.loans.insert(place, loan),
        }
    }

    /// What to ask the store for now, if anything: a loan, or whether a denial that is about to lapse still holds.
    pub(super) fn next_request(&mut self, fleet_size: u64, now: Micros) -> Option<LoanRequest> {
        let outlook = self.outlook(fleet_size, now).filter(|_| self.asking == Asking::Possible)?;
        let Terms { call, lending, longest, .. } = &*self.terms;
        let is_lapsing = |it: &&Denial| {
            let ends_at = it.ends_at(&self.terms);
            ends_at == it.heard.asked_at + *longest
                && ends_at - now <= outlook.lead().min(now - it.heard.asked_at)
        };
        let (cost, dry_run, rule) =
            match (self.demand.next_loan(&self.loans, &outlook, now), lending) {
                (Some(size), Lending::BeforeRefill { rule, .. }) => (size, false, rule),
                (Some(size), _) => (size, false, &*call.rule),
                (None, _) => (self.denial.as_ref().filter(is_lapsing)?.cost, true, &*call.rule),
            };
        let plain = Ask::allow(cost);
        let ask = Ask { op: Op { tier: call.ask.op.tier, ..plain.op }, dry_run, ..plain };
        let call = Prepared { rule: Cow::Owned(rule.clone()), ask, ..call.clone() };
        self.asking = Asking::UnderWay;
        Some(LoanRequest { call, terms: self.terms.clone(), asked_at: now })
    }

    fn outlook(&self, fleet_size: u64, now: Micros) -> Option<Outlook> {
        let (Heard { answer, asked_at }, terms) = (self.latest.as_ref()?, &self.terms);
        let passed = now - *asked_at;
        // Credit that a loan has taken can only be refunded while its period is kept.
        let credit_at_risk = answer.credit.filter(|_| terms.call.rule.periods_kept() == Some(0));
        let left = answer.remaining.saturating_sub(credit_at_risk.unwrap_or(0));
        let window_left = terms.window_left(answer).filter(|it| *it > passed);
        Some(Outlook {
            left: if passed >= answer.reset_after { left.max(answer.limit) } else { left },
            fleet_size,
            length: terms.length(),
            window_left: window_left.map_or(Micros::NEVER, |it| it - passed),
            round_trip: self.round_trip,
        })
    }

    /// Its request has ended, with an answer or without.
    pub(super) fn end_request(&mut self, is_answered: bool) {
        self.asking = if is_answered { Asking::Possible } else { Asking::Paused };
    }

    /// The store has given this `answer`. With the `cost` that was asked for, a denial is remembered.
    pub(super) fn hear(
        &mut self,
        answer: &Answer,
        cost: Option<u64>,
        [asked_at, now]: [Micros; 2],
    ) {
        if self.asking == Asking::Paused {
            self.asking = Asking::Possible;
        }
        if self.latest.as_ref().is_some_and(|it| it.asked_at > asked_at) {
            return;
        }
        let heard = || Heard { answer: answer.clone(), asked_at };
        (self.latest, self.round_trip) = (Some(heard()), now - asked_at);
        match (cost, answer.reason) {
            (Some(cost), Some(Reason::OverLimit | Reason::CostExceedsLimit)) => {
                self.denial = Some(Denial { heard: heard(), cost })
            }
            _ => _ = self.denial.take_if(|it| it.cost <= answer.remaining.max(cost.unwrap_or(0))),
        }
    }

    pub(super) fn forget_denial(&mut self) {
        self.denial = None;
    }

    pub(super) fn is_idle(&self, now: Micros) -> bool {
        self.loans.is_empty()
            && self.asking != Asking::UnderWay
            && now - self.used_at > self.terms.longest
    }

    /// Roughly, with a few loans and its place in a table.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + size_of::<Terms>() + self.terms.call.key.len() + 512
    }
}
