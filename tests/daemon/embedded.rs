//! The library, with a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use limiterd::strategy::{Algorithm, FixedWindow, SlidingWindowLog, TokenBucket};
use limiterd::{Clock, Limiter, Micros, Options, Reason, Registry};

use crate::own_strategy::Rested;
use crate::support::{HUNDREDS, Rpc, ask, eventually, rule};

#[derive(Default)]
pub(crate) struct HandClock(AtomicU64);

impl Clock for HandClock {
    fn now(&self) -> Micros {
        Micros::new(self.0.load(SeqCst))
    }
}

impl HandClock {
    pub(crate) fn set(&self, secs: f64) {
        self.0.store(Micros::try_from_secs(secs).unwrap().get(), SeqCst);
    }
}

pub(crate) fn limiter(
    strategy: impl Algorithm,
    adjust: impl FnOnce(&mut Options),
) -> (Arc<Limiter>, Arc<HandClock>) {
    let (clock, mut options) = (Arc::new(HandClock::default()), Options::default());
    options.clock = Some(clock.clone());
    adjust(&mut options);
    (Arc::new(Limiter::with_strategy(strategy, options)), clock)
}

fn one_in_ten_seconds() -> TokenBucket {
    TokenBucket::new(1.0, 0.1).unwrap()
}

pub(crate) fn switch(limiter: &Limiter, text: &str) {
    let (name, config) = rule(text);
    limiter.use_strategy(&name, config.iter().map(|(name, value)| (&**name, *value))).unwrap();
}

pub(crate) fn serve(limiter: &Arc<Limiter>) -> Rpc {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let rpc = Rpc::to(&listener.local_addr().unwrap().to_string());
    tokio::spawn(limiterd::serve(limiter.clone(), listener, std::future::pending()));
    rpc
}

#[tokio::test]
async fn a_strategy_from_outside_is_served() {
    let registry = Registry::default().with::<Rested>();
    let (limiter, clock) = limiter(one_in_ten_seconds(), |options| options.registry = registry);
    let rpc = serve(&limiter);
    let listed =
        rpc.stub().list_strategies(crate::support::pb::ListStrategiesRequest {}).await.unwrap();
    let own = listed.get_ref().strategies.iter().find(|it| it.name == "rested");
    assert_eq!(own.unwrap().parameters, ["limit"]);

    rpc.switch("", "rested limit=1 rest_sec=30").await;
    assert!(rpc.allow(ask("", "key")).await.allowed());
    clock.set(12.0);
    assert_eq!(rpc.allow(ask("", "key")).await.retry_after_sec, Some(18.0));
    assert!(!rpc.batch(&[ask("", "other"), ask("", "key")], true).await.allowed());
    assert!(rpc.allow(ask("", "other")).await.allowed());
}

#[tokio::test]
async fn a_served_limiter_sweeps_by_itself_overrides_too() {
    let (limiter, clock) = limiter(one_in_ten_seconds(), |_| {});
    let rpc = serve(&limiter);
    rpc.set_override("", "vip", "sliding-window-log limit=5 windowSec=20").await.unwrap();
    rpc.batch(&[ask("", "key"), ask("", "vip")], false).await;
    clock.set(10.0);
    eventually("one key was swept", async || limiter.key_count() == 1).await;
    clock.set(20.0);
    eventually("all was swept", async || limiter.key_count() + limiter.memory_used() == 0).await;
    assert_eq!(rpc.limit("", "vip").await, Some(5));
}

#[test]
fn many_threads_on_one_key_get_exactly_the_limit() {
    let (limiter, _) = limiter(one_in_ten_seconds(), |_| {});
    for text in HUNDREDS {
        switch(&limiter, &text.replace("=100 ", "=30000 ").replace("0.000001", "1"));
        let admitted = AtomicU64::new(0);
        let caller = || {
            (0..5000).for_each(|_| {
                _ = admitted.fetch_add(limiter.allow("key", None).unwrap().allowed.into(), SeqCst)
            })
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(caller)));
        assert_eq!(admitted.into_inner(), 30_000, "{text}");
    }
}

