//! Runs under a policy with credits and thresholds, in which a period ends. The books must add up afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use limiter_core::pipeline::{Answers, InFlight};
use limiter_core::policy::Policy;
use limiter_core::step::Action;
use limiter_core::{Answer, KeyView, Limiter, Micros, Options, Request, Thresholds};
use tokio::sync::oneshot::Receiver;

use super::network::{Network, START};
use super::{Workload, answer_of};
use crate::remote::testing::rule;

const KEYS: [&str; 2] = ["ann", "bo"];

pub(super) struct Customers {
    limiter: Limiter,
    /// When the first period ends.
    rollover: Micros,
    accounts: [Account; KEYS.len()],
    waiting: Vec<(usize, Call, InFlight, Receiver<Answers>)>,
    random: Rng,
}

#[derive(Default)]
struct Account {
    /// Before the rollover, and after it.
    used: [u64; 2],
    granted: u64,
    counted_ids: BTreeSet<String>,
    to_retry: Vec<Call>,
    /// Each with the daemon that counted it.
    to_refund: Vec<(usize, Call)>,
    /// The credits that have failed, by id.
    to_resend: BTreeMap<String, Call>,
    /// The cost of the calls that were made again. Two daemons may have counted one on either side of the rollover.
    retried: u64,
    /// How far the books may be out, for calls whose ids the store has lost.
    in_doubt: u64,
}

#[derive(Clone, Debug)]
struct Call {
    key: usize,
    action: Action,
    cost: u64,
    id: String,
}

impl Call {
    fn request(&self) -> Request<'_> {
        Request::new(KEYS[self.key]).action(self.action).cost(self.cost).request_id(&self.id)
    }
}

impl Customers {
    pub(super) fn new(network: &Network, mut random: Rng) -> Self {
        let (limit, second) = (random.choice([0, 10, 60]).unwrap(), random.u64(1..8));
        // The simulation starts at 08:00.
        let text =
            format!("calendar-window limit={limit} period=day anchor=2026-01-01T08:00:0{second}");
        network.trace(|| format!("{} daemons, {text}", network.daemons.len()));
        let (limiter, mut policy) =
            (Limiter::with_options(Options::default()), Policy::new(rule(&text)));
        (policy.credits, policy.thresholds) = (true, Thresholds::new([50]).unwrap());
        limiter.set_policy("default", policy).unwrap();
        let rollover = START + Micros::from_secs(second);
        Self { limiter, rollover, accounts: Default::default(), waiting: Vec::new(), random }
    }

    fn note(&mut self, daemon: usize, call: Call, answer: &Answer) {
        let account = &mut self.accounts[call.key];
        let period = |time| usize::from(time >= self.rollover);
        account.to_resend.remove(&call.id);
        match call.action {
            _ if !answer.allowed => {}
            _ if !call.id.is_empty() && !account.counted_ids.insert(call.id.clone()) => {}
            Action::Credit { .. } => account.granted += call.cost,
            Action::Refund { charged_at } => account.used[period(charged_at.unwrap())] -= call.cost,
            _ => {
                account.used[period(answer.decided_at)] += call.cost;
                let action = Action::Refund { charged_at: Some(answer.decided_at) };
                account
                    .to_refund
                    .extend(call.id.is_empty().then_some((daemon, Call { action, ..call })));
            }
        }
    }

    fn view(&mut self, network: &mut Network, key: usize) -> KeyView {
        let (daemon, request) =
            (self.random.usize(..network.daemons.len()), Request::new(KEYS[key]).inspection());
        let (in_flight, answers) = network.ask(&self.limiter, daemon, &[request], None);
        in_flight.finish_inspection(answer_of(answers, network)).unwrap()
    }
}

