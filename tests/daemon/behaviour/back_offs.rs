use futures_util::future::join_all;
use tonic::Code;

use super::waiting::POLICIES;
use crate::support::*;

pub(super) async fn the_latest_end_wins_and_outlives_a_restart(store: &Deployment) {
    let durable = store.durable(&format!("{POLICIES}key_type = 'ip'\nblock = ['192.0.2.0/24']"));
    let start = || durable.start();
    let blocked_for = async |daemon: &Daemon, policy: &str, key: &str| {
        let answer = daemon.rpc().allow(ask(policy, key).dry()).await;
        (answer.reason() == Reason::Blocked)
            .then_some(answer.retry_after_sec.map(|it| (it / 100.0).ceil() * 100.0))
    };
    let (daemon, other) = (start(), store.url.as_ref().map(|_| start()));
    let rpc = daemon.rpc();
    for for_sec in [0.0, -1.0, 3600.1, f64::NAN] {
        assert_refused(
            rpc.back_off("slow", "key", for_sec).await,
            Code::InvalidArgument,
            "at most 3600",
        );
    }
    assert_refused(rpc.back_off("none", "key", 1.0).await, Code::NotFound, "none");
    for (for_sec, left) in [(100.0, 100.0), (3600.0, 3600.0), (200.0, 3600.0)] {
        rpc.back_off("slow", "key", for_sec).await.unwrap();
        assert_eq!(blocked_for(&daemon, "slow", "key").await, Some(Some(left)));
    }
    let keys: Vec<_> = (0..200).map(|it| it.to_string()).collect();
    join_all(keys.iter().map(async |key| rpc.back_off("slow", key, 500.0).await.unwrap())).await;
    eventually("all are stored", async || daemon.metric("access_entries").await == 202.0).await;

    // An address stands for its group, and a block that never ends stays so.
    for address in ["2001:db8::1", "192.0.2.7"] {
        rpc.back_off("places", address, 100.0).await.unwrap();
    }
    assert_eq!(blocked_for(&daemon, "places", "2001:db8:0:ff::2").await, Some(Some(100.0)));
    assert_eq!(blocked_for(&daemon, "places", "192.0.2.7").await, Some(None));
    assert_eq!(daemon.metric("back_offs_total{policy=\"slow\"}").await, 203.0);
    if let Some(other) = &other {
        within_a_second("the fleet has it", async || {
            blocked_for(other, "slow", "key").await.is_some()
        })
        .await;
    }
    assert!(!daemon.log().contains("BackOff"), "a usage call is no admin change");

    drop((daemon, other));
    let daemon = start();
    assert_eq!(blocked_for(&daemon, "slow", "199").await, Some(Some(500.0)));
    daemon.rpc().delete_access("slow", "key").await.unwrap();
    assert_eq!(blocked_for(&daemon, "slow", "key").await, None);
}

pub(super) async fn waiters_keep_their_places_through_a_back_off(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (daemon, key) = (&fleet.daemons[0], |cost| ask("slow", "key").costing(cost));
    let rpc = daemon.rpc();
    rpc.allow(key(10)).await;
    let mut waiters = vec![daemon.waiter(key(4)).await, daemon.waiter(key(1)).await];
    rpc.back_off("slow", "key", 300.0).await.unwrap();
    rpc.reset("slow", "key").await.unwrap();
    waiters.extend([daemon.waiter(key(3)).await, daemon.waiter(key(2)).await]);
    let impatient = rpc.allow(key(1).waiting(30.0)).await;
    assert_eq!((impatient.reason(), impatient.waited_sec), (Reason::Blocked, 0.0));
    assert!(!waiters.iter().any(Waiting::has_ended));

    // An operator ends this one. The next ends by itself.
    rpc.delete_access("slow", "key").await.unwrap();
    let grants = join_all(waiters.into_iter().map(Waiting::grant)).await;
    assert_eq!(grants.iter().map(|it| it.remaining()).collect::<Vec<_>>(), [6, 5, 2, 0]);
    let started = rpc.allow(ask("slow", "other")).await.decided_at_sec;
    rpc.back_off("slow", "other", 0.5).await.unwrap();
    let after = rpc.allow(ask("slow", "other").waiting(30.0)).await;
    assert!(after.allowed() && after.decided_at_sec >= started + 0.5, "{after:?}");
}
