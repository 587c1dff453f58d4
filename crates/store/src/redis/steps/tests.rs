//! Holds every strategy's script equal to its Rust, on a real server.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use itertools::Itertools;
use limiter_core::pipeline::{Answers, Mode};
use limiter_core::rule::Registry;
use limiter_core::step::{IdDigest, Now, Op};
use limiter_core::strategy::{ConfigNames, FixedWindow, Lending};
use limiter_core::tier_name::TierName;
use prost::Message;
use tokio::sync::oneshot::Receiver;

use super::*;
use crate::redis::Redis;
use crate::redis::testing::{Client, Server};
use crate::remote::testing::JobMaker;
use crate::remote::{
    AssumedState, Attempt, Contents, Group, LaneId, LargeKeys, Outcome, Queue, RemoteStore,
    StoredValue, Terms, Turn, TurnResult, Write,
};

const START: Micros = Micros::from_secs(1_800_000_000);

/// How far the numbers of one run go.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Range {
    /// What people configure. A script must count all of it by itself.
    Everyday,
    /// Around and past Lua's 53 bits, with changed numbers, resets and clocks that step back. A script may
    /// give up, but must not be wrong.
    Extreme,
}

struct Run {
    random: Rng,
    range: Range,
    rules: Vec<Rule>,
    now: Micros,
    /// The number in the names of its keys.
    seed: u64,
    /// The ids that it has asked to acquire under, each with its key.
    leases: Vec<(usize, LeaseId)>,
    maker: JobMaker,
}

impl Run {
    fn new(strategy: &str, names: ConfigNames, range: Range, seed: u64) -> Self {
        let (mut random, parameters) = (Rng::with_seed(seed), names.required);
        let is_window = parameters[0] == "limit";
        let (sizes, times): (&[f64], &[f64]) = match (range, is_window) {
            (Range::Everyday, true) => {
                (&[1., 7., 300., 1e6], &[0.003, 1., 60., 86_400., 2_592_000.])
            }
            (Range::Everyday, false) => (&[1., 7.5, 300., 1e4], &[1. / 3600., 0.1, 5. / 3., 1e4]),
            (Range::Extreme, true) => (&[0., 5., 1e9, 1e15], &[1e-6, 1., 315_360_000.]),
            (Range::Extreme, false) => (&[0., 5., 9e9, 1e15], &[0.333333333, 30., 3e7, 1e12]),
        };
        let (mut time, period) =
            (*random.choice(times).unwrap(), random.choice(["day", "month"]).unwrap());
        let rules = std::iter::repeat_with(|| {
            if range == Range::Extreme && !is_window {
                time = *random.choice(times).unwrap();
            }
            let [size, block, most] = [sizes, times, times].map(|it| *random.choice(it).unwrap());
            let factor = random.choice([1., 2., 1000.]).unwrap();
            let second = if names.options.is_empty() { time } else { random.u8(..3).into() };
            let config = names.numbers().zip([size, second, block, factor, most]);
            let zone = random.choice(["UTC", "Asia/Tokyo", "America/New_York"]).unwrap();
            let options = names.options.iter().map(|it| it.name).zip([period, zone]);
            Registry::default().rule_with_options(strategy, config, options).ok()
        });
        let rules = rules.flatten().take(2).collect();
        Self { random, range, rules, now: START, seed, leases: Vec::new(), maker: JobMaker::new() }
    }

    /// A time of about the size of the window, or far smaller.
    fn span(&mut self) -> Micros {
        let most = [1, 200, 1_000_000, self.rules[0].window().get().min(1 << 44)];
        Micros::new(self.random.u64(..=most[self.random.clone().usize(..4)]))
    }

    fn pass_time(&mut self) {
        // Daemons' times interleave, so the next is often a little before the last.
        self.now = match self.random.u8(..20) {
            0 if self.range == Range::Extreme => self.now - Micros::from_secs(1000),
            0..8 => self.now - Micros::new(self.random.u64(..5000)),
            _ => self.now + self.span(),
        };
    }

