//! How long request ids are kept in memory, and in how much of it.

use limiterd::strategy::FixedWindow;
use limiterd::{Limiter, Micros, Policy, Request};

use crate::embedded::limiter;
use crate::support::*;

fn roomy() -> FixedWindow {
    FixedWindow::new(1 << 40, std::time::Duration::from_secs(300_000_000)).unwrap()
}

fn is_remembered(limiter: &Limiter, policy: &str, id: usize) -> bool {
    let id = id.to_string();
    limiter.decide(Request::new("key").policy(policy).request_id(&id).dry_run()).unwrap().duplicate
}

#[test]
fn an_id_lasts_its_time_by_the_clock_and_its_memory_comes_back() {
    let (limiter, clock) = limiter(roomy(), |_| {});
    let mut daily = Policy::new(roomy());
    daily.id_ttl = Micros::from_secs(86_401);
    assert!(limiter.set_policy("daily", daily.clone()).is_err());
    daily.id_ttl = Micros::from_secs(86_400);
    limiter.set_policy("daily", daily).unwrap();
    for (policy, ids) in [("daily", 0..10), ("", 0..10_000)] {
        for id in ids.map(|it| it.to_string()) {
            // A caller's own time has no bearing on it.
            let request = Request::new("key").policy(policy).at(Micros::from_secs(5000));
            limiter.decide(request.request_id(&id)).unwrap();
        }
    }
    let full = limiter.memory_used();
    for (now, by_default, by_day) in
        [(119.999999, true, true), (120.0, false, true), (86_400.0, false, false)]
    {
        clock.set(now);
        assert_eq!(
            [is_remembered(&limiter, "", 7), is_remembered(&limiter, "daily", 7)],
            [by_default, by_day]
        );
        limiter.sweep();
        assert_eq!(limiter.memory_used() < full / 20, !by_default);
    }
}

#[test]
fn the_oldest_ids_go_first_and_keys_never_lack_room_for_their_sake() {
    const CAP: usize = 1 << 20;
    let fill = |limiter: &Limiter| {
        (0..).find(|key: &u32| !limiter.allow(&key.to_string(), None).unwrap().allowed)
    };
    let [(plain, _), (limiter, _)] = [(); 2].map(|()| limiter(roomy(), |it| it.max_memory = CAP));
    plain.allow("key", None).unwrap();
    for id in 0..30_000 {
        assert!(limiter.decide(Request::new("key").request_id(&id.to_string())).unwrap().allowed);
        assert!(limiter.memory_used() - plain.memory_used() <= CAP / 4);
    }
    assert!((28_500..30_000).all(|id| is_remembered(&limiter, "", id)));
    assert!(!(0..24_000).any(|id| is_remembered(&limiter, "", id)));

    assert_eq!(fill(&limiter), fill(&plain));
    limiter.sweep();
    assert!(limiter.decide(Request::new("key").request_id("last")).unwrap().allowed);
    assert!(limiter.memory_used() <= CAP);
}

#[tokio::test]
async fn ids_that_go_early_show_in_a_metric() {
    let daemon = Daemon::start(&["--max-memory", "1MiB", "--set", "capacity=1e6"]);
    let answers =
        daemon.rpc().stream((0..8000).map(|id| ask("", "key").id(&id.to_string())).collect()).await;
    assert!(answers.iter().all(|it| it.allowed() && !it.degraded));
    assert!((2000.0..6000.0).contains(&daemon.metric("request_ids_evicted_total").await));
    assert!((200_000.0..=262_144.0).contains(&daemon.metric("request_id_bytes").await));
}
