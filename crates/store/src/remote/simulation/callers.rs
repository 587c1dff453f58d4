//! The calls of one run, an account of what their answers have promised, and the checks of that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use limiter_core::pipeline::{Answers, InFlight};
use limiter_core::policy::{OnStoreError, Policy};
use limiter_core::step::Action;
use limiter_core::{Answer, LeaseId, Limiter, Options, Request};
use tokio::sync::oneshot::Receiver;

use super::network::Network;
use super::{Workload, answer_of};
use crate::remote::testing::rule;

const KEYS: [&str; 4] = ["ann", "abe", "bo", "cy"];
const MOST_COST: u64 = 3;
/// Nothing of these refills or ends within a run, so what a key has used is the sum of what was counted.
const RULES: [&str; 6] = [
    "fixed-window limit=LIMIT windowSec=86400",
    "sliding-window-log limit=LIMIT windowSec=86400",
    "sliding-window-counter limit=LIMIT windowSec=86400",
    "calendar-window limit=LIMIT period=month",
    "token-bucket capacity=LIMIT refillPerSec=0.0001",
    "concurrency limit=LIMIT leaseSec=86400",
];

pub(super) struct Callers {
    limiter: Limiter,
    limit: u64,
    has_leases: bool,
    choice: OnStoreError,
    accounts: [Account; KEYS.len()],
    waiting: Vec<Waiting>,
    /// Those that have an id, which may be made again.
    to_retry: Vec<Call>,
    random: Rng,
    /// Whether each answer was allowed, and whether it was degraded.
    pub(super) verdicts: Vec<(bool, bool)>,
}

#[derive(Default)]
struct Account {
    /// What the store must hold in the end.
    used: u64,
    /// What has been allowed, less what was to be given back, since the store had lost data `losses` times.
    allowed: i64,
    losses: u64,
    /// The same for one daemon in one of its outages, by their numbers.
    allowed_alone: BTreeMap<(usize, u64), i64>,
    counted_ids: BTreeSet<String>,
    /// The cost of this round's retries. If the store loses all its keys, nothing says which of them its values held.
    /// If it fails over, one id may have got several leases, and it remembers only one.
    retried: u64,
    /// The leases that have been renewed or repeated in this round. If that is written back after a release, it holds again.
    renewed: Vec<LeaseId>,
    /// The daemon and the cost of each count that may be refunded.
    to_refund: Vec<(usize, u64)>,
    /// Each lease that has been handed out, with its cost.
    leases: Vec<(LeaseId, u64)>,
    released: BTreeSet<LeaseId>,
}

#[derive(Clone, Debug)]
struct Call {
    key: usize,
    action: Action,
    cost: u64,
    id: Option<String>,
    lease: Option<LeaseId>,
}

struct Waiting {
    daemon: usize,
    /// The number of the daemon's outage, if it was in one.
    outage: Option<u64>,
    calls: Vec<Call>,
    in_flight: InFlight,
    answers: Receiver<Answers>,
}

impl Call {
    fn new(key: usize, action: Action, cost: u64) -> Self {
        Self { key, action, cost, id: None, lease: None }
    }

    fn request(&self) -> Request<'_> {
        let request =
            Request::new(KEYS[self.key]).cost(self.cost).on_lease(self.action, self.lease);
        match &self.id {
            Some(id) => request.request_id(id),
            None if self.action == Action::Inspect => Request::new(KEYS[self.key]).inspection(),
            None => request,
        }
    }
}

impl Callers {
    pub(super) fn new(network: &Network, mut random: Rng) -> Self {
        let (text, limit) =
            (random.choice(RULES).unwrap(), random.choice([3, 10, 40, 100, 10_000]).unwrap());
        let mut policy = Policy::new(rule(&text.replace("LIMIT", &limit.to_string())));
        let choices =
            [OnStoreError::Local, OnStoreError::Local, OnStoreError::Allow, OnStoreError::Deny];
        policy.on_store_error = random.choice(choices).unwrap();
        let (has_leases, choice, limiter) = (
            policy.rule.leases(),
            policy.on_store_error,
            Limiter::with_options(Options::default()),
        );
        network.trace(|| {
            format!("{} daemons, {text}, a limit of {limit}, {choice:?}", network.daemons.len())
        });
        limiter.set_policy("default", policy).unwrap();
        let (accounts, waiting, to_retry, verdicts) = Default::default();
        Self { limiter, limit, has_leases, choice, accounts, waiting, to_retry, random, verdicts }
    }

