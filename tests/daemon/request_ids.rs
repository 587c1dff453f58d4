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
fn an_id_is_kept_for_its_whole_time_or_its_call_is_refused() {
    const CAP: usize = 1 << 20;
    let (limiter, clock) = limiter(roomy(), |it| it.max_memory = CAP);
    limiter.set_policy("other", Policy::new(roomy())).unwrap();
    let call = |id: usize| limiter.decide(Request::new("key").request_id(&id.to_string())).unwrap();
    let (kept, refused): (Vec<_>, Vec<_>) = (0..30_000).partition(|id| call(*id).allowed);
    assert!(kept.len() > 5000 && kept.iter().all(|id| is_remembered(&limiter, "", *id)));
    assert_eq!(call(*refused.last().unwrap()).reason, Some(limiterd::Reason::MemoryFull));
    assert_eq!(limiter.inspect("key").unwrap().used, kept.len() as u64);
    assert!(limiter.decide(Request::new("new").policy("other")).unwrap().allowed);
    assert!(limiter.memory_used() <= CAP);
    clock.set(120.0);
    assert!(call(refused[0]).allowed);
}

#[tokio::test]
async fn calls_whose_ids_do_not_fit_show_in_a_metric() {
    let daemon = Daemon::start(&["--max-memory", "1MiB", "--set", "capacity=1e6"]);
    let rpc = daemon.rpc();
    let answers =
        rpc.stream((0..20_000).map(|id| ask("", "key").id(&id.to_string())).collect()).await;
    let refused = answers.iter().filter(|it| it.reason() == Reason::MemoryFull).count();
    assert!(refused > 0 && daemon.metric("request_ids_refused_total").await == refused as f64);
    assert!((800_000.0..=1_048_576.0).contains(&daemon.metric("request_id_bytes").await));
    assert_refused(
        rpc.charge(ask("", "key").id("late")).await,
        tonic::Code::ResourceExhausted,
        "request id",
    );
}
