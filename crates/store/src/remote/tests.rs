//! Fleets of real engines on a store in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use futures_util::future::join_all;
use limiter_core::pipeline::{Mode, UsageStore};
use limiter_core::policy::{OnStoreError, Policy};
use limiter_core::step::Action;
use limiter_core::{Answer, Batch, Clock, Error, Limiter, Micros, Options, Reason, Request};
use parking_lot::Mutex;

use super::task::MAX_WAITING;
use super::testing::{MapStore, SETTINGS, Server, rule};
use super::*;

const RULES: [&str; 8] = [
    "fixed-window limit=9 windowSec=10",
    "sliding-window-log limit=9 windowSec=10",
    "sliding-window-counter limit=9 windowSec=10",
    "token-bucket capacity=9 refillPerSec=0.7",
    "leaky-bucket capacity=9 leakPerSec=0.7",
    "calendar-window limit=9 period=day",
    "lockout limit=9 windowSec=10 blockSec=20",
    "concurrency limit=9 leaseSec=10",
];

#[derive(Default)]
struct HandClock(AtomicU64);

impl Clock for HandClock {
    fn now(&self) -> Micros {
        Micros::new(self.0.load(Relaxed))
    }
}

struct Daemon {
    limiter: Arc<Limiter>,
    usage: RemoteUsage,
    store: Arc<MapStore>,
}

struct Fleet {
    server: Arc<Mutex<Server>>,
    clock: Arc<HandClock>,
    daemons: [Daemon; 3],
    /// It has the same policies and clock, and keeps its usage in memory.
    alone: Limiter,
}

impl Fleet {
    fn new(is_partitioned: bool, policies: &[(&str, Policy)]) -> Self {
        let server = Arc::<Mutex<Server>>::default();
        let (clock, mut options) = (Arc::<HandClock>::default(), Options::default());
        options.clock = Some(clock.clone());
        let alone = Limiter::with_options(options.clone());
        policies.iter().for_each(|(name, it)| alone.set_policy(name, it.clone()).unwrap());
        let daemons = [0, 1, 2].map(|daemon| {
            let store = Arc::new(MapStore {
                server: server.clone(),
                daemon,
                fleet_size: 3,
                is_partitioned,
                ..MapStore::default()
            });
            let limiter = Arc::new(Limiter::with_options(options.clone()));
            limiter.install_catalog(alone.snapshot().catalog.clone());
            let (usage, task) =
                RemoteUsage::new(store.clone(), SETTINGS, Arc::default(), clock.clone());
            tokio::spawn(task);
            Daemon { limiter, usage, store }
        });
        Self { server, clock, daemons, alone }
    }

    /// The policies `local`, `allow` and `deny`, which each admit 9 and do that when the store fails.
    fn with_each_fallback() -> Self {
        let choices = [
            ("local", OnStoreError::Local),
            ("allow", OnStoreError::Allow),
            ("deny", OnStoreError::Deny),
        ];
        let policies = choices.map(|(name, choice)| {
            let mut policy = Policy::new(rule(RULES[0]));
            policy.on_store_error = choice;
            (name, policy)
        });
        Self::new(false, &policies)
    }
}