    fn start(
        &self,
        network: &mut Network,
        daemon: usize,
        calls: Vec<Call>,
        patience: Option<Duration>,
    ) -> Waiting {
        network.trace(|| format!("daemon {daemon} is asked {calls:?} within {patience:?}"));
        let is_down = network.daemons[daemon].view.is_down.load(Relaxed);
        let outage = is_down.then_some(network.daemons[daemon].outages);
        let requests = Vec::from_iter(calls.iter().map(Call::request));
        let (in_flight, answers) = network.ask(&self.limiter, daemon, &requests, patience);
        Waiting { daemon, outage, calls, in_flight, answers }
    }

    fn note(
        &mut self,
        &Waiting { daemon, outage, .. }: &Waiting,
        call: &Call,
        answer: &Answer,
        network: &Network,
    ) {
        self.verdicts.push((answer.allowed, answer.degraded));
        let (account, cost) = (&mut self.accounts[call.key], call.cost as i64);
        let lease = answer.lease.map(|id| (id, account.leases.iter().position(|it| it.0 == id)));
        let change = match (call.action, lease) {
            (Action::Allow, Some((id, None))) => account.leases.push_mut((id, call.cost)).1 as i64,
            (Action::Release, Some((id, Some(place)))) if account.released.insert(id) => {
                -(account.leases[place].1 as i64)
            }
            (Action::Renew | Action::Allow, Some((id, _))) => {
                account.renewed.push(id);
                0
            }
            _ if self.has_leases => 0,
            (Action::Allow, _) if !answer.allowed => 0,
            (Action::Allow, _)
                if call.id.as_ref().is_some_and(|id| !account.counted_ids.insert(id.clone())) =>
            {
                0
            }
            (Action::Refund { .. }, _) => -cost,
            _ => {
                account.to_refund.extend(call.id.is_none().then_some((daemon, call.cost)));
                cost
            }
        };
        account.used = account.used.strict_add_signed(change);
        if call.action == Action::Charge || self.choice == OnStoreError::Allow {
            return;
        }

        let (limit, fleet_size) = (self.limit as i64, network.daemons.len() as i64);
        let outage_adds = if self.choice == OnStoreError::Local {
            limit + fleet_size * MOST_COST as i64
        } else {
            0
        };
        let bound = limit * (1 + (network.losses - account.losses) as i64) + outage_adds;
        account.allowed += change.max(0);
        assert!(
            account.allowed <= bound,
            "{} was allowed {}, past the bound of {bound}",
            KEYS[call.key],
            account.allowed
        );
        if let Some(outage) = outage {
            let alone = account.allowed_alone.entry((daemon, outage)).or_default();
            // A release frees a place here even if another daemon has had it too.
            *alone +=
                if call.action == Action::Release && lease.is_some() { -cost } else { change };
            let share = limit / fleet_size + MOST_COST as i64;
            assert!(
                *alone <= share,
                "daemon {daemon} allowed {} {alone}, past its share of {share}",
                KEYS[call.key]
            );
        }
    }

    /// The store's own answer to one call.
    fn ask(&mut self, network: &mut Network, call: Call) -> Answer {
        let (in_flight, answers) = self.wait_for(network, call);
        let answer = in_flight.finish(answers).into_only().unwrap();
        assert!(!answer.degraded, "a daemon is still degraded");
        answer
    }

    /// Makes one call, through any daemon.
    fn wait_for(&mut self, network: &mut Network, call: Call) -> (InFlight, Answers) {
        let daemon = self.random.usize(..network.daemons.len());
        let waiting = self.start(network, daemon, vec![call], None);
        (waiting.in_flight, answer_of(waiting.answers, network))
    }
}

