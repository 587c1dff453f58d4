//! What follows an estimate: settling it, undoing it, and the thresholds that it crosses.

use futures_util::future::join_all;
use itertools::Itertools;
use tonic::Code;

use crate::support::*;

const POLICIES: &str = "
[policies.tokens]
strategy = 'calendar-window'
config = { limit = 100, period = 'year' }
thresholds = [100, 80, 150]
priorities = { batch = 0.5 }

[policies.dollars]
strategy = 'token-bucket'
config = { capacity = 10, refillPerSec = 0.000001 }
thresholds = [50]
headers = false

[policies.paced]
strategy = 'leaky-bucket'
config = { capacity = 10, leakPerSec = 1 }
";

pub(super) async fn a_settlement_applies_all_or_none(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let tokens = |key, cost| ask("tokens", key).costing(cost).id("call");
    fleet.next().batch(&[tokens("org", 70), tokens("ann", 70)], true).await;
    let (charges, refunds) = (
        [tokens("org", 75), tokens("ann", 85), ask("dollars", "org").costing(12)]
            .map(|it| it.id("call")),
        [tokens("org", 70), tokens("ann", 70)],
    );

    let bad_refund = [&refunds[..], &[ask("paced", "org")]].concat();
    assert_refused(
        fleet.next().settle(&charges, &bad_refund).await,
        Code::FailedPrecondition,
        "paces",
    );
    fleet.next().charge(ask("tokens", "bo").id("call")).await.unwrap();
    let other_cost = [&charges[..], &[tokens("bo", 2)]].concat();
    assert_refused(
        fleet.next().settle(&other_cost, &refunds).await,
        Code::InvalidArgument,
        "first sent with",
    );
    let many = vec![ask("tokens", "org"); 501];
    assert_refused(
        fleet.next().settle(&many, &many[1..]).await,
        Code::InvalidArgument,
        "at most 1000",
    );
    assert_eq!(fleet.next().used("*").await.into_values().collect_vec(), [70, 1, 70]);

    for is_repeat in [false, true] {
        let settled = fleet.next().settle(&charges, &refunds).await.unwrap();
        let charged =
            settled.charges.iter().map(|it| (it.used(), it.limit, &it.crossed[..], it.duplicate));
        assert_eq!(
            charged.collect_vec(),
            [
                (75, 100, &[][..], is_repeat),
                (85, 100, &[80], is_repeat),
                (12, 10, &[50], is_repeat)
            ]
        );
        let refunded = settled.refunds.iter().map(|it| (it.used(), it.duplicate));
        assert_eq!(refunded.collect_vec(), [(75, is_repeat), (85, is_repeat)]);
    }
    // The key was past the threshold before the call, though not in the middle of it.
    let again = [10, 11].map(|cost| ask("tokens", "ann").costing(cost));
    let settled = fleet.next().settle(&again[1..], &again[..1]).await.unwrap();
    assert_eq!((settled.charges[0].used(), settled.charges[0].crossed.len()), (86, 0));
}

pub(super) async fn a_refund_under_its_calls_id_undoes_it(store: &Deployment) {
    let durable = store.durable(POLICIES);
    let (mut daemon, call) = (durable.start(), || ask("dollars", "ann").costing(10).id("job"));
    let mut earlier = None;
    for _ in 0..3 {
        let rpc = daemon.rpc();
        let allowed = rpc.allow(call()).await;
        assert_eq!((allowed.allowed(), allowed.duplicate, allowed.used()), (true, false, 10));
        assert!(!rpc.allow(ask("dollars", "ann")).await.allowed());
        if earlier.is_some() {
            assert!(
                rpc.refund(call(), earlier).await.unwrap().duplicate,
                "a late copy of the last refund"
            );
        }
        for is_repeat in [false, true] {
            let refund = rpc.refund(call(), None).await.unwrap();
            assert_eq!((refund.duplicate, refund.used()), (is_repeat, 0));
        }
        earlier = Some(allowed.decided_at_sec);
        drop(daemon);
        daemon = durable.start();
    }
    // A part of the cost undoes nothing, and a charge is undone as an allow is.
    let rpc = daemon.rpc();
    rpc.allow(call()).await;
    assert_eq!(rpc.refund(call().costing(4), None).await.unwrap().used(), 6);
    assert!(rpc.allow(call()).await.duplicate);
    let charge = || ask("tokens", "ann").costing(3).id("charge");
    rpc.charge(charge()).await.unwrap();
    rpc.refund(charge(), None).await.unwrap();
    assert_eq!(rpc.charge(charge()).await.unwrap().used(), 3);
}

