//! Deciding calls from permits that a daemon has taken from the shared store in advance.
//!
//! A loan is an ordinary `Allow` of many permits, so the store has counted each before it is spent. A call that no
//! loan covers goes to the store as usual. This reads no clock and does no I/O: every `now` is a monotonic time, and
//! whoever drives it makes the [requests](LoanRequest) and returns what is [unspent](Unspent).
//!
//! This file divides a batch between the loans and the store. `account` has one key's loans, `demand` how large the
//! next should be, and `shard` which keys get an account.

mod account;
mod demand;
mod shard;

use std::hash::BuildHasher;
use std::sync::Arc;

use account::{Taken, Terms};
use foldhash::fast::FixedState;
use parking_lot::{Mutex, MutexGuard};
use shard::{SHARDS, Shard};
use smallvec::SmallVec;

use crate::error::Error;
use crate::pipeline::{Answers, Mode, Prepared};
use crate::step::{self, Action, Answer, Ask, BatchRole, IdUse};
use crate::strategy::Micros;

/// One daemon's loans.
pub struct Borrower {
    shards: Box<[Mutex<Shard>]>,
    hasher: FixedState,
}

/// A call for the store to decide, which must never be answered without it. Its answer goes to [`Borrower::settle`].
pub struct LoanRequest {
    pub call: Prepared<'static>,
    terms: Arc<Terms>,
    asked_at: Micros,
}

/// What is left of a loan that has ended, for the store to take back.
pub struct Unspent {
    terms: Arc<Terms>,
    pub permits: u64,
    /// By the store's clock.
    pub counted_at: Micros,
}

/// What the store must be sent before the calls of a batch.
#[derive(Default)]
pub struct Errands {
    pub unspent: Vec<Unspent>,
    pub requests: Vec<LoanRequest>,
}

/// A batch that has been divided between the loans and the store.
pub struct Divided {
    items: SmallVec<[Item; 1]>,
    /// These are decided together, in the batch's own mode. There is nothing if the loans have decided every call.
    pub for_store: Option<Arc<[Prepared<'static>]>>,
    mode: Mode,
    asked_at: Micros,
}

struct Item {
    ask: Ask,
    /// The hash of its key, if it is a call that a loan could decide.
    hash: Option<u64>,
    local: Option<(Answer, Taken)>,
}

/// Sums since the daemon started, but for the last two.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub local_calls: u64,
    pub store_calls: u64,
    pub lent: u64,
    pub returned: u64,
    pub lost: u64,
    pub held: u64,
    pub bytes: usize,
}