    fn call(&mut self, key: usize) -> (String, Rule, Ask) {
        let mut rule = self.random.choice(&self.rules).unwrap().clone();
        let is_extreme = self.range == Range::Extreme;
        let takes_refunds = !rule.paces() && (is_extreme || !rule.name().ends_with("log"));
        let charged_at = self.random.bool().then(|| self.now - self.span());
        let action = match self.random.u8(..20) {
            0 if is_extreme => Action::Reset,
            1..4 if rule.leases() => Action::Renew,
            4..8 if rule.leases() => Action::Release,
            1..4 if takes_refunds => Action::Refund { charged_at },
            4 => Action::Charge,
            7 if is_extreme && rule.periods_kept().is_some() => {
                Action::Credit { amount: self.random.i64(-9..30) }
            }
            5 | 6 => Action::Hit,
            _ => Action::Allow,
        };
        if let Some(Lending::BeforeRefill { rule: for_loans, .. }) = rule.lending(self.span())
            && action == Action::Allow
            && self.random.u8(..4) == 0
        {
            rule = for_loans;
        }
        let cost = match self.random.u8(..10) {
            0 => 0,
            1 if is_extreme => self.random.u64(..) >> self.random.u8(..30),
            1..5 => self.random.u64(..=rule.limit() / 2 + 2),
            _ => 1,
        };
        // Only the daemon decides a key whose calls go by both its clock and their own time.
        let has_own_time = if is_extreme { self.random.u8(..8) == 0 } else { key == 2 };
        let caller_time = has_own_time.then(|| {
            let lead =
                Micros::new(self.random.u64(..if is_extreme { 1 << 50 } else { 50_000_000 }));
            self.now + lead - if is_extreme { self.span() } else { Micros::from_secs(25) }
        });
        let roles = [BatchRole::Required, BatchRole::Alternative, BatchRole::Ignored];
        let (role, dry_run) = (self.random.choice(roles).unwrap(), self.random.u8(..10) == 0);
        let tier = TierName::new(self.random.choice(["", "pro"]).unwrap());
        let mut op = Op { action, cost, caller_time, lease: None, tier };
        if rule.leases() {
            let recent = self.leases.iter().rev().filter(|it| it.0 == key).take(4).collect_vec();
            let is_new = action == Action::Allow;
            op.lease = if is_new { None } else { self.random.choice(recent).map(|it| it.1) };
        }
        let ask = Ask { op, dry_run, role, key_number: key as u16, ..Ask::allow(0) };
        (format!("{}:{:?}:{}:{key}", rule.name(), self.range, self.seed), rule, ask)
    }

    /// The same call as it is, or with some ids. A job has each id once, and one call at most that has none.
    fn with_ids(
        &mut self,
        (key, rule, ask): (String, Rule, Ask),
        most: usize,
    ) -> Vec<(String, Rule, Ask)> {
        if matches!(ask.op.action, Action::Hit | Action::Reset | Action::Renew | Action::Release)
            || self.random.bool()
        {
            return vec![(key, rule, ask)];
        }
        let count = self.random.usize(1..=most);
        let with_id = |id: u64| {
            // Mostly the cost that this id had before.
            let cost = if self.random.u8(..6) == 0 { ask.op.cost } else { id % 3 };
            let id = match id {
                0 => IdUse::None,
                _ => IdUse::Once(IdDigest(u128::from(id).to_le_bytes())),
            };
            (key.clone(), rule.clone(), Ask { op: Op { cost, ..ask.op }, id, ..ask })
        };
        Rng::with_seed(self.seed + self.now.get())
            .choose_multiple(0..9, count)
            .into_iter()
            .map(with_id)
            .collect()
    }

    /// Gives each call that may acquire a lease an id of its own, as a daemon does.
    fn job(&mut self, mut calls: Vec<(String, Rule, Ask)>, mode: Mode) -> (Job, Receiver<Answers>) {
        for (_, _, ask) in calls
            .iter_mut()
            .filter(|(_, rule, ask)| rule.leases() && ask.op.action == Action::Allow)
        {
            ask.op.lease = LeaseId::from_bits(self.random.u64(1 << 63..)).filter(|_| !ask.dry_run);
            self.leases.extend(ask.op.lease.map(|id| (ask.key_number.into(), id)));
        }
        self.maker.job(calls, mode)
    }

    /// Refunds and then charges, each of them on one of two keys.
    fn settlement(&mut self) -> (Job, Receiver<Answers>) {
        let mut items = Vec::new();
        for (key_number, key) in (0..).zip([0, 0, 1, 0, 1]) {
            let (name, rule, ask) = self.call(key);
            if ask.op.action.is_refund() == (key_number < 3)
                && !matches!(ask.op.action, Action::Reset | Action::Credit { .. })
            {
                let action = if key_number < 3 { ask.op.action } else { Action::Charge };
                let id = if self.random.bool() {
                    IdUse::None
                } else {
                    IdUse::Once(IdDigest((20 + 10 * u128::from(key_number)).to_le_bytes()))
                };
                let ask = Ask {
                    op: Op { action, ..ask.op },
                    dry_run: false,
                    role: BatchRole::Ignored,
                    id,
                    key_number,
                };
                items.push((name, rule, ask));
            }
        }
        if items.is_empty() { self.settlement() } else { self.job(items, Mode::AllOrNothing) }
    }

