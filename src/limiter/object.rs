//! The strategy object: any algorithm, together with its keys' usage, behind one interface.

use std::sync::Arc;

use super::budget::{Account, Footprint};
use super::keys::{Hashed, Keys, Usage};
use super::{Action, Call, Decision, Error, Reason, Rule};
use crate::strategy::{Algorithm, Fit, Micros, Moment};

/// What a strategy object is lent for the length of one call.
pub(crate) struct Context<'a> {
    pub(crate) key: Hashed<'a>,
    /// The daemon's time.
    pub(crate) now: Micros,
    pub(crate) replay_grace: Micros,
    pub(crate) account: &'a mut Account,
    /// Lowered to when the key may be forgotten, if the call counts anything.
    pub(crate) due: Micros,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not usage of this strategy")]
pub(crate) struct Unreadable;

/// The named strategy paces, so it takes no refunds.
pub(crate) struct NoRefunds(&'static str);

impl From<NoRefunds> for Error {
    fn from(NoRefunds(strategy): NoRefunds) -> Self {
        Self::NoRefunds(strategy)
    }
}

pub(crate) trait Strategy: Send {
    /// Writes the answer in place: handing one back through each layer was a tenth of a decision.
    fn run(
        &mut self,
        call: &Call,
        cx: &mut Context,
        answer: &mut Decision,
    ) -> Result<(), NoRefunds>;

    /// As `Keys::warm`, and its own numbers too.
    fn warm(&self, hashes: &[u64]);

    /// Takes the numbers of `rule`, to which its usage must carry over.
    fn retune(&mut self, rule: &Rule);

    /// Appends the key's stored form to `out`, and returns when it may be forgotten.
    fn export(&self, key: Hashed, out: &mut Vec<u8>) -> Option<Micros>;

    /// Takes in an exported key, even past the memory cap: a live key is never forgotten.
    fn import(&mut self, stored: &[u8], cx: &mut Context) -> Result<(), Unreadable>;

    /// As `Keys::walk`, showing each live key with its stored form.
    fn walk(&self, below: usize, count: usize, now: Micros, show: Show) -> usize;

    /// As `Keys::sweep`.
    fn sweep(&mut self, now: Micros, effort: &mut usize, account: &mut Account) -> Micros;

    fn footprint(&self) -> Footprint;
}

pub(crate) type Show<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

/// The one implementation of [`Strategy`].
pub(crate) struct Keyed<A, K> {
    algorithm: Arc<A>,
    keys: K,
    heap_bytes: usize,
}

impl<A: Algorithm, K: Keys<A::State>> Keyed<A, K> {
    pub(crate) fn new(algorithm: Arc<A>) -> Self {
        Self { algorithm, keys: K::default(), heap_bytes: 0 }
    }

    fn footprint_of(keys: &K, heap_bytes: usize) -> Footprint {
        keys.footprint() + Footprint::bytes(heap_bytes)
    }

    fn remove(&mut self, place: usize, account: &mut Account) {
        let before = self.footprint();
        self.heap_bytes -= A::heap_bytes(&self.keys.remove(place).state);
        account.replace(before, self.footprint());
    }

    /// Decides a call and, if it calls for that, counts it.
    #[inline(always)]
    fn decide(&mut self, call: &Call, cx: &mut Context, decision: &mut Decision) {
        let found = self.keys.find(cx.key);
        let algorithm = call.rule.and_then(Rule::as_algorithm).unwrap_or(&*self.algorithm);
        let asked = call.now.unwrap_or(cx.now);
        let live = found.map(|place| self.keys.get(place)).filter(|key| key.forget_at > cx.now);
        let new = A::State::default();
        let (state, last) = live.map_or((&new, asked), |usage| (&usage.state, usage.last));
        let at = Moment::new(last, asked);

        *decision = verdict(algorithm, state, at, call);
        let forced = matches!(call.action, Action::Hit | Action::Charge | Action::Commit);
        let mut cost = if decision.allowed || forced { call.cost } else { 0 };
        let mut granted = Footprint::NONE;
        if cost > 0 && call.action != Action::Commit {
            let place = found.map_or_else(|| self.keys.need(cx.key), |_| Footprint::NONE);
            let need = place + Footprint::bytes(algorithm.heap_growth(state, at));
            if need == Footprint::NONE || cx.account.take(need) {
                granted = need;
            } else {
                cost = 0;
                decision.reason = decision.reason.or(Some(Reason::MemoryFull));
                (decision.allowed, decision.degraded) = (false, true);
            }
        }

        // Waits count from the request's own time, which is earlier if time ran backwards.
        let lagged =
            |wait: Micros| if wait > Micros::ZERO { wait + (at.now - asked) } else { wait };
        let standing = algorithm.standing(state, at, cost);
        decision.remaining = if decision.degraded { 0 } else { standing.remaining };
        decision.reset_after = lagged(standing.reset_after);
        decision.retry_after = decision.retry_after.map(lagged);
        if decision.allowed {
            decision.delay = lagged(algorithm.delay(state, at));
        }
        if cost == 0 {
            return;
        }

        let was_live = live.is_some();
        let resizes = found.is_none() || granted != Footprint::NONE;
        let before = resizes.then(|| Self::footprint_of(&self.keys, self.heap_bytes) + granted);
        let heap_before = self.heap_bytes;
        if call.action != Action::DryRun {
            let place = found.unwrap_or_else(|| self.keys.insert(cx.key));
            if call.action != Action::Hold {
                let grace = call.now.map_or(Micros::ZERO, |_| cx.replay_grace);
                cx.due = cx.now + decision.reset_after + grace;
                let usage = self.keys.update(place, cx.due);
                self.heap_bytes -= A::heap_bytes(&usage.state);
                if !was_live {
                    usage.state = new;
                }
                algorithm.commit(&mut usage.state, at, cost);
                usage.last = at.now;
                self.heap_bytes += A::heap_bytes(&usage.state);
            }
        }
        if let Some(before) = before {
            cx.account.replace(before, self.footprint());
        } else if heap_before != self.heap_bytes {
            cx.account.replace(Footprint::bytes(heap_before), Footprint::bytes(self.heap_bytes));
        }
    }

    /// The calls that give usage back.
    fn give_back(&mut self, call: &Call, cx: &mut Context) -> Result<(), NoRefunds> {
        if A::PACES && matches!(call.action, Action::Refund { .. }) {
            return Err(NoRefunds(A::NAME));
        }
        if let Some(place) = self.keys.find(cx.key) {
            let forget_at = self.keys.get(place).forget_at;
            if call.action == Action::Reset || forget_at <= cx.now {
                self.remove(place, cx.account);
            } else if let Action::Refund { charged_at } = call.action {
                let algorithm = call.rule.and_then(Rule::as_algorithm).unwrap_or(&*self.algorithm);
                let usage = self.keys.update(place, forget_at);
                let at = Moment::new(usage.last, call.now.unwrap_or(cx.now));
                let before = A::heap_bytes(&usage.state);
                algorithm.refund(&mut usage.state, at, call.cost, charged_at);
                let after = A::heap_bytes(&usage.state);
                self.heap_bytes = self.heap_bytes + after - before;
                cx.account.replace(Footprint::bytes(before), Footprint::bytes(after));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn run_any(
        &mut self,
        call: &Call,
        cx: &mut Context,
        answer: &mut Decision,
    ) -> Result<(), NoRefunds> {
        let mut call = *call;
        if matches!(call.action, Action::Refund { .. } | Action::Reset | Action::Release) {
            self.give_back(&call, cx)?;
            // The answer is the key as it then stands.
            (call.action, call.cost) = (Action::DryRun, 0);
        }
        self.decide(&call, cx, answer);
        Ok(())
    }
}

#[inline(always)]
fn verdict<A: Algorithm>(algorithm: &A, state: &A::State, at: Moment, call: &Call) -> Decision {
    let judged = match call.action {
        Action::Charge | Action::Commit => false,
        action => call.cost > 0 || action == Action::Hit,
    };
    let limit = algorithm.limit();
    let (reason, retry_after) = if !judged {
        (None, None)
    } else if call.cost > limit {
        (Some(Reason::CostExceedsLimit), None)
    } else {
        match algorithm.decide(state, at, call.cost) {
            Fit::Now => (None, None),
            Fit::After(wait) => (Some(Reason::OverLimit), Some(wait)),
        }
    };
    Decision {
        allowed: reason.is_none(),
        reason,
        retry_after,
        limit,
        window: algorithm.window(),
        decided_at: at.now,
        ..Decision::default()
    }
}

fn encode<S: serde::Serialize>(usage: &Usage<S>, out: &mut Vec<u8>) -> Option<Micros> {
    postcard::to_io(usage, out).ok().map(|_| usage.forget_at)
}

impl<A: Algorithm, K: Keys<A::State>> Strategy for Keyed<A, K> {
    fn run(
        &mut self,
        call: &Call,
        cx: &mut Context,
        answer: &mut Decision,
    ) -> Result<(), NoRefunds> {
        // The commonest call gets a copy of `decide` with the other cases compiled out.
        let Call { action: Action::Allow, rule: None, .. } = call else {
            return self.run_any(call, cx, answer);
        };
        self.decide(&Call { action: Action::Allow, rule: None, ..*call }, cx, answer);
        Ok(())
    }

    fn warm(&self, hashes: &[u64]) {
        std::hint::black_box((self.algorithm.limit(), self.algorithm.window()));
        self.keys.warm(hashes);
    }

    fn retune(&mut self, rule: &Rule) {
        if let Some(algorithm) = rule.to_algorithm() {
            self.algorithm = algorithm;
        }
    }

    fn export(&self, key: Hashed, out: &mut Vec<u8>) -> Option<Micros> {
        encode(self.keys.get(self.keys.find(key)?), out)
    }

    fn import(&mut self, stored: &[u8], cx: &mut Context) -> Result<(), Unreadable> {
        let Ok((usage, [])) = postcard::take_from_bytes::<Usage<A::State>>(stored) else {
            return Err(Unreadable);
        };
        let before = self.footprint();
        let place = self.keys.find(cx.key).unwrap_or_else(|| self.keys.insert(cx.key));
        cx.due = usage.forget_at;
        self.heap_bytes += A::heap_bytes(&usage.state);
        let replaced = std::mem::replace(self.keys.update(place, usage.forget_at), usage);
        self.heap_bytes -= A::heap_bytes(&replaced.state);
        cx.account.replace(before, self.footprint());
        Ok(())
    }

    fn walk(&self, below: usize, count: usize, now: Micros, show: Show) -> usize {
        let mut stored = Vec::new();
        self.keys.walk(below, count, |key, usage| {
            stored.clear();
            if usage.forget_at > now && encode(usage, &mut stored).is_some() {
                show(key, &stored);
            }
        })
    }

    fn sweep(&mut self, now: Micros, effort: &mut usize, account: &mut Account) -> Micros {
        let before = self.footprint();
        let due =
            self.keys.sweep(now, effort, |gone| self.heap_bytes -= A::heap_bytes(&gone.state));
        account.replace(before, self.footprint());
        due
    }

    fn footprint(&self) -> Footprint {
        Self::footprint_of(&self.keys, self.heap_bytes)
    }
}
