use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::config_file::policy;
use crate::support::*;

async fn three_daemons_admit_exactly_the_limit(store: Deployment) {
    let mut an_hour_fast = limiterd();
    an_hour_fast
        .env("LD_PRELOAD", libfaketime())
        .env("FAKETIME", "+1h")
        .env("DONT_FAKE_MONOTONIC", "1");
    let daemons =
        [store.daemon(&[]), store.daemon(&[]), Daemon::start_with(an_hour_fast, &store.flags())];
    let logged_hour = |daemon: &Daemon| daemon.log()[11..13].to_owned();
    assert_ne!(logged_hour(&daemons[1]), logged_hour(&daemons[2]));

    for (name, rule) in ["0", "1", "2", "3", "4"].into_iter().zip(HUNDREDS) {
        daemons[0].rpc().switch(name, rule).await;
        for daemon in &daemons {
            within_a_second("it has the policy", async || {
                daemon.rpc().limit(name, "key").await.is_some()
            })
            .await;
        }
        let callers = daemons.iter().cycle().take(12).map(async |daemon| {
            let (rpc, mut answers) = (daemon.rpc(), Vec::new());
            for _ in 0..25 {
                answers.push(rpc.allow(ask(name, "key")).await);
            }
            answers
        });
        let answers = join_all(callers).await.concat();
        assert_eq!(answers.iter().filter(|it| it.allowed()).count(), 100, "{rule}");
        assert!(answers.iter().all(
            |it| !it.degraded && (it.decided_at_sec - answers[0].decided_at_sec).abs() < 600.0
        ));
    }
}