pub(super) async fn exactly_one_call_crosses_a_threshold(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let call = |number: u32| ask("tokens", "acme").costing(3).id(&number.to_string());
    assert!(fleet.next().allow(call(0).costing(90).dry()).await.crossed.is_empty());
    let race = async || {
        join_all((0..60).map(async |it| fleet.next().charge(call(it)).await.unwrap())).await
    };
    let first = race().await;
    let crossings =
        first.iter().filter(|it| !it.crossed.is_empty()).map(|it| (it.used(), it.crossed.clone()));
    assert_eq!(
        crossings.sorted().collect_vec(),
        [(81, vec![80]), (102, vec![100]), (150, vec![150])]
    );
    assert!(
        race()
            .await
            .iter()
            .zip(&first)
            .all(|(repeat, it)| repeat.duplicate && repeat.crossed == it.crossed)
    );
    let logs = fleet.daemons.iter().map(Daemon::log).join("");
    assert_eq!(
        logs.matches("crossed 80% of its limit policy=\"tokens\" key=\"acme\"").count(),
        1,
        "{logs}"
    );

    // A priority's ceiling is not the limit, a denied batch crosses nothing, and a batch says so once.
    let ann = |cost| ask("tokens", "ann").costing(cost);
    assert!(fleet.next().allow(ann(50).with_priority("batch")).await.crossed.is_empty());
    for (dollars, expected) in [(11, &[][..]), (1, &[80, 100])] {
        let batch = [ann(20), ann(20), ann(10).id("own"), ask("dollars", "ann").costing(dollars)];
        let answers = fleet.next().batch(&batch, true).await.responses;
        assert_eq!(answers.into_iter().flat_map(|it| it.crossed).collect_vec(), expected);
    }
}

pub(super) async fn a_blocked_key_is_still_charged(store: &Deployment) {
    let daemon = store.daemon(&["--set", "refillPerSec=0.000001"]);
    let (rpc, key) = (daemon.rpc(), |cost| ask("", "acme").costing(cost));
    rpc.set_access("block default acme", None).await.unwrap();
    let charged = rpc.charge(key(7)).await.unwrap();
    assert_eq!((charged.used(), charged.remaining(), charged.access()), (7, 0, pb::Access::Block));
    assert_eq!(rpc.refund(key(2), None).await.unwrap().used(), 5);
    assert_eq!(rpc.allow(key(1)).await.reason(), Reason::Blocked);
    rpc.delete_access("", "acme").await.unwrap();
    assert_eq!(rpc.left(key(0)).await, 5);
}

pub(super) async fn a_policy_can_keep_its_numbers_out_of_headers(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let (rpc, dollars) =
        (fleet.next(), AllowRequest { with_headers: true, ..ask("dollars", "org").costing(10) });
    assert!(rpc.allow(dollars.clone()).await.headers.is_empty());
    assert_eq!(rpc.allow(dollars.clone()).await.headers.into_keys().collect_vec(), ["retry-after"]);
    let requests = vec![ask("tokens", "ann"), dollars];
    let batch = pb::AllowBatchRequest {
        requests,
        all_or_nothing: true,
        with_headers: true,
        ..Default::default()
    };
    let headers = rpc.stub().allow_batch(batch).await.unwrap().into_inner().headers;
    assert_eq!(
        (&*headers["x-ratelimit-limit"], headers.contains_key("retry-after")),
        ("100", true)
    );
    assert!(!format!("{headers:?}").contains("dollars"), "{headers:?}");
}
