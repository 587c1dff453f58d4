use tonic::Code;

use crate::support::*;

pub(super) async fn charges_overdraw(store: &Deployment) {
    let daemon = store.daemon(&["--set", "capacity=3"]);
    let (rpc, key) = (daemon.rpc(), || ask("", "key").at(0.0));
    let charged = rpc.charge(key().costing(10)).await.unwrap();
    assert_eq!((charged.remaining, charged.reset_after_sec), (Some(0), 10.0));
    assert_eq!(rpc.allow(key()).await.retry_after_sec, Some(8.0));
    assert!(rpc.allow(key().costing(0)).await.allowed());
    let capped = rpc.charge(key().costing(u64::MAX)).await.unwrap();
    assert_eq!(capped.reset_after_sec, 315_360_003.0);
    rpc.reset("", "key").await.unwrap();
    assert_eq!(rpc.left(key()).await, 3);
}

pub(super) async fn late_refunds_free_nothing(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let (rpc, key) = (daemon.rpc(), |at, cost| ask("", "key").at(at).costing(cost));
    rpc.switch("", "fixed-window limit=10 windowSec=60").await;
    let charged = rpc.charge(key(59.0, 5)).await.unwrap();
    rpc.allow(key(61.0, 7)).await;
    let late = rpc.refund(key(62.0, 5), Some(charged.decided_at_sec)).await.unwrap();
    assert_eq!(late.remaining, Some(3));
    assert_eq!(rpc.refund(key(62.0, 5), None).await.unwrap().remaining, Some(8));
    assert_eq!(rpc.refund(key(62.0, 500), Some(61.0)).await.unwrap().remaining, Some(10));

    rpc.switch("", "leaky-bucket capacity=3 leakPerSec=1").await;
    assert_refused(rpc.refund(key(0.0, 1), None).await, Code::FailedPrecondition, "twice");
}

pub(super) async fn dry_runs_count_nothing(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let (rpc, key) = (daemon.rpc(), || ask("", "key").at(5.0).costing(4));
    let dry = rpc.allow(key().dry()).await;
    rpc.left(key()).await;
    rpc.refund(key(), None).await.unwrap();
    rpc.allow(key().costing(11)).await;
    assert_eq!(daemon.metric("keys{policy=\"default\"}").await, 0.0);
    assert!(store.servers.iter().all(|server| server.usage_keys().is_empty()));
    assert_eq!(rpc.allow(key()).await, dry);
}

pub(super) async fn names_never_collide(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    let policies = ["a", "a_b", "a:b", "b"];
    let keys = [
        "c",
        "b_c",
        "b:c",
        "C",
        "{",
        "}",
        "{}",
        "{c}",
        "c}:a",
        "%7B",
        "%policies",
        "a b",
        " ",
        "a\nb",
        "\0",
        "🦀",
    ];
    for policy in policies {
        rpc.switch(policy, "fixed-window limit=1 windowSec=60").await;
    }
    let requests: Vec<_> =
        policies.iter().flat_map(|policy| keys.map(|key| ask(policy, key).at(0.0))).collect();
    for expected in [true, false] {
        for (request, answer) in requests.iter().zip(rpc.batch(&requests, false).await.responses) {
            assert_eq!((answer.allowed(), answer.degraded), (expected, false), "{request:?}");
        }
    }
}

pub(super) async fn streams_answer_in_order(store: &Deployment) {
    let daemon = store.daemon(&["--set", "capacity=5000"]);
    let cycle = [ask("", "a"), ask("nope", "a"), ask("", "b"), ask("", "")].map(|it| it.at(0.0));
    let answers = daemon.rpc().stream(cycle.iter().cycle().take(20_000).cloned().collect()).await;
    assert_eq!(answers.len(), 20_000);
    for (left, round) in (0..5000).rev().zip(answers.chunks(4)) {
        assert_eq!([round[0].remaining, round[2].remaining], [Some(left); 2]);
        assert_eq!(
            [round[1].reason(), round[3].reason()],
            [Reason::UnknownPolicy, Reason::Invalid]
        );
        assert_eq!([round[1].allowed, round[3].allowed], [Some(false); 2]);
        assert_has(&round[3].message, "key must");
    }
}
