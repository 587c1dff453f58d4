//! The one route that every request takes, whether it came alone, in a batch, from Envoy or from a log.
//!
//! ```text
//! prepare   check the fields, group an address, look in the access lists, pick the rule
//! execute   step each key and apply the effects, wherever usage is kept
//! finish    put the answers back in order, and apply shadow
//! ```
//!
//! [`Limiter::start`] does the first and begins the second, and [`InFlight::finish`] does the third. The library
//! executes in memory, and a daemon in its [`UsageStore`].

mod batch;
mod call;
mod headers;
mod inspect;
mod merge;
mod prepare;
mod request;
mod settle;

use std::pin::Pin;
use std::time::{Duration, Instant};

pub use batch::{Batch, MAX_BATCH, check_batch_size};
pub use call::{CREDIT_ID_TTL, Prepared};
pub use inspect::KeyView;
use inspect::Subject;
pub use prepare::group_of;
use prepare::{Labels, Preparer};
pub use request::{MAX_KEY_BYTES, Request, check_key, check_name, check_policy, check_tier};
pub use settle::{Settled, Settlement, check_settlement_size};

use crate::error::Error;
use crate::limiter::Limiter;
use crate::step::{self, Answer, BatchRole, Reason};
use crate::strategy::Micros;

/// One for each of some calls, in order.
pub type Answers = Vec<Result<Answer, Error>>;

/// The answers that a storage will give.
pub type PendingAnswers = Pin<Box<dyn Future<Output = Answers> + Send>>;

/// How the requests of a batch bear on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// They are decided in order, each by itself.
    Each,
    /// All are counted if all are allowed, and else none.
    AllOrNothing,
    /// An all-or-nothing batch that is denied already, so that its items only report their keys.
    Vetoed,
}

/// Where usage is kept.
pub trait UsageStore: Send + Sync {
    /// Decides `calls`, and counts those that are allowed. They take their place in line before this
    /// returns, so calls on one key are decided in the order that they were made.
    ///
    /// Outside [`Mode::Each`], no two calls have the same policy, key and request id. Their caller gives up
    /// at the `deadline`, if there is one.
    fn execute(&self, calls: &[Prepared], mode: Mode, deadline: Option<Instant>) -> PendingAnswers;
}

/// When to answer a caller that gives up at `deadline`. Some time is kept back for the answer's way to it.
pub fn answer_by(deadline: Instant, now: Instant) -> Instant {
    deadline - Duration::from_millis(50).min(deadline.saturating_duration_since(now) / 4)
}

/// Requests that have been handed to a storage, and what it takes to make a [`Batch`] of its answers.
pub struct InFlight {
    items: Vec<Item>,
    mode: Mode,
}

/// One request, after `prepare`.
struct Item {
    route: Route,
    labels: Labels,
    /// What an inspection reports besides the usage. No other request has this.
    subject: Option<Box<Subject>>,
}

enum Route {
    /// It was refused, or an access list decided it.
    Answered(Box<Result<Answer, Error>>),
    /// The storage decides it, as the call with this number.
    Storage { call: usize, part: Part },
}

/// What an item is to its call, which it may share with earlier items of an all-or-nothing batch.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    First,
    /// Its cost is added to theirs.
    Added,
    /// It has their request id.
    Repeat,
}

impl Limiter {
    /// Prepares up to 1,000 `requests`, and hands those that need usage to `execute`. No change to the
    /// policies can come between the two, so a call that follows a change is never decided by the old rule.
    ///
    /// A fault in one request is that request's alone.
    #[doc(hidden)]
    pub fn start<T>(
        &self,
        requests: &[Request],
        mut mode: Mode,
        execute: impl FnOnce(&[Prepared], Mode) -> T,
    ) -> Result<(InFlight, T), Error> {
        batch::check(requests, mode)?;
        let catalog = self.hold_catalog();
        let (mut preparer, mut calls) =
            (Preparer::new(self, &catalog), Vec::with_capacity(requests.len()));
        let mut items: Vec<_> =
            requests.iter().map(|it| preparer.prepare(it, &mut calls)).collect();
        if mode != Mode::Each {
            if calls.len() > 1 {
                calls = merge::by_key(requests, &mut items, calls);
            }
            let answered = items.iter().filter_map(|item| match &item.route {
                Route::Answered(answer) => Some((item.labels.role, &**answer)),
                Route::Storage { .. } => None,
            });
            if !step::passes(answered) {
                mode = Mode::Vetoed;
            }
        }
        Ok((InFlight { items, mode }, execute(&calls, mode)))
    }
}

impl InFlight {
    /// Every request's answer, given those that the storage has `decided`.
    pub fn finish(&self, decided: Answers) -> Batch {
        let answer = |item: &Item| match &item.route {
            Route::Answered(answer) => (**answer).clone(),
            Route::Storage { call, .. } => decided[*call].clone(),
        };
        let is_one_for_each = self.mode == Mode::Each && decided.len() == self.items.len();
        let mut answers =
            if is_one_for_each { decided } else { self.items.iter().map(answer).collect() };
        let is_denied = match self.mode {
            Mode::Each => false,
            Mode::AllOrNothing => {
                !step::passes(self.items.iter().map(|it| it.labels.role).zip(&answers))
            }
            Mode::Vetoed => true,
        };
        for (item, answer) in self.items.iter().zip(&mut answers) {
            answer.iter_mut().for_each(|answer| item.finish(answer, is_denied));
        }
        Batch { answers, waited: Micros::ZERO }
    }
}

impl Item {
    fn refused(error: Error) -> Self {
        Self { route: Route::Answered(Box::new(Err(error))), labels: Labels::PLAIN, subject: None }
    }

    fn finish(&self, answer: &mut Answer, is_batch_denied: bool) {
        let Labels {
            role,
            shadow,
            source,
            has_unknown_tier,
            group_prefix,
            hides_numbers,
            takes_credit,
            is_blocked,
        } = self.labels;
        (answer.shadow, answer.source) = (shadow, source);
        (answer.has_unknown_tier, answer.group_prefix) = (has_unknown_tier, group_prefix);
        answer.hides_numbers = hides_numbers;
        answer.credit = answer.credit.or(takes_credit.then_some(0));
        if is_batch_denied {
            // A repeat still holds what its first call acquired.
            answer.lease = answer.lease.filter(|_| answer.duplicate);
            if answer.allowed && role != BatchRole::Ignored {
                (answer.allowed, answer.delay) = (false, Micros::ZERO);
                answer.reason = Some(Reason::BatchDenied);
            }
        } else if let Route::Storage { part: Part::Repeat, .. } = self.route {
            answer.duplicate |= answer.fits();
        } else if let Route::Storage { part: Part::Added, .. } = self.route {
            answer.crossed.clear();
        }
        if is_blocked {
            (answer.reason, answer.remaining) = (Some(Reason::Blocked), 0);
        }
        // The storage has counted by the real verdict. A shadow keeps only its reason.
        if shadow {
            answer.overruled_wait =
                (!answer.allowed).then(|| answer.retry_after.unwrap_or_default());
            (answer.allowed, answer.retry_after, answer.delay) = (true, None, Micros::ZERO);
        }
    }
}