#[tokio::test]
#[ignore = "needs redis-server and libfaketime"]
async fn one_limit_holds_on_a_server_whatever_the_daemons_clocks() {
    three_daemons_admit_exactly_the_limit(Deployment::redis().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server and libfaketime"]
async fn one_limit_holds_on_a_cluster_whatever_the_daemons_clocks() {
    three_daemons_admit_exactly_the_limit(Deployment::cluster().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn contended_batches_never_over_admit() {
    for store in [Deployment::redis().await, Deployment::cluster().await] {
        let scratch = Scratch::new();
        let config = scratch.write("limits.toml", policy("wide", 1000) + &policy("narrow", 60));
        let daemons = [(); 3].map(|()| store.daemon(&["--config", &config]));
        let callers = daemons.iter().cycle().take(9).enumerate().map(async |(number, daemon)| {
            let mut items =
                [ask("wide", "a"), ask("narrow", "b"), ask("wide", "c")].map(|it| it.at(0.0));
            items.rotate_left(number / 3);
            let (rpc, mut admitted) = (daemon.rpc(), 0);
            for _ in 0..20 {
                admitted += u64::from(rpc.batch(&items, true).await.allowed());
            }
            admitted
        });
        assert_eq!(join_all(callers).await.iter().sum::<u64>(), 60);
        for key in ["a", "c"] {
            assert_eq!(daemons[0].rpc().left(ask("wide", key).at(0.0)).await, 940);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn changes_reach_the_other_daemons_even_after_a_dropped_connection() {
    let store = Deployment::redis().await;
    let daemons = [(); 2].map(|()| store.daemon(&[]));
    let ([first, second], key) = (daemons.each_ref().map(Daemon::rpc), || ask("", "key").at(0.0));
    first.allow(key().costing(10)).await;
    assert!(!second.allow(key()).await.allowed());
    first.reset("", "key").await.unwrap();
    assert_eq!(second.allow(key()).await.remaining, Some(9));

    store.servers[0].ask::<()>("CLIENT KILL TYPE normal");
    within_a_second("it has connected again", async || {
        !first.allow(key().costing(0)).await.degraded
    })
    .await;
    let set = async || first.set_override("", "key", " capacity=50 refillPerSec=1").await.is_ok();
    within_a_second("the override was set", set).await;
    within_a_second("it reached the other", async || second.left(key()).await == 49).await;

    // Enough to have the list of edits compacted under the other daemon.
    for limit in 1..=1100 {
        first.change_numbers("other", &format!("fixed-window limit={limit} windowSec=1")).await;
    }
    within_a_second("it reached the other", async || {
        second.limit("other", "key").await == Some(1100)
    })
    .await;
    assert!(store.servers[0].ask::<u32>("LLEN limiterd:{%policies}") < 400);
    assert_eq!(second.left(key()).await, 49);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slow_key_stalls_no_other() {
    let store = Deployment::redis().await;
    let (daemon, server) = (store.daemon(&[]), &store.servers[0]);
    let (rpc, slow) = (daemon.rpc(), || ask("", "slow").at(0.0));
    rpc.allow(slow()).await;
    let name = server.usage_keys().remove(0);
    server.set_claim(&name, true);
    let (stalled, released) =
        tokio::join!(async { (rpc.allow(slow()).await, Instant::now()) }, async {
            for _ in 0..50 {
                assert!(rpc.allow(ask("", "other").dry()).await.allowed());
            }
            let released = Instant::now();
            server.set_claim(&name, false);
            released
        });
    assert_eq!((stalled.0.remaining, stalled.0.degraded), (Some(8), false));
    assert!(stalled.1 - released > Duration::ZERO);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_another_daemon_touched_last_takes_one_round_trip() {
    let store = Deployment::redis().await;
    let (server, daemons) = (&store.servers[0], [(); 2].map(|()| store.daemon(&[])));
    let rpcs = daemons.each_ref().map(Daemon::rpc);
    let rules = HUNDREDS.into_iter().chain([
        "calendar-window limit=100 period=year",
        "lockout limit=100 windowSec=3600 blockSec=1",
        "concurrency limit=100 leaseSec=3600",
    ]);
    for (name, rule) in ["0", "1", "2", "3", "4", "5", "6", "7"].into_iter().zip(rules) {
        rpcs[0].switch(name, rule).await;
        rpcs[0].set_tier(name, "pro").await.unwrap();
        let ask =
            |policy, key: &str| ask(policy, key).in_tier("pro").with("timeZone", "Asia/Tokyo");
        within_a_second("it has the tier", async || {
            rpcs[1]
                .stub()
                .allow(ask(name, "all").dry())
                .await
                .is_ok_and(|it| it.get_ref().tier == "pro")
        })
        .await;
        // Heartbeats are scripts too, and each runs LINDEX once.
        let trips = || server.calls_of("evalsha") as i64 - server.calls_of("lindex") as i64;
        let before = trips();
        for (turn, rpc) in (0..60).zip(rpcs.iter().cycle()) {
            let user = ask(name, &format!("user-{}", turn % 3));
            let all =
                ask(name, "all").id(&if turn % 8 < 4 { turn.to_string() } else { String::new() });
            let batch = rpc.batch(&[all, user], turn % 4 < 2).await;
            assert_eq!(batch.responses[0].remaining, Some(99 - turn));
        }
        assert!((58..=62).contains(&(trips() - before)), "{rule}: {}", trips() - before);
    }
}

#[tokio::test]
#[ignore = "needs redis-server, and the examples built"]
async fn daemons_take_turns_under_a_strategy_with_no_script() {
    let store = Deployment::redis().await;
    let flags = [&store.flags()[..], &["--strategy", "cooldown", "--set", "waitSec=3600"]].concat();
    let daemons = [(); 3].map(|()| Daemon::start_with(example("custom_strategy"), &flags));
    let keys: Vec<_> = (0..500).map(|key| ask("", &key.to_string())).collect();
    let answers =
        join_all(daemons.iter().map(async |it| it.rpc().stream(keys.clone()).await)).await.concat();
    assert!(answers.iter().all(|it| !it.degraded));
    assert_eq!(answers.iter().filter(|it| it.allowed()).count(), keys.len());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_batch_across_slots_is_counted_whole_when_its_caller_hangs_up() {
    let store = Deployment::cluster().await;
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    rpc.switch("plain", HUNDREDS[0]).await;
    rpc.switch("paced", HUNDREDS[4]).await;
    // A paced key is counted last, after the one that is held up.
    let items = [ask("plain", "first"), ask("plain", "held"), ask("paced", "last")];
    rpc.allow(items[1].clone()).await;
    let server = store.servers.iter().find(|node| !node.usage_keys().is_empty()).unwrap();
    let name = server.usage_keys().remove(0);
    server.set_claim(&name, true);

    let is_left = async |item: usize, left| rpc.left(items[item].clone()).await == left;
    tokio::select! {
        _ = rpc.batch(&items, true) => panic!("it was not held up"),
        () = eventually("it is half counted", async || is_left(0, 99).await) => {}
    }
    // This follows the hang-up on the same connection.
    assert!(is_left(2, 100).await);
    server.set_claim(&name, false);
    within_a_second("the rest was counted", async || is_left(1, 98).await && is_left(2, 99).await)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_batch_across_slots_that_is_undone_leaves_no_id_lease_or_block() {
    let store = Deployment::cluster().await;
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    rpc.switch("", HUNDREDS[0]).await;
    rpc.switch("leases", "concurrency limit=1 leaseSec=3600").await;
    rpc.switch("login", "lockout limit=1 windowSec=3600 blockSec=3600").await;
    let items = [
        ask("", "first").id("old"),
        ask("", "first").id("new"),
        ask("leases", "first").id("new"),
        ask("login", "first"),
        ask("", "held").id("new"),
    ];
    rpc.allow(ask("", "held")).await;
    let server = store.servers.iter().find(|node| !node.usage_keys().is_empty()).unwrap();
    let name = server.usage_keys().remove(0);
    rpc.allow(items[0].clone()).await;
    server.set_claim(&name, true);

    let get_in_between = async {
        eventually("it is half counted", async || rpc.left(ask("", "first")).await == 98).await;
        // Another token, and a count of 100 in the last byte.
        let last = server.ask::<usize>(&format!("STRLEN {name}")) - 1;
        server.ask::<()>(&format!("SETRANGE {name} {last} {}", char::from(100)));
        server.ask::<()>(&format!("SETRANGE {name} 1 anotherr"));
        server.set_claim(&name, false);
    };
    let (batch, ()) = tokio::join!(rpc.batch(&items, true), get_in_between);
    assert_eq!((batch.allowed(), batch.responses[1].remaining()), (false, 99));
    assert_eq!((&*batch.responses[2].lease_id, batch.responses[3].remaining()), ("", 1));
    let again = rpc.batch(&items[..4], false).await.responses;
    assert!(again.iter().all(|it| it.allowed()));
    assert!(again.iter().map(|it| it.duplicate).eq([true, false, false, false]));
}