    /// Some calls, runs of equal calls and batches, each assumed to meet a value that is not there.
    fn groups(&mut self) -> Vec<AssumedState> {
        let mut jobs = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            let size = self.random.usize(1..=3);
            let keys = self.random.choose_multiple(0..3, size);
            let calls: Vec<_> = keys.into_iter().map(|key| self.call(key)).collect();
            if self.random.u8(..8) == 0 && !self.rules[0].leases() {
                jobs.push(self.settlement());
            } else if self.random.u8(..3) == 0
                && calls.iter().all(|it| it.2.op.action.has_verdict())
            {
                let mode =
                    if self.random.u8(..10) == 0 { Mode::Vetoed } else { Mode::AllOrNothing };
                let items = calls.into_iter().flat_map(|call| match call.2.op.action {
                    Action::Allow => self.with_ids(call, 3),
                    _ => vec![call],
                });
                let items = items.collect();
                jobs.push(self.job(items, mode));
            } else {
                let repeats = self.random.choice([1, 1, 2, 11]).unwrap();
                let call = self.with_ids(calls[0].clone(), 1);
                jobs.extend((0..repeats).map(|_| self.job(call.clone(), Mode::Each)));
            }
        }
        let (mut queue, (jobs, _callers)) =
            (Queue::default(), jobs.into_iter().unzip::<_, _, _, Vec<_>>());
        queue.add(jobs);
        let stale = Some(self.stale_value());
        let groups = queue.take(usize::MAX).into_iter();
        let assume = |group: Group| {
            let values = group
                .keys
                .iter()
                .map(|key| stale.clone().filter(|_| !key.contains(['@', '%'])))
                .collect();
            AssumedState { group, values, ticket: START, is_retry: false }
        };
        groups.map(assume).collect()
    }

    fn stale_value(&self) -> StoredValue {
        let rule = &self.rules[0];
        let (mut value, forget_at) =
            (rule.decode_usage(None).unwrap(), self.now + Micros::from_secs(1));
        let charge = Op { action: Action::Charge, ..Ask::allow(1).op };
        let (_, effect) = value.step(rule, charge, true, self.terms().now);
        value.apply(rule, effect);
        let record = value.to_stored().unwrap().encode_to_vec();
        StoredValue::new(Contents { token: *b"not held", forget_at, record: &record })
    }

    fn terms(&self) -> Terms {
        let replay_grace = Micros::from_secs(self.seed % 2 * 3600);
        Terms {
            now: Now { time: self.now, replay_grace, ..Now::default() },
            decided: Instant::now(),
            slack: Duration::from_secs(3600),
            token: self.random.clone().u64(..).to_le_bytes(),
        }
    }
}

/// Sends one attempt, as the first in a lane of its own.
async fn exchange(redis: &Redis, attempt: &Attempt, terms: &Terms) -> Outcome {
    static LANES: AtomicU32 = AtomicU32::new(0);
    let lane = LaneId { partition: 0, index: LANES.fetch_add(1, Relaxed) };
    let turn = Turn { lane, last: 0, number: 1, epoch: None, is_fence: false };
    match redis.exchange(&turn, std::slice::from_ref(attempt), terms, 1).await.unwrap().result {
        TurnResult::Ran(mut report) => report.outcomes.remove(0),
        TurnResult::OutOfTurn(_) => panic!("nothing else uses the lane"),
    }
}

/// Sends `assumed` until it is settled. Returns what must now be stored, and how many trips that took.
async fn settle(redis: &Redis, terms: &Terms, mut assumed: AssumedState) -> (Attempt, usize) {
    let decide = |assumed: AssumedState| {
        assumed.decide(terms, &mut LargeKeys::default(), |_| panic!("a script wrote a bad value"))
    };
    for trips in 1..=2 {
        let attempt = decide(assumed);
        assumed = match exchange(redis, &attempt, terms).await {
            Outcome::Refused { .. } => panic!("the store is not full"),
            Outcome::Confirmed => return (attempt, trips),
            Outcome::Lost { found } => attempt.assumed.corrected(found),
            Outcome::Stepped { found, wrote } => match decide(attempt.assumed.corrected(found)) {
                replay if replay.changes_anything() && !wrote => replay.assumed,
                replay => return (replay, trips),
            },
        };
    }
    panic!("nobody else writes, so the second trip must win");
}

fn assert_is_stored(
    client: &mut Client,
    attempt: &Attempt,
    before: &[Option<Vec<u8>>],
    case: &str,
) {
    for ((key, cas), before) in attempt.assumed.group.keys.iter().zip(&attempt.writes).zip(before) {
        let held: Option<Vec<u8>> = client.ask("GET", key);
        match &cas.write {
            Write::Nothing => assert_eq!(&held, before, "{case}"),
            Write::Delete => assert_eq!(held, None, "{case}"),
            Write::Append { value } => assert_eq!(held.as_deref(), Some(&*value.0), "{case}"),
            Write::Put { value, lifetime } => {
                assert_eq!(held.as_deref(), Some(&*value.0), "{case}");
                let left =
                    u64::try_from(client.ask::<i64>("PTTL", key)).ok().map(Duration::from_millis);
                let is_near =
                    |(left, lifetime)| left <= lifetime && lifetime - left < Duration::from_secs(5);
                assert!(left.zip(*lifetime).map_or(left == *lifetime, is_near), "{case}");
            }
        }
    }
}

