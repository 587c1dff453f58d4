//! The library doing what the daemon does: several policies, costs, batches and overrides.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use limiterd::strategy::{FixedWindow, LeakyBucket, SlidingWindowLog};
use limiterd::{Access, Clock, Error, Limiter, Micros, Options, Policy, Reason, Request};

use crate::embedded::limiter;

fn window(limit: u64, secs: u64) -> FixedWindow {
    FixedWindow::new(limit, Micros::from_secs(secs).into()).unwrap()
}

fn under<'a>(policy: &'a str, key: &'a str) -> Request<'a> {
    Request::new(key).policy(policy)
}

fn left(limiter: &Limiter, policy: &str, key: &str) -> u64 {
    limiter.decide(under(policy, key).cost(0)).unwrap().remaining
}

#[test]
fn costs_dry_runs_charges_and_refunds() {
    let (limiter, clock) = limiter(window(10, 60), |_| {});
    let key = |cost| Request::new("key").cost(cost);
    let dry = limiter.decide(key(4).dry_run()).unwrap();
    assert_eq!((dry.remaining, limiter.key_count()), (6, 0));
    assert_eq!(limiter.decide(key(4)).unwrap(), dry);
    assert_eq!(limiter.decide(key(7)).unwrap().retry_after, Some(Micros::from_secs(60)));

    let charged = limiter.charge(key(9)).unwrap();
    assert_eq!(charged.remaining, 0);
    assert_eq!(limiter.refund(key(5), charged.decided_at).unwrap().remaining, 2);
    clock.set(60.0);
    limiter.decide(key(3)).unwrap();
    assert_eq!(limiter.refund(key(3), charged.decided_at).unwrap().remaining, 7);
    limiter.reset_key("", "key").unwrap();
    assert_eq!((left(&limiter, "", "key"), limiter.key_count()), (10, 0));
}

#[test]
fn batches_span_policies_and_shadow_never_denies() {
    let (limiter, _) = limiter(window(3, 30), |_| {});
    let mut trial = Policy::new(window(1, 60));
    trial.shadow = true;
    limiter.set_policy("trial", trial).unwrap();
    limiter.set_policy("group", Policy::new(window(10, 60))).unwrap();
    let all =
        [under("group", "acme").cost(2), under("", "ann").cost(2), under("trial", "ann").cost(2)];

    let passed = limiter.decide_all_or_nothing(&all).unwrap();
    let shadowed = passed.answers[2].as_ref().unwrap();
    assert!(
        passed.allowed() && shadowed.shadow && shadowed.reason == Some(Reason::CostExceedsLimit)
    );
    let denied = limiter.decide_all_or_nothing(&all).unwrap();
    assert_eq!((denied.allowed(), denied.retry_after()), (false, Some(Micros::from_secs(30))));
    assert_eq!(denied.answers[0].as_ref().unwrap().reason, Some(Reason::BatchDenied));
    assert_eq!(left(&limiter, "group", "acme"), 8);

    let each = limiter.decide_each(&[under("nope", "a"), all[0].clone(), all[1].clone()]).unwrap();
    assert_eq!(each.answers[0], Err(Error::UnknownPolicy("nope".into())));
    assert_eq!((each.retry_after(), left(&limiter, "group", "acme")), (None, 6));
}

#[test]
fn bad_calls_are_refused_by_name() {
    let mut options = Options::default();
    options.caller_time = false;
    let limiter = Limiter::with_options(options);
    limiter.switch_policy("paced", LeakyBucket::new(1.0, 1.0).unwrap()).unwrap();
    let key = || under("paced", "key");
    for (error, message) in [
        (limiter.decide("key").map(drop), "unknown policy \"default\""),
        (limiter.decide(under("a@b", "key")).map(drop), "policy must be"),
        (limiter.decide(key().at(Micros::ZERO)).map(drop), "must be left out"),
        (limiter.refund(key(), None).map(drop), "paces"),
        (limiter.refund(key().dry_run(), None).map(drop), "dry_run cannot"),
        (limiter.decide_each(&vec![key(); 1001]).map(drop), "at most 1000"),
        (limiter.decide_all_or_nothing(&[key(), key().dry_run()]).map(drop), "dry_run must"),
        (limiter.set_override("nope", "key", window(1, 1)), "unknown policy"),
        (limiter.set_override("paced", "", window(1, 1)), "key must be"),
        (limiter.delete_override("paced", "key"), "no override"),
    ] {
        crate::support::assert_has(&error.unwrap_err().to_string(), message);
    }
}