impl Workload for Customers {
    fn call(&mut self, network: &mut Network) {
        let random = &mut self.random;
        let (mut daemon, key) = (random.usize(..network.daemons.len()), random.usize(..KEYS.len()));
        let (account, id) = (&mut self.accounts[key], random.u64(..).to_string());
        let allow = Call { key, action: Action::Allow, cost: random.u64(1..=3), id: String::new() };
        let call = match random.u8(..16) {
            0 => Call { action: Action::Charge, ..allow },
            1..4 if !account.to_refund.is_empty() => {
                let refund;
                (daemon, refund) =
                    account.to_refund.swap_remove(random.usize(..account.to_refund.len()));
                refund
            }
            4 | 5 => account.to_retry.push_mut(Call { id, ..allow }).clone(),
            6 | 7 => {
                let amount = random.i64(1..12);
                let credit =
                    Call { action: Action::Credit { amount }, cost: amount as u64, id, key };
                account.to_resend.insert(credit.id.clone(), credit.clone());
                account.to_retry.push_mut(credit).clone()
            }
            8 | 9 if !account.to_retry.is_empty() => {
                let retry = random.choice(account.to_retry.iter().rev().take(5)).unwrap().clone();
                account.retried += retry.cost;
                retry
            }
            _ => allow,
        };
        let patience = (random.u8(..4) == 0).then(|| Duration::from_millis(random.u64(1..300)));
        network.trace(|| format!("daemon {daemon} is asked {call:?} within {patience:?}"));
        let (in_flight, answers) = network.ask(&self.limiter, daemon, &[call.request()], patience);
        self.waiting.push((daemon, call, in_flight, answers));
    }

    fn note_answers(&mut self, network: &Network) {
        for (daemon, call, in_flight, mut answers) in std::mem::take(&mut self.waiting) {
            let Ok(decided) = answers.try_recv() else {
                self.waiting.push((daemon, call, in_flight, answers));
                continue;
            };
            let answer = in_flight.finish(decided).into_only();
            let summary = answer
                .as_ref()
                .map(|it| (it.allowed, it.degraded, it.duplicate, it.used, it.credit));
            network.trace(|| format!("daemon {daemon} answers {call:?} with {summary:?}"));
            let Ok(answer) = answer else { continue };
            assert!(
                answer.duplicate || !answer.degraded || answer.crossed.is_empty(),
                "it crossed alone"
            );
            self.note(daemon, call, &answer);
        }
    }

    fn check(&mut self, network: &mut Network) {
        assert!(self.waiting.is_empty(), "{} calls were never answered", self.waiting.len());
        for (key, name) in KEYS.into_iter().enumerate() {
            for credit in std::mem::take(&mut self.accounts[key].to_resend).into_values() {
                let (in_flight, answers) = network.ask(&self.limiter, 0, &[credit.request()], None);
                let answer = in_flight.finish(answer_of(answers, network)).into_only().unwrap();
                self.note(0, credit, &answer);
            }
            let (view, account) = (self.view(network, key), &mut self.accounts[key]);
            let lost = network.in_doubt.remove(name).unwrap_or(0);
            account.in_doubt += lost + if network.was_wiped { account.retried } else { 0 };
            account.to_retry.clear();

            let held = match view.periods.first() {
                _ if view.at < self.rollover => [view.used, 0],
                past => [past.map_or(0, |it| it.used), view.used],
            };
            let Account { used, granted, retried, in_doubt, .. } = *account;
            let is_near = |one: u64, other: u64, margin| one.abs_diff(other) <= margin;
            assert!(
                is_near(held[0] + held[1], used[0] + used[1], in_doubt)
                    && is_near(held[0], used[0], in_doubt + retried),
                "the store has {held:?} for {name}, and not {used:?}"
            );
            // Tomorrow, today's period is in the books too.
            let tomorrow = Request::new(name).at(view.at + view.reset_after).inspection();
            let (in_flight, answers) = network.ask(&self.limiter, 0, &[tomorrow], None);
            let later = in_flight.finish_inspection(answer_of(answers, network)).unwrap();
            let running = later.periods.iter().filter(|it| it.ends_at > view.at);
            let spent: u64 = view.periods.iter().chain(running).map(|it| it.credit_used).sum();
            let left = view.credit.unwrap();
            assert!(
                is_near(spent + left, granted, in_doubt),
                "{name} was granted {granted}, but has spent {spent} and has {left}"
            );
        }
    }
}