async fn run(
    limiter: &Limiter,
    usage: &dyn UsageStore,
    requests: &[Request<'_>],
    mode: Mode,
) -> Batch {
    let (in_flight, answers) =
        limiter.start(requests, mode, |calls, mode| usage.execute(calls, mode, None)).unwrap();
    in_flight.finish(answers.await)
}

impl Daemon {
    async fn run(&self, requests: &[Request<'_>], mode: Mode) -> Batch {
        run(&self.limiter, &self.usage, requests, mode).await
    }

    async fn decide(&self, request: Request<'_>) -> Result<Answer, Error> {
        self.run(&[request], Mode::Each).await.into_only()
    }
}

fn under<'a>(policy: &'a str, key: &'a str) -> Request<'a> {
    Request::new(key).policy(policy)
}

fn random_request(random: &mut Rng, mode: Mode) -> Request<'static> {
    let key = random.choice(["ann", "bo", "cy"]).unwrap();
    let request = Request::new(key)
        .cost(random.u64(..5))
        .dry_run_if(mode == Mode::Each && random.u8(..8) == 0);
    match random.u8(..12) {
        0 if mode == Mode::Each => request.action(Action::Charge),
        1 if mode == Mode::Each => request.action(Action::Refund { charged_at: None }),
        2 if mode == Mode::Each => Request::new(key).action(Action::Reset),
        3 | 4 => request.cost(2).request_id(random.choice(["one", "two", "three"]).unwrap()),
        _ => request,
    }
}

#[tokio::test]
async fn a_fleet_answers_as_one_limiter_in_memory_does() {
    // The ids of leases are random.
    let comparable = |batch: Batch| {
        let each = batch.answers.into_iter();
        Vec::from_iter(each.map(|it| it.map(|mut it| (it.lease.take().is_some(), it))))
    };
    for (text, is_partitioned) in itertools::iproduct!(RULES, [false, true]) {
        let (fleet, mut random) = (
            Fleet::new(is_partitioned, &[("default", Policy::new(rule(text)))]),
            Rng::with_seed(7),
        );
        let mut reasons = Vec::new();
        for round in 0..400 {
            fleet.clock.0.fetch_add(random.u64(..1_500_000), Relaxed);
            let mode = random.choice([Mode::Each, Mode::AllOrNothing]).unwrap();
            let requests =
                Vec::from_iter((0..random.usize(1..4)).map(|_| random_request(&mut random, mode)));
            let got = comparable(random.choice(&fleet.daemons).unwrap().run(&requests, mode).await);
            let expected =
                comparable(run(&fleet.alone, &**fleet.alone.memory(), &requests, mode).await);
            assert_eq!(
                got, expected,
                "{text}, {is_partitioned}, round {round}: {mode:?} {requests:?}"
            );
            reasons.extend(got.into_iter().flatten().map(|(_, it)| it.reason));
        }
        let expected = [None, Some(Reason::OverLimit), Some(Reason::BatchDenied)];
        assert!(expected.iter().all(|it| reasons.contains(it)), "{text} was not tried hard enough");
    }
}

#[tokio::test]
async fn daemons_that_race_for_a_key_admit_exactly_its_limit() {
    for text in RULES {
        let fleet =
            Fleet::new(false, &[("default", Policy::new(rule(&text.replacen("=9", "=100", 1))))]);
        let callers = fleet.daemons.iter().cycle().take(12).map(async |daemon| {
            let mut allowed = 0;
            for _ in 0..20 {
                allowed += u32::from(daemon.decide("key".into()).await.unwrap().allowed);
            }
            allowed
        });
        assert_eq!(join_all(callers).await.iter().sum::<u32>(), 100, "{text}");
    }
}

#[tokio::test]
async fn opposed_batches_count_all_their_items_or_none() {
    for is_partitioned in [false, true] {
        let fleet = Fleet::new(
            is_partitioned,
            &[("default", Policy::new(rule("fixed-window limit=50 windowSec=10")))],
        );
        let pairs = [["ann", "bo"], ["bo", "cy"], ["cy", "ann"], ["bo", "ann"]];
        let callers = fleet.daemons.iter().cycle().zip(pairs.iter().cycle()).take(12).map(
            async |(daemon, pair)| {
                let mut counted = Vec::new();
                for _ in 0..20 {
                    if daemon.run(&pair.map(Request::new), Mode::AllOrNothing).await.allowed() {
                        counted.extend(*pair);
                    }
                }
                counted
            },
        );
        let counted = join_all(callers).await.concat();
        assert!(counted.len() >= 100);
        for key in ["ann", "bo", "cy"] {
            let left = fleet.daemons[0].decide(Request::new(key).cost(0)).await.unwrap().remaining;
            assert_eq!(left + counted.iter().filter(|it| **it == key).count() as u64, 50, "{key}");
        }
    }
}

#[tokio::test]
async fn calls_that_wait_on_one_key_share_an_exchange() {
    let fleet = Fleet::with_each_fallback();
    let answers = join_all((0..1000).map(|_| fleet.daemons[0].decide(under("deny", "key")))).await;
    assert!(
        answers.iter().enumerate().all(|(place, it)| it.as_ref().unwrap().allowed == (place < 9))
    );
    assert_eq!(fleet.daemons[0].store.exchanges.load(Relaxed), 2, "one checks the lane");
}

#[tokio::test]
async fn in_an_outage_each_policy_does_as_it_says() {
    let fleet = Fleet::with_each_fallback();
    let [daemon, other, _] = &fleet.daemons;
    other.decide(under("local", "key").cost(4)).await.unwrap();
    daemon.decide(under("local", "key").cost(3)).await.unwrap();

    daemon.store.is_down.store(true, Relaxed);
    let requests = ["local", "local", "local", "allow", "deny"].map(|it| under(it, "key"));
    let answers = daemon.run(&requests, Mode::Each).await.answers.into_iter().map(Result::unwrap);
    let (down, over) = (Some(Reason::StoreDown), Some(Reason::OverLimit));
    assert_eq!(
        Vec::from_iter(answers.map(|it| (it.allowed, it.reason, it.degraded))),
        [
            (true, None, true),
            (false, over, true),
            (false, over, true),
            (true, down, true),
            (false, down, true)
        ],
        "a share is a third of the 2 that were left, and one request may pass it"
    );
    assert!(
        !daemon
            .run(&[under("local", "new"), under("deny", "new")], Mode::AllOrNothing)
            .await
            .allowed()
    );
    assert_eq!(daemon.decide(under("local", "new").cost(0)).await.unwrap().remaining, 3);
    let charge = daemon.decide(under("deny", "key").action(Action::Charge)).await;
    assert!(matches!(charge, Err(Error::Unavailable(_))));

    daemon.store.is_down.store(false, Relaxed);
    assert!(!daemon.decide(under("deny", "key")).await.unwrap().degraded);
}

/// The simulation's rules never refill, so this covers that.
#[tokio::test]
async fn in_a_long_outage_the_refill_is_shared_and_old_usage_is_not_charged() {
    for text in RULES.iter().filter(|it| !it.starts_with("calendar")) {
        let rule = rule(&text.replacen("=9", "=30", 1).replace("0.7", "3"));
        let fleet = Fleet::new(false, &[("default", Policy::new(rule))]);
        fleet.daemons.iter().for_each(|it| it.store.is_down.store(true, Relaxed));
        let (mut by_fleet, mut by_one) = (0, 0);
        for daemon in fleet.daemons.iter().cycle().take(6000) {
            fleet.clock.0.fetch_add(50_000, Relaxed);
            by_fleet += u32::from(daemon.decide("key".into()).await.unwrap().allowed);
            by_one += u32::from(
                run(&fleet.alone, &**fleet.alone.memory(), &["key".into()], Mode::Each)
                    .await
                    .allowed(),
            );
            assert!(daemon.usage.unsent().bytes < 8000, "{text}: the journal grows with its calls");
        }
        assert!(
            (by_one * 9 / 10..=by_one * 21 / 20).contains(&by_fleet),
            "{text}: {by_fleet} beside {by_one}"
        );

        fleet.daemons.iter().for_each(|it| it.store.is_down.store(false, Relaxed));
        for daemon in &fleet.daemons {
            assert!(!daemon.decide(Request::new("key").cost(0)).await.unwrap().degraded);
        }
        fleet.clock.0.fetch_add(25_000_000, Relaxed);
        assert_eq!(
            fleet.daemons[0].decide(Request::new("key").cost(0)).await.unwrap().remaining,
            30,
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_full_queue_or_a_damaged_value_is_never_decided_in_memory() {
    let fleet = Fleet::with_each_fallback();
    let [daemon, other, _] = &fleet.daemons;
    let verdict = async || {
        daemon.decide(under("local", "key")).await.map(|it| (it.allowed, it.reason)).unwrap()
    };
    let all_room = daemon.usage.0.room.try_acquire_many(MAX_WAITING as u32).unwrap();
    assert_eq!(verdict().await, (false, Some(Reason::Overloaded)));
    drop(all_room);

    other.decide(under("local", "key")).await.unwrap();
    fleet.server.lock().values.values_mut().for_each(|it| *it = StoredValue([9].into()));
    assert_eq!(verdict().await, (false, Some(Reason::StoreDown)));
    daemon.decide(under("local", "key").action(Action::Reset)).await.unwrap();
    assert_eq!(verdict().await, (true, None));
}