impl Borrower {
    pub fn new(seed: u64) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, hasher: FixedState::with_seed(seed) }
    }

    /// Whether any of the `calls` has to pass through here.
    pub fn concerns(calls: &[Prepared]) -> bool {
        calls.iter().any(|it| it.policy.settings().borrow.is_some())
    }

    /// Decides what it can of `calls`, for one of `fleet_size` daemons. The result must be [finished](Self::finish).
    pub fn divide(
        &self,
        calls: &[Prepared],
        mode: Mode,
        fleet_size: u64,
        now: Micros,
    ) -> (Divided, Errands) {
        let mut errands = Errands::default();
        let mut item = |call: &Prepared| {
            let (ask, mut hash, mut local) = (call.ask, None, None);
            if call.policy.settings().borrow.is_some() {
                let own = self.hash(call);
                if is_plain(&ask) && mode != Mode::Vetoed {
                    (hash, local) = (
                        Some(own),
                        self.shard(own).decide(own, call, fleet_size, now, &mut errands),
                    );
                } else if let Action::Refund { .. } | Action::Credit { .. } | Action::Reset =
                    ask.op.action
                {
                    self.shard(own).note_freed(
                        own,
                        ask.op.action == Action::Reset,
                        now,
                        &mut errands,
                    );
                }
            }
            Item { ask, hash, local }
        };
        let mut items: SmallVec<[Item; 1]> = calls.iter().map(&mut item).collect();
        let denies = |it: &Item| {
            it.ask.role == BatchRole::Required && it.local.as_ref().is_some_and(|it| !it.0.allowed)
        };
        if mode == Mode::AllOrNothing && items.iter().any(denies) {
            self.answer_denied_batch(calls, &mut items, now);
        }
        let for_store =
            items.iter().any(|it| it.local.is_none()).then(|| rest_of(calls, &mut items, mode));
        (Divided { items, for_store, mode, asked_at: now }, errands)
    }

    /// Every call's answer, given those that the store has `decided`.
    pub fn finish(&self, divided: Divided, decided: Answers, now: Micros) -> Answers {
        let Divided { mut items, for_store, mode, asked_at } = divided;
        let mut decided = decided.into_iter();
        let answer = |item: &mut Item| match &mut item.local {
            Some((answer, _)) => Some(Ok(std::mem::take(answer))),
            None => decided.next(),
        };
        let mut answers: Answers = items.iter_mut().map_while(answer).collect();
        let passes =
            mode == Mode::Each || step::passes(items.iter().map(|it| it.ask.role).zip(&answers));

        let mut for_store = for_store.as_deref().unwrap_or_default().iter();
        for (Item { ask, hash, local }, answer) in items.into_iter().zip(&mut answers) {
            let call = if local.is_none() { for_store.next() } else { None };
            let (Some(hash), Ok(answer)) = (hash, answer) else { continue };
            let is_void = answer.allowed && !passes && !ask.counts_if_denied();
            // A cost that only its batch held back is no reason to borrow.
            let wanted = if is_void || ask.dry_run { 0 } else { ask.op.cost };
            let mut shard = self.shard(hash);
            if let Some(call) = call {
                shard.note_exact(hash, call, answer, wanted, [asked_at, now]);
            } else if let Some((_, taken)) = local {
                if is_void {
                    answer.remaining = answer.remaining.saturating_add(ask.op.cost);
                    (answer.used, answer.available_after) =
                        (answer.used.saturating_sub(ask.op.cost), Micros::ZERO);
                }
                shard.note_local(taken, is_void, wanted);
            }
        }
        answers
    }

    /// Takes the store's `answer` to a request.
    pub fn settle(&self, request: LoanRequest, answer: Result<Answer, Error>, now: Micros) {
        let mut shard = self.shard(request.terms.hash);
        shard.settle(request, answer.ok().filter(|it| !it.degraded), now);
    }

    /// Ends the loans whose time is up, and forgets the keys that have gone quiet.
    pub fn sweep(&self, now: Micros) -> Vec<Unspent> {
        self.shards.iter().flat_map(|it| it.lock().sweep(now, now)).collect()
    }

    /// Ends every loan, as at a shutdown.
    pub fn end_all(&self, now: Micros) -> Vec<Unspent> {
        self.shards.iter().flat_map(|it| it.lock().sweep(now, Micros::NEVER)).collect()
    }

    pub fn figures(&self) -> Figures {
        self.shards.iter().map(|it| it.lock().figures()).fold(Figures::default(), |sum, it| {
            Figures {
                local_calls: sum.local_calls + it.local_calls,
                store_calls: sum.store_calls + it.store_calls,
                lent: sum.lent.saturating_add(it.lent),
                returned: sum.returned.saturating_add(it.returned),
                lost: sum.lost.saturating_add(it.lost),
                held: sum.held.saturating_add(it.held),
                bytes: sum.bytes + it.bytes,
            }
        })
    }

    /// Spares the store a flood of batches that one of their keys denies, if each of the others can be estimated.
    fn answer_denied_batch(&self, calls: &[Prepared], items: &mut [Item], now: Micros) {
        let estimate = |(call, item): (&Prepared, &Item)| {
            let hash = item.hash.filter(|_| !item.ask.counts_if_denied())?;
            self.shard(hash).estimate(hash, call, now)
        };
        let estimates: Option<Vec<_>> =
            calls.iter().zip(&*items).filter(|it| it.1.local.is_none()).map(estimate).collect();
        for (item, estimate) in
            items.iter_mut().filter(|it| it.local.is_none()).zip(estimates.unwrap_or_default())
        {
            item.local = Some(estimate);
        }
    }

    fn hash(&self, call: &Prepared) -> u64 {
        self.hasher.hash_one((call.policy.namespace().as_str(), call.label.0, &*call.key))
    }

    fn shard(&self, hash: u64) -> MutexGuard<'_, Shard> {
        self.shards[hash as usize % SHARDS].lock()
    }
}

impl Divided {
    /// Whether it holds permits that go back if the store denies its batch. It must then be finished even if its
    /// caller hangs up.
    pub fn holds_permits(&self) -> bool {
        self.mode != Mode::Each
            && self.items.iter().any(|it| it.local.is_some() && !it.ask.counts_if_denied())
    }
}

impl LoanRequest {
    /// Whether what it counts may be given back.
    pub fn is_refundable(&self) -> bool {
        self.terms.is_refundable()
    }
}

impl Unspent {
    /// A call on the same key, under the same rule.
    pub fn call(&self) -> &Prepared<'static> {
        &self.terms.call
    }
}

/// Only the store knows request ids, and can follow a caller's own time.
fn is_plain(ask: &Ask) -> bool {
    ask.op.action.has_verdict()
        && ask.op.cost > 0
        && ask.id == IdUse::None
        && ask.op.caller_time.is_none()
}

/// The calls that the store must decide. In an all-or-nothing batch those include any that are denied here, so that the
/// store's verdict is the whole batch's.
fn rest_of(calls: &[Prepared], items: &mut [Item], mode: Mode) -> Arc<[Prepared<'static>]> {
    for item in items.iter_mut().filter(|_| mode != Mode::Each) {
        item.local.take_if(|(answer, _)| !answer.allowed);
    }
    let has_alternative =
        items.iter().any(|it| it.local.is_some() && it.ask.role == BatchRole::Alternative);
    let rest = calls.iter().zip(items).filter(|(_, item)| item.local.is_none());
    let rest = rest.map(|(call, _)| {
        let mut call = call.to_static();
        if has_alternative && call.ask.role == BatchRole::Alternative {
            call.ask.role = BatchRole::Ignored;
        }
        call
    });
    rest.collect()
}