#[test]
fn policies_and_overrides_come_and_go() {
    let (limiter, _) = limiter(window(1, 1), |_| {});
    let by_name = limiter.registry().rule("fixed-window", [("limit", 10.0), ("windowSec", 60.0)]);
    limiter.switch_policy("api", by_name.unwrap()).unwrap();
    ["vip", "ann"].iter().for_each(|key| _ = limiter.decide(under("api", key).cost(4)).unwrap());
    limiter.set_override("api", "vip", window(100, 60)).unwrap();
    let both = || ["vip", "ann"].map(|key| left(&limiter, "api", key));
    limiter.set_policy("api", Policy::new(window(20, 60))).unwrap();
    assert_eq!(both(), [96, 16]);
    limiter.set_policy("api", Policy::new(window(20, 30))).unwrap();
    assert_eq!((both(), limiter.key_count()), ([96, 20], 1));

    let names: Vec<_> = limiter.policies().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["api", "default"]);
    let (key, rule) = &limiter.overrides("api").unwrap()[0];
    assert_eq!(format!("{key}: {rule}"), "vip: fixed-window limit=100 windowSec=60");

    limiter.delete_override("api", "vip").unwrap();
    limiter.decide(under("api", "ann")).unwrap();
    assert_eq!(both(), [20, 19]);
    limiter.delete_policy("api").unwrap();
    assert_eq!(limiter.key_count(), 0);
    limiter.undo("api").unwrap();
    limiter.set_policy("api", Policy::new(window(20, 60))).unwrap();
    limiter.set_override_with("api", "vip", [("limit", 50.0)], Micros::from_secs(9), "").unwrap();
    assert_eq!(both(), [46, 16]);
    limiter.delete_timed_override("api", "vip").unwrap();
    assert_eq!(both(), [16, 16]);
    limiter.erase_policy("api").unwrap();
    assert_eq!((limiter.undo("api").is_err(), limiter.memory_used()), (true, 0));
}

/// Each change of window starts the policy's keys fresh, and moves the overridden ones along.
#[test]
fn overridden_keys_lose_no_count_while_their_policy_keeps_changing() {
    let (limiter, _) = limiter(window(1, 1), |_| {});
    let keys: Vec<_> = (0..200).map(|key| key.to_string()).collect();
    keys.iter().for_each(|key| limiter.set_override("", key, window(1_000_000, 60)).unwrap());
    let (requests, done): (Vec<_>, _) =
        (keys.iter().map(Request::from).collect(), AtomicBool::new(false));
    let rounds = std::thread::scope(|scope| {
        let caller = |decide: fn(&Limiter, &[Request]) -> Result<limiterd::Batch, Error>| {
            let (limiter, requests, done) = (&limiter, &requests, &done);
            let round =
                move |_: &u64| decide(limiter, requests).unwrap().allowed() && !done.load(SeqCst);
            scope.spawn(move || (0..).take_while(round).count() as u64 + 1)
        };
        let callers = [caller(Limiter::decide_each), caller(Limiter::decide_all_or_nothing)];
        (2..100).for_each(|secs| limiter.set_policy("", Policy::new(window(1, secs))).unwrap());
        done.store(true, SeqCst);
        callers.map(|it| it.join().unwrap()).iter().sum::<u64>()
    });
    assert!(keys.iter().all(|key| left(&limiter, "", key) == 1_000_000 - rounds));
    assert_eq!(limiter.key_count(), 200);
}

#[test]
fn a_policy_at_max_keys_sweeps_its_own_keys_and_nobody_elses() {
    let (limiter, clock) = limiter(window(1, 10), |_| {});
    let mut capped = Policy::new(window(1, 20));
    capped.max_keys = Some(2);
    limiter.set_policy("capped", capped).unwrap();
    (0..50_000).for_each(|key| _ = limiter.decide(&key.to_string()).unwrap());
    let reason = |key| limiter.decide(under("capped", key)).unwrap().reason;
    assert_eq!(["a", "b"].map(reason), [None; 2]);
    clock.set(10.0);
    assert_eq!((reason("c"), limiter.key_count()), (Some(Reason::MemoryFull), 50_002));
    clock.set(20.0);
    assert!(
        limiter
            .decide_all_or_nothing(&[under("capped", "c"), under("capped", "d")])
            .unwrap()
            .allowed()
    );
    assert_eq!((reason("e"), limiter.key_count()), (Some(Reason::MemoryFull), 50_002));
}