#[test]
fn sweeping_changes_no_verdict() {
    let [(swept, clock), (unswept, other_clock)] =
        [(); 2].map(|()| limiter(one_in_ten_seconds(), |_| {}));
    let (mut random, mut now) = (fastrand::Rng::with_seed(4), 0.0);
    for text in HUNDREDS {
        let text =
            text.replace("=100 ", "=3 ").replace("315360000", "0.5").replace("0.000001", "7");
        [&swept, &unswept].into_iter().for_each(|limiter| switch(limiter, &text));
        for _ in 0..5000 {
            now += random.f64() / 500.0;
            [&clock, &other_clock].into_iter().for_each(|clock| clock.set(now));
            swept.sweep();
            let key = (random.f64().powi(4) * 3000.0).floor().to_string();
            assert_eq!(swept.allow(&key, None), unswept.allow(&key, None), "{text}");
        }
        assert!(swept.key_count() < unswept.key_count() / 2, "{text}");
    }
}

#[test]
fn a_clock_that_steps_back_brings_no_window_back() {
    let (limiter, clock) =
        limiter(FixedWindow::new(1, Micros::from_secs(10).into()).unwrap(), |_| {});
    clock.set(9.0);
    limiter.allow("key", None).unwrap();
    clock.set(10.0);
    limiter.sweep();
    clock.set(9.5);
    assert_eq!(limiter.allow("key", None).unwrap().decided_at, Micros::from_secs(10));
}

#[test]
fn a_replayed_key_is_kept_for_its_reset_and_the_grace() {
    let (limiter, clock) =
        limiter(one_in_ten_seconds(), |options| options.replay_grace = Micros::from_secs(5));
    clock.set(1000.0);
    limiter.allow("key", Micros::ZERO).unwrap();
    for (now, kept) in [(1014.999999, 1), (1015.0, 0)] {
        clock.set(now);
        limiter.sweep();
        assert_eq!(limiter.key_count(), kept);
    }
}

#[test]
fn a_logs_memory_follows_its_requests_not_their_cost_or_the_limit() {
    let log = SlidingWindowLog::new(1_000_000_000_000_000, Micros::from_secs(10).into()).unwrap();
    let (limiter, clock) = limiter(log, |_| {});
    (0..1000).for_each(|_| _ = limiter.allow("key", None));
    let at_one_instant = limiter.memory_used();
    assert!(at_one_instant < 300, "{at_one_instant}");
    for step in 1..=1000 {
        clock.set(f64::from(step) / 1000.0);
        limiter.allow("key", None).unwrap();
    }
    assert!((24_000..37_000).contains(&limiter.memory_used()), "{}", limiter.memory_used());
    clock.set(10.9995);
    limiter.allow("key", None).unwrap();
    assert!(limiter.memory_used() < 400, "{}", limiter.memory_used());
}

#[test]
fn when_full_expired_keys_make_room_and_live_ones_stay() {
    const CAP: usize = 200_000;
    let (limiter, clock) = limiter(one_in_ten_seconds(), |options| options.max_memory = CAP);
    let flood = |name: &str| {
        (0..10_000)
            .filter(|it| limiter.allow(&format!("{name}{it}"), None).unwrap().allowed)
            .count()
    };
    limiter.allow("abuser", Micros::from_secs(1)).unwrap();
    let short = flood("a");
    assert!((CAP / 150..CAP / 64).contains(&short), "{short}");
    let long_name = "b".repeat(1000);
    assert_eq!(limiter.allow(&long_name, None).unwrap().reason, Some(Reason::MemoryFull));
    clock.set(10.0);
    let long = flood(&long_name);
    assert!((130..CAP / 1000).contains(&long), "{long}");
    assert!(limiter.memory_used() <= CAP);
    assert_eq!(
        limiter.allow("abuser", Micros::from_secs(2)).unwrap().reason,
        Some(Reason::OverLimit)
    );
    clock.set(5000.0);
    limiter.sweep();
    assert_eq!(limiter.memory_used(), 0);
}

#[test]
fn a_log_cannot_grow_past_the_cap() {
    let log = SlidingWindowLog::new(1_000_000, Micros::from_secs(10).into()).unwrap();
    let (limiter, _) = limiter(log, |options| options.max_memory = 10_000);
    let answers: Vec<_> =
        (0..1000).map(|at| limiter.allow("key", Micros::new(at)).unwrap()).collect();
    assert!(answers[200].allowed && limiter.memory_used() <= 10_000);
    assert_eq!(answers[999].reason, Some(Reason::MemoryFull));
    assert!(limiter.allow("key", Micros::from_secs(11)).unwrap().allowed);
}
