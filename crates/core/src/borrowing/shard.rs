//! The accounts of some keys, within a memory cap. A key gets one only once it is busy, or has been denied.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::account::{Account, Loan, Taken, Terms};
use super::{Errands, Figures, LoanRequest, Unspent};
use crate::pipeline::Prepared;
use crate::step::{Answer, Reason};
use crate::strategy::Micros;

pub(super) const SHARDS: usize = 64;
const MOST_BYTES: usize = (64 << 20) / SHARDS;
/// The rules of one key that can have accounts at once, as for several priorities.
const MOST_RULES: usize = 8;
const COUNTERS: usize = 1024;
/// The calls after which a key is busy.
const BUSY_AFTER: u16 = 16;

#[derive(Default)]
pub(super) struct Shard {
    /// By the hash of their key.
    accounts: HashMap<u64, Vec<Account>, FixedState>,
    /// Counts the calls on keys that have no account, in a fixed space. Each has some bits of a hash, and its count.
    counters: Vec<(u16, u16)>,
    /// When this daemon last gave one of these keys more room. A denial from before then may be out of date.
    freed_at: Option<Micros>,
    ended: Ended,
    figures: Figures,
}

/// Loans that have ended since the last sweep.
#[derive(Default)]
struct Ended(Vec<(Arc<Terms>, Loan)>);

impl Ended {
    /// Takes the loans of an `account` that have ended by `now`.
    fn take_from(&mut self, account: &mut Account, now: Micros) {
        let ended = account.loans.extract_if(.., |it| it.ends_at <= now);
        self.0.extend(ended.map(|it| (account.terms.clone(), it)));
    }
}

impl Shard {
    pub(super) fn decide(
        &mut self,
        hash: u64,
        call: &Prepared,
        fleet_size: u64,
        now: Micros,
        errands: &mut Errands,
    ) -> Option<(Answer, Taken)> {
        let Some(account) = find(&mut self.accounts, hash, |it| it.are_for(call)) else {
            if !call.ask.dry_run && self.is_busy_after_call(hash) {
                self.open(hash, call, MOST_BYTES, now);
            }
            return None;
        };
        self.ended.take_from(account, now);
        let decided = account.decide(&call.ask, now);
        errands.requests.extend(account.next_request(fleet_size, now));
        decided
    }

    /// See [`Account::estimate`].
    pub(super) fn estimate(
        &mut self,
        hash: u64,
        call: &Prepared,
        now: Micros,
    ) -> Option<(Answer, Taken)> {
        find(&mut self.accounts, hash, |it| it.are_for(call))?.estimate(call.ask.op.cost, now)
    }

    /// A call is about to give its key more room. Loans go back before a reset, which would lose credit that they hold.
    pub(super) fn note_freed(
        &mut self,
        hash: u64,
        is_reset: bool,
        now: Micros,
        errands: &mut Errands,
    ) {
        self.freed_at = Some(now);
        for account in self.accounts.get_mut(&hash).into_iter().flatten() {
            account.forget_denial();
            self.ended.take_from(account, if is_reset { Micros::NEVER } else { now });
        }
        errands.unspent.extend(self.take_unspent(now));
    }

    /// The store has decided a `call`, and its caller `wanted` this cost.
    pub(super) fn note_exact(
        &mut self,
        hash: u64,
        call: &Prepared,
        answer: &Answer,
        wanted: u64,
        times: [Micros; 2],
    ) {
        self.figures.store_calls += 1;
        let ([asked_at, _], is_its_own) = (times, |it: &Arc<Terms>| it.are_for(call));
        let cost = Some(call.ask.op.cost).filter(|_| self.freed_at < Some(asked_at));
        // Denials take at most half of the room, so that they cannot keep a busy key from its loans.
        if answer.reason == Some(Reason::OverLimit)
            && !answer.degraded
            && find(&mut self.accounts, hash, is_its_own).is_none()
        {
            self.open(hash, call, MOST_BYTES / 2, asked_at);
        }
        let Some(account) = find(&mut self.accounts, hash, is_its_own) else { return };
        account.demand.add(wanted);
        if !answer.degraded {
            account.hear(answer, cost, times);
        }
    }