#[test]
fn a_call_that_needs_room_leaves_the_backlog_to_the_sweep() {
    let (limiter, clock) = limiter(window(1, 10), |options| options.max_memory = 4 << 20);
    let held = (0..).take_while(|key| limiter.decide(&key.to_string()).unwrap().allowed).count();
    clock.set(10.0);
    assert!(limiter.decide(&"long".repeat(250)).unwrap().allowed);
    assert!(held > 50_000 && limiter.key_count() > held - 1000, "{held}");
}

#[test]
fn a_denied_batch_and_a_dry_run_leave_nothing_behind() {
    let (limiter, _) =
        limiter(SlidingWindowLog::new(5, Micros::from_secs(1).into()).unwrap(), |_| {});
    let keys: Vec<_> = (0..500).map(|key| key.to_string()).collect();
    let mut requests: Vec<_> = keys.iter().map(Request::from).collect();
    let dry: Vec<_> = requests.iter().cloned().map(Request::dry_run).collect();
    requests.push(Request::new("greedy").cost(6));
    assert!(limiter.decide_all_or_nothing(&dry).unwrap().allowed());
    assert!(!limiter.decide_all_or_nothing(&requests).unwrap().allowed());
    assert_eq!((limiter.key_count(), limiter.memory_used()), (0, 0));
}

#[test]
fn a_limiter_made_by_name_takes_options_too() {
    let config = [("limit", "2"), ("period", "day"), ("timeZone", "Asia/Tokyo")];
    let limiter = Limiter::new("calendar-window", config).unwrap();
    assert_eq!(
        limiter.allow("key", Micros::ZERO).unwrap().reset_after,
        Micros::from_secs(15 * 3600)
    );
    let refusal = Limiter::new("calendar-window", [("limit", 2.0)]).err().unwrap();
    assert!(refusal.to_string().contains("period"), "{refusal}");
}

/// A clock that lets another thread make a change, at one of its readings.
#[derive(Default)]
struct Interrupting {
    time: AtomicU64,
    readings: AtomicU64,
    at_reading: AtomicU64,
    change: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Clock for Interrupting {
    fn now(&self) -> Micros {
        if self.readings.fetch_add(1, SeqCst) + 1 == self.at_reading.load(SeqCst) {
            self.change.get().unwrap()();
        }
        Micros::from_secs(self.time.load(SeqCst))
    }
}

/// A call that finds memory full makes room and tries again. It reads the clock in between, so a block that is
/// in force by any of those readings must deny it.
#[test]
fn a_block_holds_for_a_call_that_had_to_make_room() {
    for reading in 1.. {
        let (clock, mut options) = (Arc::<Interrupting>::default(), Options::default());
        (options.clock, options.max_memory) = (Some(clock.clone() as _), 100_000);
        let limiter = Arc::new(Limiter::with_strategy(window(1, 10), options));
        let long_key = |number: usize| format!("{number:01000}");
        let refused =
            (0..).map(long_key).find(|key| !limiter.allow(key, None).unwrap().allowed).unwrap();
        clock.time.store(10, SeqCst);

        let (was_in_force, admin, key) =
            (Arc::<AtomicBool>::default(), limiter.clone(), refused.clone());
        let in_force = was_in_force.clone();
        _ = clock.change.set(Box::new(move || {
            let ((done, is_done), admin, key) = (mpsc::channel(), admin.clone(), key.clone());
            std::thread::spawn(move || {
                done.send(admin.set_access("", &key, Access::Block, None, ""))
            });
            // It may rightly have to wait for the call to end.
            in_force.store(is_done.recv_timeout(Duration::from_millis(100)).is_ok(), SeqCst);
        }));
        let at_reading = clock.readings.load(SeqCst) + reading;
        clock.at_reading.store(at_reading, SeqCst);
        let answer = limiter.allow(&refused, None).unwrap();
        assert_eq!(answer.allowed, !was_in_force.load(SeqCst), "at reading {reading}");
        if clock.readings.load(SeqCst) < at_reading {
            return;
        }
    }
}
