use crate::support::*;

/// The strategy, the times of one key's requests, and whether each is allowed.
const TIMELINES: &[(&str, &str, &str)] = &[
    ("fixed-window limit=2 windowSec=10", "0 1 2 9 10 11 12", "y y n n y y n"),
    ("sliding-window-log limit=2 windowSec=10", "0 1 2 10 10.5 11", "y y n y n y"),
    ("token-bucket capacity=3 refillPerSec=1", "0 0 0 0 1 1", "y y y n y n"),
    ("fixed-window limit=2 windowSec=10", "9.5 9.75 10 10.25", "y y y y"),
    ("sliding-window-log limit=2 windowSec=10", "9.5 9.75 10 10.25", "y y n n"),
    // The double nearest to 1/3600.
    ("token-bucket capacity=1 refillPerSec=0.0002777777777777778", "0 3599.999999 3600", "y n y"),
    ("token-bucket capacity=1 refillPerSec=1", "10 9 10", "y n n"),
    ("sliding-window-log limit=1 windowSec=0.3", "1798000000.1 1798000000.4", "y y"),
    ("sliding-window-counter limit=2 window_sec=10", "8 9 10 14.999999 15 15 20", "y y n n y n y"),
    ("leaky-bucket capacity=2 leak_per_sec=0.1", "0 0 0 9.999999 10", "y y n n y"),
    ("token-bucket capacity=1.5 refillPerSec=1", "0 0.499999 0.5 1.5", "y n y y"),
    ("fixed-window limit=1 windowSec=0.000001", "5 5 5.000001", "y n y"),
    ("fixed-window limit=0 windowSec=1", "0 100", "n n"),
    ("token-bucket capacity=0 refillPerSec=1e-300", "0 4e9", "n n"),
];

pub(super) async fn timelines_hold(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    for (rule, times, expected) in TIMELINES {
        rpc.switch("", rule).await;
        let mut verdicts = Vec::new();
        for time in times.split(' ') {
            let answer = rpc.allow(ask("", "key").at(time.parse().unwrap())).await;
            verdicts.push(if answer.allowed.unwrap() { "y" } else { "n" });
        }
        assert_eq!(&verdicts.join(" "), expected, "{rule} at {times}");
    }
}

pub(super) async fn every_field_is_reported(store: &Deployment) {
    let daemon = store.daemon(&["--strategy", "leaky-bucket", "--set", "capacity=3,leakPerSec=2"]);
    let (rpc, key) = (daemon.rpc(), ask("", "key"));
    rpc.allow(key.clone().at(100.0).costing(2)).await;
    let allowed = AllowResponse {
        allowed: Some(true),
        limit: 3,
        window_sec: 1.5,
        remaining: Some(0),
        reset_after_sec: 1.5,
        available_after_sec: Some(0.5),
        delay_sec: 1.0,
        decided_at_sec: 100.0,
        used: Some(3),
        ..Default::default()
    };
    assert_eq!(rpc.allow(key.clone().at(100.0)).await, allowed);

    let denied = AllowResponse { allowed: Some(false), delay_sec: 0.0, ..allowed };
    let backwards = AllowResponse {
        retry_after_sec: Some(10.5),
        reset_after_sec: 11.5,
        available_after_sec: Some(10.5),
        reason: Reason::OverLimit.into(),
        ..denied.clone()
    };
    assert_eq!(rpc.allow(key.clone().at(90.0)).await, backwards);
    let never = AllowResponse { reason: Reason::CostExceedsLimit.into(), ..denied };
    assert_eq!(rpc.allow(key.at(100.0).costing(4)).await, never);
    assert_eq!(rpc.allow(ask("", "other").at(1.0)).await.decided_at_sec, 1.0);
}

pub(super) async fn the_largest_numbers_stay_exact(store: &Deployment) {
    const MOST: u64 = 1_000_000_000_000_000;
    let daemon = store.daemon(&[]);
    let (rpc, key) = (daemon.rpc(), || ask("", "key").at(4e9));
    for rule in [
        "fixed-window limit=1e15 windowSec=315360000",
        "sliding-window-log limit=1e15 windowSec=315360000",
        "sliding-window-counter limit=1e15 windowSec=315360000",
        "token-bucket capacity=1e15 refillPerSec=3170979.198376459",
        "leaky-bucket capacity=1e15 leakPerSec=999999999999.9999",
    ] {
        rpc.switch("", rule).await;
        assert_eq!(rpc.allow(key().costing(MOST - 1)).await.remaining, Some(1), "{rule}");
        assert!(!rpc.allow(key().costing(2)).await.allowed(), "{rule}");
        assert_eq!(rpc.allow(key().costing(u64::MAX)).await.reason(), Reason::CostExceedsLimit);
        assert!(rpc.allow(key()).await.allowed(), "{rule}");
        for _ in 0..3 {
            let overdrawn = rpc.charge(key().costing(u64::MAX)).await.unwrap();
            assert_eq!(overdrawn.remaining, Some(0), "{rule}");
            assert!(overdrawn.reset_after_sec <= 2.0 * 315_360_000.0, "{rule}");
        }
        assert!(rpc.allow(key()).await.retry_after_sec.is_some(), "{rule}");
    }
}

#[expect(clippy::disallowed_methods, reason = "the daemon's clock is checked against the system's")]
pub(super) async fn the_daemons_own_time_is_unix_time(store: &Deployment) {
    let now = || {
        std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs_f64()
    };
    let (before, daemon) = (now(), store.daemon(&[]));
    let (rpc, started) = (daemon.rpc(), now());
    let answer = rpc.allow(ask("", "key")).await;
    assert!((started - 1.0..now() + 1.0).contains(&answer.decided_at_sec), "{answer:?}");
    let started_at = rpc.status().await.started_at_sec;
    assert!((before - 1.0..started + 1.0).contains(&started_at), "{started_at}");
    assert_eq!((answer.limit, answer.remaining, answer.reset_after_sec), (10, Some(9), 1.0));
}
