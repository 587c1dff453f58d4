use tonic::Code;

use crate::support::*;

const PRIORITIES: &str = "--priorities batch=0.29,bulk=0.1";

pub(super) async fn a_priority_leaves_the_rest_for_others(store: &Deployment) {
    let others = [
        "lockout limit=100 windowSec=60 blockSec=60",
        "concurrency limit=100 leaseSec=60",
        "calendar-window limit=100 period=year",
    ];
    let fleet = store.fleet(
        "[policies.default]\nstrategy = 'fixed-window'\nconfig = { limit = 1, windowSec = 1 }",
    );
    for rule in HUNDREDS.into_iter().chain(others) {
        let (daemon, policy) = (&fleet.daemons[0], rule.split(' ').next().unwrap());
        daemon.rpc().switch(policy, rule).await;
        assert_eq!(
            daemon.command(&format!("update-policy --policy {policy} {PRIORITIES}")).code,
            0
        );
        let key =
            |priority, cost| ask(policy, "key").with_priority(priority).costing(cost).at(1000.0);
        let has_it = async |rpc: &Rpc| {
            rpc.stub().allow(key("bulk", 0)).await.is_ok_and(|it| it.get_ref().limit == 10)
        };
        fleet.all("it has the priorities", has_it).await;
        // The daemons take turns, so each meets a value that it did not expect.
        for (priority, cost, reason, remaining) in [
            ("batch", 30, Reason::CostExceedsLimit, 29),
            ("misspelt", 9, Reason::Unspecified, 1),
            ("bulk", 2, Reason::OverLimit, 1),
            ("batch", 21, Reason::OverLimit, 20),
            ("batch", 20, Reason::Unspecified, 0),
            ("batch", 1, Reason::OverLimit, 0),
            ("", 71, Reason::Unspecified, 0),
        ] {
            let answer = fleet.next().allow(key(priority, cost)).await;
            assert_eq!(
                (answer.reason(), answer.remaining()),
                (reason, remaining),
                "{rule}: {cost} as {priority}"
            );
        }
    }

    // The ceiling is a part of the tier's limit, and the whole refill is open to it.
    let rpc = fleet.daemons[0].rpc();
    rpc.set_tier("token-bucket", "pro capacity=1000 refillPerSec=10").await.unwrap();
    let pro = |cost| {
        ask("token-bucket", "pro").in_tier("pro").with_priority("batch").costing(cost).at(5.0)
    };
    assert!(rpc.allow(pro(290)).await.allowed());
    assert_eq!(rpc.allow(pro(20)).await.retry_after_sec(), 2.0);
    let mixed = rpc.batch(&[pro(1), pro(1).with_priority("")], true).await;
    assert_has(&mixed.responses[0].message, "priority must be the same");
    assert_refused(
        rpc.stub().allow(pro(1).with_priority("a b")).await,
        Code::InvalidArgument,
        "priority",
    );
}

pub(super) async fn priorities_are_kept_with_their_policy(store: &Deployment) {
    let scratch = Scratch::new();
    let folder = ["--state-dir", &scratch.path("state")];
    let start = || store.daemon(if store.url.is_some() { &[] } else { &folder });
    let daemon = start();
    daemon.command(&format!("update-policy {PRIORITIES}"));
    daemon.command("use-strategy fixed-window limit=100 windowSec=60");
    for bad in ["batch=0", "batch=1.5", "batch=NaN", "=0.5"] {
        assert_has(
            &daemon.command(&format!("update-policy --priorities {bad}")).err,
            "priorities must",
        );
    }
    daemon.stop().await;

    let daemon = start();
    assert_has(
        &daemon.command("list-policies").out,
        "windowSec=60 priorities={batch=0.29,bulk=0.1}",
    );
    let exported = daemon.command("export").out;
    assert_has(&exported, "priorities = { batch = 0.29, bulk = 0.1 }");
    let file = scratch.write("limits.toml", exported);
    assert_eq!(daemon.command(&format!("diff {file}")).code, 0);
    daemon.command("update-policy --priorities");
    assert_eq!(daemon.rpc().allow(ask("", "key").with_priority("bulk")).await.limit, 100);
    assert_has(&daemon.command(&format!("diff {file}")).out, "priorities={batch=0.29,bulk=0.1}");
}