    /// A call has been decided here. If it `is_void`, what it has `taken` goes back.
    pub(super) fn note_local(&mut self, taken: Taken, is_void: bool, wanted: u64) {
        self.figures.local_calls += 1;
        let Taken { terms, loans } = taken;
        self.account_of(&terms).into_iter().for_each(|it| it.demand.add(wanted));
        loans.into_iter().filter(|_| is_void).for_each(|loan| self.keep(&terms, loan));
    }

    pub(super) fn settle(&mut self, request: LoanRequest, answer: Option<Answer>, now: Micros) {
        let LoanRequest { call: Prepared { ask, .. }, terms, asked_at } = request;
        // A loan that is denied says nothing of a smaller cost.
        let cost = Some(ask.op.cost).filter(|_| ask.dry_run && self.freed_at < Some(asked_at));
        if let Some(account) = self.account_of(&terms) {
            account.end_request(answer.is_some());
            answer.iter().for_each(|it| account.hear(it, cost, [asked_at, now]));
        }
        if let Some(answer) = answer.filter(|it| it.allowed && !ask.dry_run) {
            self.figures.lent = self.figures.lent.saturating_add(ask.op.cost);
            self.keep(&terms, terms.loan(ask.op.cost, &answer, asked_at));
        }
    }

    /// Ends the loans that do not outlast `until`.
    pub(super) fn sweep(&mut self, now: Micros, until: Micros) -> Vec<Unspent> {
        self.accounts.retain(|_, accounts| {
            accounts.iter_mut().for_each(|it| self.ended.take_from(it, until));
            accounts
                .extract_if(.., |it| it.is_idle(now))
                .for_each(|it| self.figures.bytes -= it.bytes());
            !accounts.is_empty()
        });
        self.accounts.shrink_to(self.accounts.len() * 4);
        self.take_unspent(now)
    }

    pub(super) fn figures(&self) -> Figures {
        let held = self.accounts.values().flatten().map(Account::held).fold(0, u64::saturating_add);
        Figures { held, ..self.figures }
    }

    fn take_unspent(&mut self, now: Micros) -> Vec<Unspent> {
        let Figures { returned, lost, .. } = &mut self.figures;
        let unspent = self.ended.0.drain(..).filter_map(|(terms, loan)| {
            let is_returned = now < loan.refundable_until;
            let sum = if is_returned { &mut *returned } else { &mut *lost };
            *sum = sum.saturating_add(loan.permits);
            is_returned.then_some(Unspent {
                terms,
                permits: loan.permits,
                counted_at: loan.counted_at,
            })
        });
        unspent.collect()
    }

    fn account_of(&mut self, terms: &Arc<Terms>) -> Option<&mut Account> {
        find(&mut self.accounts, terms.hash, |it| Arc::ptr_eq(it, terms))
    }

    fn keep(&mut self, terms: &Arc<Terms>, loan: Loan) {
        match self.account_of(terms) {
            Some(account) => account.add(loan),
            None => self.ended.0.push((terms.clone(), loan)),
        }
    }

    /// Keys that share a counter wear each other's count down, so only one that has most of its calls gets there.
    fn is_busy_after_call(&mut self, hash: u64) -> bool {
        self.counters.resize(COUNTERS, (0, 0));
        let (owner, count) = &mut self.counters[(hash >> 16) as usize % COUNTERS];
        match *count {
            0 => (*owner, *count) = ((hash >> 32) as u16, 1),
            _ if *owner == (hash >> 32) as u16 => *count = (*count + 1) % BUSY_AFTER,
            _ => {
                *count -= 1;
                return false;
            }
        }
        *count == 0
    }

    /// Opens an account if the accounts take less than `most_bytes`, and the call's rule lends.
    fn open(&mut self, hash: u64, call: &Prepared, most_bytes: usize, now: Micros) {
        let has_room = self.figures.bytes < most_bytes
            && self.accounts.get(&hash).map_or(0, Vec::len) < MOST_RULES;
        if let Some(terms) = has_room.then(|| Terms::of(hash, call)).flatten() {
            let account = Account::new(terms, now);
            self.figures.bytes += account.bytes();
            self.accounts.entry(hash).or_insert_with(|| Vec::with_capacity(1)).push(account);
        }
    }
}

fn find(
    accounts: &mut HashMap<u64, Vec<Account>, FixedState>,
    hash: u64,
    is_wanted: impl Fn(&Arc<Terms>) -> bool,
) -> Option<&mut Account> {
    accounts.get_mut(&hash)?.iter_mut().find(|it| is_wanted(&it.terms))
}
