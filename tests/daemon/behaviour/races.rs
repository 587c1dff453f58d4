use std::cell::Cell;

use futures_util::future::join_all;

use crate::config_file::policy;
use crate::support::*;

pub(super) async fn one_key_admits_exactly_its_limit(store: &Deployment) {
    let daemon = store.daemon(&["--threads", "8"]);
    let callers: Vec<_> = (0..8).map(|_| daemon.rpc()).collect();
    for rule in HUNDREDS {
        callers[0].switch("", rule).await;
        let answers =
            join_all(callers.iter().map(|rpc| rpc.stream(vec![ask("", "key"); 200]))).await;
        assert_eq!(answers.iter().flatten().filter(|it| it.allowed()).count(), 100, "{rule}");
    }
}

/// Each switch raises the limit, so an answer's limit says which strategy gave it.
pub(super) async fn nobody_sees_the_old_strategy_after_the_new(store: &Deployment) {
    const LAST: u64 = 150;
    let daemon = store.daemon(&["--threads", "4"]);
    let newest_seen = Cell::new(10);
    let switching = async {
        let rpc = daemon.rpc();
        for (limit, rule) in (11..=LAST).zip(HUNDREDS.iter().cycle()) {
            rpc.switch("", &rule.replace("=100 ", &format!("={limit} "))).await;
            newest_seen.set(limit);
        }
    };
    let asking = join_all((0..4).map(async |_| {
        let rpc = daemon.rpc();
        let across_shards: Vec<_> = (0..100).map(|key| ask("", &key.to_string())).collect();
        while newest_seen.get() < LAST {
            let mut floor = newest_seen.get();
            for answer in rpc.batch(&across_shards, false).await.responses {
                assert!(answer.limit >= floor, "saw {} after {floor}", answer.limit);
                floor = answer.limit;
            }
            newest_seen.set(newest_seen.get().max(floor));
        }
    }));
    tokio::join!(switching, asking);
}

pub(super) async fn opposed_batches_lose_no_budget(store: &Deployment) {
    let scratch = Scratch::new();
    let write = |wide: u32| {
        let policy = |name, limit| {
            format!(
                "[policies.{name}]\nstrategy = 'fixed-window'\nconfig = {{ limit = {limit}, windowSec = 60 }}\n"
            )
        };
        scratch.write(
            "limits.toml",
            policy("narrow", 150) + &policy("wide", wide) + &policy("busy", 1_000_000),
        )
    };
    let daemon = store.daemon(&["--threads", "4", "--config", &write(1000)]);
    let items = [("wide", "a"), ("narrow", "b"), ("busy", "c"), ("wide", "d")]
        .map(|(policy, key)| ask(policy, key).at(0.0));
    let (admitted, reloaded) = (Cell::new(0), Cell::new(false));
    let callers = join_all((0..8).map(async |caller| {
        let (rpc, mut items) = (daemon.rpc(), items.clone());
        if caller % 2 == 1 {
            items.reverse();
        }
        let mut calls = 0;
        while calls < 40 || !reloaded.get() {
            let allowed = rpc.batch(&items, true).await.allowed();
            admitted.set(admitted.get() + u64::from(allowed));
            calls += 1;
            if caller == 0 {
                rpc.switch("busy", "token-bucket capacity=1000000 refillPerSec=1").await;
            }
        }
    }));
    let reloading = async {
        daemon.reload("config", true, || _ = write(2000)).await;
        reloaded.set(true);
    };
    tokio::join!(callers, reloading);
    assert_eq!(admitted.get(), 150);
    let rpc = daemon.rpc();
    assert_eq!([rpc.left(items[0].clone()).await, rpc.left(items[3].clone()).await], [1850; 2]);
}

/// The new file adds a policy with many overrides, and changes the policies before and after it.
pub(super) async fn a_reload_appears_whole(store: &Deployment) {
    let (scratch, reloaded) = (Scratch::new(), Cell::new(false));
    let path = scratch.write("limits.toml", policy("a", 1) + &policy("z", 1));
    let daemon = store.daemon(&["--threads", "2", "--config", &path]);
    let overrides = (0..20_000)
        .map(|key| format!("overrides.{key}.config = {{ limit = 9, windowSec = 60 }}\n"));
    let next =
        policy("a", 2) + &policy("new", 1) + &overrides.collect::<String>() + &policy("z", 2);
    let asking = async {
        let (rpc, keys) = (daemon.rpc(), [ask("a", "key"), ask("new", "9999"), ask("z", "key")]);
        let mut seen = Vec::new();
        while seen.last() != Some(&vec![2, 9, 2]) || !reloaded.get() {
            let answers = rpc.batch(&keys.clone().map(AllowRequest::dry), true).await.responses;
            seen.push(answers.iter().map(|it| it.limit).collect());
            seen.dedup();
        }
        assert!(seen.iter().all(|it| *it == [1, 0, 1] || *it == [2, 9, 2]), "{seen:?}");
    };
    tokio::join!(asking, async {
        daemon.reload("config", true, || _ = scratch.write("limits.toml", next)).await;
        reloaded.set(true);
    });
    // To a store, a change this large is sent in pieces.
    if store.url.is_some() {
        assert_eq!(store.daemon(&[]).rpc().limit("new", "9999").await, Some(9));
    }
}
