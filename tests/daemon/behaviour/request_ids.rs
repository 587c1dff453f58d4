use futures_util::future::join_all;
use tonic::Code;

use crate::support::*;

const POLICIES: &str = r#"
[policies.api]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }

[policies.other]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }

[policies.brief]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
id_ttl = "50ms"

[policies.paced]
strategy = "leaky-bucket"
config = { capacity = 10, leakPerSec = 1 }
"#;

pub(super) async fn fifty_callers_with_one_id_count_once(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    for round in 1..=5 {
        let request = ask("api", "acme").id(&format!("order-{round}"));
        let answers = join_all((0..50).map(|_| fleet.next().allow(request.clone()))).await;
        assert!(answers.iter().all(|it| it.allowed() && !it.degraded));
        assert!(answers.iter().all(|it| it.decided_at_sec == answers[0].decided_at_sec));
        assert_eq!(answers.iter().filter(|it| it.duplicate).count(), 49);
        assert_eq!(fleet.next().get_key(ask("api", "acme")).await.used, Some(round));
    }
    assert_eq!(fleet.metric("duplicate_requests_total{policy=\"api\"}").await, 5.0 * 49.0);
}

pub(super) async fn each_kind_of_call_counts_once(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let one = |policy, key| ask(policy, key).costing(2).id("one");
    let seen = async |request| {
        let answer = fleet.next().allow(request).await;
        (answer.allowed(), answer.duplicate, answer.remaining())
    };
    // What counts nothing leaves the id free.
    assert_eq!(seen(one("api", "a").dry()).await, (true, false, 8));
    assert_eq!(seen(one("api", "a").costing(0)).await, (true, false, 10));
    assert_eq!(seen(one("api", "a").costing(11)).await, (false, false, 10));
    assert_eq!(seen(one("api", "a")).await, (true, false, 8));
    assert_eq!(seen(one("api", "a").dry()).await, (true, true, 8));
    assert_eq!(seen(one("api", "b")).await, (true, false, 8));
    assert_eq!(seen(one("other", "a")).await, (true, false, 8));
    for duplicate in [false, true] {
        let charged = fleet.next().charge(one("api", "a").costing(20)).await.unwrap();
        assert_eq!((charged.duplicate, charged.remaining()), (duplicate, 0));
    }
    assert_eq!(seen(one("api", "a")).await, (true, true, 0));
    for duplicate in [false, true] {
        let refunded = fleet.next().refund(one("api", "a").costing(15), None).await.unwrap();
        assert_eq!((refunded.duplicate, refunded.remaining()), (duplicate, 3));
    }
    let (rpc, long) = (fleet.next(), "i".repeat(129));
    assert_refused(
        rpc.charge(one("api", "a")).await,
        Code::InvalidArgument,
        "cost of 20, and now has 2",
    );
    assert_refused(
        rpc.charge(one("api", "a").id(&long)).await,
        Code::InvalidArgument,
        "at most 128 bytes",
    );
    rpc.reset("api", "a").await.unwrap();
    assert_eq!(seen(one("api", "a")).await, (true, true, 10));

    let streamed =
        rpc.stream(vec![one("api", "c"), one("api", "c"), one("api", "c").costing(3)]).await;
    assert_eq!((streamed[1].duplicate, streamed[2].reason()), (true, Reason::Invalid));

    fleet.next().allow(ask("paced", "a").costing(5).at(100.0)).await;
    for (now, delay) in [(100.0, 5.0), (103.0, 2.0), (106.0, 0.0)] {
        let answer = fleet.next().allow(one("paced", "a").at(now)).await;
        assert_eq!((answer.delay_sec, answer.decided_at_sec), (delay, 100.0));
    }

    assert_eq!(seen(one("brief", "a")).await, (true, false, 8));
    eventually("it is forgotten", async || seen(one("brief", "a")).await == (true, false, 6)).await;
    for bad in [0.0, -1.0, 86_401.0, f64::NAN] {
        assert_refused(rpc.set_id_ttl("api", bad).await, Code::InvalidArgument, "at most a day");
    }
    rpc.set_id_ttl("api", 86_400.0).await.unwrap();
    rpc.switch("api", HUNDREDS[0]).await;
    assert_eq!(fleet.next().update("api", None, None).await.unwrap().id_ttl_sec, 86_400.0);
}

pub(super) async fn repeats_in_a_batch_cost_nothing(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    // Each item is a key, an id and a cost. Each answer is a verdict, `d` for a duplicate, and what is left.
    for (items, expected) in [
        ("a:1:2 b:1:1", "ok 8, ok 9"),
        ("a:1:2 b:1:1", "ok d 8, ok d 9"),
        ("a:1:2 a:2:3 a::1 a:2:3 b::1", "ok d 4, ok 4, ok 4, ok d 4, ok 8"),
        // Two new ids that fit only one at a time.
        ("a:3:3 a:2:3 a:4:3 b:3:1", "OverLimit 4, BatchDenied d 4, OverLimit 4, BatchDenied 8"),
        ("a:3:3 a:3:3 b:3:9", "BatchDenied 4, BatchDenied 4, OverLimit 8"),
        ("a:3:3 b:1:5", "BatchDenied 4, Invalid 0"),
        ("a:3:3 a:3:1 b::1", "BatchDenied 4, Invalid 0, BatchDenied 8"),
        ("a:3:4 b:3:1", "ok 0, ok 7"),
        ("a:3:4 b:4:1", "ok d 0, ok 6"),
    ] {
        let item = |text: &str| match text.split(':').collect::<Vec<_>>()[..] {
            [key, id, cost] => ask("api", key).id(id).costing(cost.parse().unwrap()),
            _ => panic!("{text}"),
        };
        let summary = |it: &AllowResponse| {
            let verdict = if it.allowed() { "ok".into() } else { format!("{:?}", it.reason()) };
            format!("{verdict}{} {}", if it.duplicate { " d" } else { "" }, it.remaining())
        };
        for is_dry in [true, false] {
            let requests = items.split(' ').map(|it| AllowRequest { dry_run: is_dry, ..item(it) });
            let batch = fleet.next().batch(&requests.collect::<Vec<_>>(), true).await;
            let answers: Vec<_> = batch.responses.iter().map(summary).collect();
            assert_eq!(answers.join(", "), expected, "{items}, dry: {is_dry}");
        }
    }
}