/// Whether it has what a script leaves to the daemon: a request id that was in the store `before` or is in two of its
/// jobs, one whose call may cross a threshold, or the start of a key's next period.
fn has_rare_case(attempt: &Attempt, before: &[Option<Vec<u8>>], now: Micros) -> bool {
    let jobs = &attempt.assumed.group.jobs;
    let items = jobs.iter().flat_map(|job| job.items.iter().zip(job.calls()));
    let own_ids = items.clone().filter_map(|(item, _)| Some(item.beside.as_ref()?.number));
    let refunded = items.clone().flat_map(|(item, _)| item.refunded.iter().flat_map(|it| &**it));
    let has_repeat = !own_ids.clone().chain(refunded.map(|it| it.number)).all_unique()
        || own_ids.clone().any(|number| before[number].is_some());
    let crosses = attempt.answers.iter().flatten().any(|it| !it.crossed.is_empty())
        || jobs.iter().any(|job| job.calls().len() > 1 && job.calls()[0].ask.op.action.is_refund());
    let is_uncounted = |rule: &Rule| rule.blocks() || rule.leases();
    let begins_period = |(item, call): (&Item, &Prepared)| {
        let value = before[item.usage.number].as_deref().map(|it| StoredValue(it.into()));
        let usage =
            call.rule.decode_usage(value.and_then(|it| it.usage(&call.rule)).as_ref()).unwrap();
        let time = call.ask.op.caller_time.unwrap_or(now).max(usage.last());
        usage.books(&call.rule).is_some_and(|it| it.totals.last().is_some_and(|it| it.end <= time))
    };
    has_repeat
        || own_ids.count() > 0
            && (crosses || items.clone().any(|(_, call)| is_uncounted(&call.rule)))
        || items.clone().any(begins_period)
}

async fn scripts_write_what_rust_would(program: &str) {
    let server = Server::start(program).await;
    let (redis, mut client) = (server.connect().await, server.client());
    for strategy in Registry::default().list() {
        for range in [Range::Everyday, Range::Extreme] {
            let (mut counted_by_script, mut given_up) = (0, 0);
            for seed in 0..30 {
                let mut run = Run::new(strategy.name, strategy.names, range, seed);
                for round in 0..25 {
                    run.pass_time();
                    for assumed in run.groups() {
                        let keys = assumed.group.keys.iter();
                        let before: Vec<_> = keys.map(|key| client.ask("GET", key)).collect();
                        let (attempt, trips) = settle(&redis, &run.terms(), assumed).await;
                        let case =
                            format!("{:?}, {range:?}, seed {seed}, round {round}", run.rules);
                        assert_is_stored(&mut client, &attempt, &before, &case);
                        let may_give_up =
                            range == Range::Extreme || has_rare_case(&attempt, &before, run.now);
                        assert!(trips == 1 || may_give_up, "it gave up on {case}");
                        counted_by_script += usize::from(trips == 1 && attempt.changes_anything());
                        given_up += trips - 1;
                    }
                }
            }
            assert!(counted_by_script > 100, "{}: {counted_by_script}", strategy.name);
            assert!(given_up > 10 || range == Range::Everyday, "{}: {given_up}", strategy.name);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn on_redis_scripts_write_what_rust_would() {
    scripts_write_what_rust_would("redis-server").await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn on_valkey_scripts_write_what_rust_would() {
    scripts_write_what_rust_would("valkey-server").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_exchange_that_comes_too_late_writes_nothing() {
    let server = Server::start("redis-server").await;
    let mut run = Run::new("fixed-window", ConfigNames::of::<FixedWindow>(), Range::Everyday, 0);
    let decided = Instant::now() - Duration::from_secs(2);
    let terms = Terms { slack: Duration::from_secs(1), decided, ..run.terms() };
    let groups = std::iter::repeat_with(|| run.groups()).flatten();
    let mut attempts = groups.map(|it| it.decide(&terms, &mut LargeKeys::default(), drop));
    let writing = attempts.find(Attempt::changes_anything).unwrap();
    let outcome = exchange(&server.connect().await, &writing, &terms).await;
    assert!(matches!(outcome, Outcome::Lost { .. }));
    assert_eq!(server.client().ask::<Vec<String>>("KEYS", "*"), ["test:{%policies}:%epoch"]);
}