impl Workload for Callers {
    fn call(&mut self, network: &mut Network) {
        let random = &mut self.random;
        let (mut daemon, key) = (random.usize(..network.daemons.len()), random.usize(..KEYS.len()));
        let (allow, account) =
            (Call::new(key, Action::Allow, random.u64(1..=MOST_COST)), &mut self.accounts[key]);
        let calls = match random.u8(..16) {
            0..5 if self.has_leases && !account.leases.is_empty() => {
                let action = if random.u8(..4) == 0 { Action::Renew } else { Action::Release };
                let &(id, cost) = random.choice(account.leases.iter().rev().take(6)).unwrap();
                vec![Call { lease: Some(id), ..Call::new(key, action, cost) }]
            }
            0 if !self.has_leases => vec![Call { action: Action::Charge, ..allow }],
            1 | 2 if !account.to_refund.is_empty() => {
                let cost;
                (daemon, cost) =
                    account.to_refund.swap_remove(random.usize(..account.to_refund.len()));
                vec![Call::new(key, Action::Refund { charged_at: None }, cost)]
            }
            5 | 6 => vec![
                self.to_retry
                    .push_mut(Call { id: Some(random.u64(..).to_string()), ..allow })
                    .clone(),
            ],
            7 | 8 if !self.to_retry.is_empty() => {
                let retry = random.choice(self.to_retry.iter().rev().take(5)).unwrap().clone();
                self.accounts[retry.key].retried += retry.cost;
                vec![retry]
            }
            // These two keys share a partition.
            9 => vec![Call { key: 0, ..allow.clone() }, Call { key: 1, ..allow }],
            _ => vec![allow],
        };
        // The store can act on these before they are answered, and even if they fail.
        if let [Call { action: Action::Refund { .. } | Action::Release, cost, .. }] = calls[..] {
            self.accounts[key].allowed -= cost as i64;
        }
        let patience = (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(1..300)));
        let waiting = self.start(network, daemon, calls, patience);
        self.waiting.push(waiting);
    }

    fn note_answers(&mut self, network: &Network) {
        for mut waiting in std::mem::take(&mut self.waiting) {
            let Ok(answers) = waiting.answers.try_recv() else {
                self.waiting.push(waiting);
                continue;
            };
            for (call, answer) in
                waiting.calls.iter().zip(waiting.in_flight.finish(answers).answers)
            {
                let summary = answer
                    .as_ref()
                    .map(|it| (it.allowed, it.degraded, it.duplicate, it.lease, it.remaining));
                network.trace(|| {
                    format!("daemon {} answers {call:?} with {summary:?}", waiting.daemon)
                });
                answer.into_iter().for_each(|answer| self.note(&waiting, call, &answer, network));
            }
        }
    }

    /// Verdicts must be exact again, too.
    fn check(&mut self, network: &mut Network) {
        assert!(self.waiting.is_empty(), "{} calls were never answered", self.waiting.len());
        self.to_retry.clear();
        for (key, name) in KEYS.into_iter().enumerate() {
            let (in_flight, answers) = self.wait_for(network, Call::new(key, Action::Inspect, 0));
            let held = in_flight.finish_inspection(answers).unwrap().used;
            let (account, in_doubt) =
                (&mut self.accounts[key], network.in_doubt.remove(name).unwrap_or(0));
            let (used, lingers) =
                (account.used, |id| account.released.contains(id) && account.renewed.contains(id));
            let lingering: u64 =
                account.leases.iter().filter(|(id, _)| lingers(id)).map(|(_, cost)| cost).sum();
            let in_doubt = in_doubt
                + if network.was_wiped || network.has_failed_over && self.has_leases {
                    account.retried
                } else {
                    0
                };
            let expected = used.saturating_sub(in_doubt)..=used + in_doubt + lingering;
            assert!(
                expected.contains(&held),
                "the store has {held} for {name}, and not {expected:?}"
            );
            (account.renewed, account.retried) = (Vec::new(), 0);

            let answer = self.ask(network, Call::new(key, Action::Allow, 1));
            assert_eq!(
                answer.allowed,
                held < self.limit,
                "{name} has used {held}, and its verdict is not exact"
            );
            let account = &mut self.accounts[key];
            (account.used, account.allowed) =
                (held + u64::from(answer.allowed), account.allowed + i64::from(answer.allowed));
            account.leases.extend(answer.lease.map(|id| (id, 1)));
            // A key that is reset must stay so, whatever the store loses in the next round.
            if held != used || self.random.u8(..3) == 0 {
                self.ask(network, Call::new(key, Action::Reset, 0));
                self.accounts[key] = Account { losses: network.losses, ..Account::default() };
            }
        }
        network.run_for(Duration::from_secs(1));
    }
}
