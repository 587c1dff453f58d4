use tonic::Code;

use crate::support::*;

async fn group_and_route(rpc: &Rpc) -> [AllowRequest; 2] {
    rpc.switch("group", "fixed-window limit=10 windowSec=60").await;
    rpc.switch("route", "fixed-window limit=3 windowSec=30").await;
    [ask("group", "acme").at(0.0), ask("route", "acme/search").at(0.0)]
}

fn reasons(batch: &pb::AllowBatchResponse) -> Vec<Reason> {
    batch.responses.iter().map(AllowResponse::reason).collect()
}

pub(super) async fn a_denied_batch_spends_nothing(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    let both @ [group, route] = &group_and_route(&rpc).await;
    for expected in [true, true, true, false, false] {
        assert_eq!(rpc.batch(both, true).await.allowed, Some(expected));
    }
    assert_eq!(rpc.left(group.clone()).await, 7);

    let denied = rpc.batch(both, true).await;
    assert_eq!(reasons(&denied), [Reason::BatchDenied, Reason::OverLimit]);
    assert_eq!(
        (denied.responses[0].remaining, denied.responses[0].retry_after_sec),
        (Some(7), None)
    );
    assert_eq!(denied.retry_after_sec, Some(30.0));
    let longest = rpc.batch(&[group.clone().costing(8), route.clone()], true).await;
    assert_eq!(longest.retry_after_sec, Some(60.0));
    let never = rpc.batch(&[group.clone().costing(11), route.clone()], true).await;
    assert_eq!(never.retry_after_sec, None);

    let summed = rpc.batch(&[group.clone().costing(4), group.clone().costing(4)], true).await;
    assert_eq!(reasons(&summed), [Reason::OverLimit; 2]);
    let each = rpc.batch(&[group.clone().costing(4), group.clone().costing(4)], false).await;
    assert_eq!(reasons(&each), [Reason::Unspecified, Reason::OverLimit]);
    assert_eq!(rpc.batch(&[], true).await.allowed, Some(true));
}

pub(super) async fn bad_items_deny_their_batch(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    let [group, route] = group_and_route(&rpc).await;
    let unknown =
        rpc.batch(&[group.clone(), ask("nope", "k"), route.clone().costing(0)], true).await;
    assert_eq!(
        reasons(&unknown),
        [Reason::BatchDenied, Reason::UnknownPolicy, Reason::BatchDenied]
    );
    let times = rpc.batch(&[group.clone(), route.clone(), route.clone().at(1.0)], true).await;
    assert_eq!(reasons(&times), [Reason::BatchDenied, Reason::Invalid, Reason::Invalid]);
    let mixed = pb::AllowBatchRequest {
        requests: vec![group.clone(), route.clone().dry()],
        all_or_nothing: true,
        with_headers: false,
        max_wait_sec: 0.0,
    };
    assert_refused(rpc.stub().allow_batch(mixed).await, Code::InvalidArgument, "dry_run");
    let dry = rpc.batch(&[group.clone().dry(), route.dry()], true).await;
    assert_eq!((dry.allowed, dry.responses[0].remaining), (Some(true), Some(9)));
    assert_eq!(rpc.left(group).await, 10);
    assert_eq!(daemon.metric("keys{policy=\"group\"}").await, 0.0);
}

pub(super) async fn shadow_items_follow_the_batch(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    let [group, route] = group_and_route(&rpc).await;
    assert!(rpc.update("route", Some(true), None).await.unwrap().shadow);
    let denied = rpc.batch(&[group.clone().costing(11), route.clone()], true).await;
    assert_eq!((denied.responses[1].allowed, denied.responses[1].remaining), (Some(true), Some(3)));
    for expected in [Reason::Unspecified, Reason::OverLimit] {
        let batch = rpc.batch(&[group.clone(), route.clone().costing(2)], true).await;
        assert_eq!((batch.allowed, batch.responses[1].reason()), (Some(true), expected));
    }
    assert_eq!([rpc.left(group).await, rpc.left(route).await], [8, 1]);
}

pub(super) async fn the_largest_batches_overlap_safely(store: &Deployment) {
    let daemon = store.daemon(&["--set", "capacity=3"]);
    let rpc = daemon.rpc();
    let requests: Vec<_> = (0..1000).map(|key| ask("", &key.to_string()).at(0.0)).collect();
    let batches = futures_util::future::join_all((0..3).map(|_| rpc.batch(&requests, true))).await;
    assert!(batches.iter().all(|batch| batch.allowed() && batch.responses.len() == 1000));
    // On a store, a daemon that remembers none of these keys must agree.
    let other = store.url.as_ref().map(|_| store.daemon(&[]));
    let other = other.as_ref().unwrap_or(&daemon).rpc();
    assert_eq!(reasons(&other.batch(&requests, true).await), [Reason::OverLimit; 1000]);
}
