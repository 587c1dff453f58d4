use tonic::Code;

use crate::support::*;

pub(super) async fn new_numbers_keep_usage(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let (rpc, key) = (daemon.rpc(), |at| ask("", "key").at(at));
    for rule in HUNDREDS {
        rpc.switch("", &rule.replace("=100 ", "=200 ")).await;
        rpc.allow(key(0.0).costing(150)).await;
        for (limit, left) in [("=100 ", 0), ("=300 ", 150)] {
            rpc.change_numbers("", &rule.replace("=100 ", limit)).await;
            assert_eq!(rpc.left(key(0.0)).await, left, "{rule}");
        }
    }

    rpc.switch("", "token-bucket capacity=10 refillPerSec=1").await;
    rpc.allow(key(0.0).costing(10)).await;
    rpc.change_numbers("", "token-bucket capacity=10 refillPerSec=0.25").await;
    assert_eq!([rpc.left(key(9.999999)).await, rpc.left(key(10.0)).await], [2, 10]);
    assert_eq!(rpc.allow(key(1.0).costing(5)).await.retry_after_sec, Some(9.0));

    rpc.switch("", "fixed-window limit=1 windowSec=10").await;
    for other in ["fixed-window limit=1 windowSec=11", "sliding-window-log limit=1 windowSec=10"] {
        assert_refused(
            rpc.try_switch("", other, true).await,
            Code::FailedPrecondition,
            "keep_usage",
        );
    }
}

pub(super) async fn a_reload_keeps_usage(store: &Deployment) {
    let scratch = Scratch::new();
    let write = |limit: u32, window: u32| {
        let policy = format!(
            "[policies.api]\nstrategy = 'fixed-window'\nconfig = {{ limit = {limit}, windowSec = {window} }}"
        );
        scratch
            .write("limits.toml", policy + "\noverrides.vip.config = { limit = 9, windowSec = 60 }")
    };
    let daemon = store.daemon(&["--config", &write(100, 60)]);
    let (rpc, key, vip) =
        (daemon.rpc(), || ask("api", "key").at(0.0), || ask("api", "vip").at(0.0));
    rpc.allow(vip()).await;
    rpc.allow(key().costing(80)).await;
    daemon.reload("config", true, || _ = write(200, 60)).await;
    assert_eq!(rpc.allow(key().costing(70)).await.remaining, Some(50));
    daemon.reload("config", true, || _ = write(100, 60)).await;
    assert_eq!(rpc.left(key()).await, 0);
    daemon.reload("config", true, || _ = write(100, 30)).await;
    assert_eq!([rpc.left(key()).await, rpc.left(vip()).await], [100, 8]);
}

pub(super) async fn overrides_come_and_go(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let (rpc, vip) = (daemon.rpc(), || ask("", "vip").at(0.0));
    rpc.allow(vip().costing(4)).await;
    rpc.set_override("", "vip", " capacity=100 refillPerSec=1").await.unwrap();
    assert_eq!(rpc.allow(vip()).await.remaining, Some(95));
    assert_eq!(rpc.limit("", "other").await, Some(10));
    assert_refused(
        rpc.set_override("", "vip", "leaky-bucket capacity=5").await,
        Code::InvalidArgument,
        "leakPerSec is missing",
    );
    rpc.delete_override("", "vip").await.unwrap();
    assert_eq!(rpc.left(vip()).await, 5);
    assert_refused(rpc.delete_override("", "vip").await, Code::NotFound, "no override");

    rpc.set_override("", "vip", " capacity=100 refillPerSec=1").await.unwrap();
    rpc.switch("", "fixed-window limit=7 windowSec=60").await;
    let fresh = rpc.allow(vip()).await;
    assert_eq!((fresh.remaining, fresh.window_sec), (Some(99), 100.0));
    rpc.delete("").await.unwrap();
    assert_refused(rpc.delete("").await, Code::NotFound, "unknown policy");
    rpc.switch("", "fixed-window limit=7 windowSec=60").await;
    assert_eq!(rpc.left(vip()).await, 7);
}

pub(super) async fn policies_are_listed_in_pages(store: &Deployment) {
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    for name in ["c", "a", "b"] {
        rpc.switch(name, "fixed-window limit=1 window_sec=2").await;
        rpc.set_override("", name, "fixed-window limit=3 windowSec=4").await.unwrap();
    }
    rpc.update("a", Some(true), Some("deny")).await.unwrap();
    rpc.switch("a", "fixed-window limit=5 window_sec=2").await;

    let list = async |page_token: String| {
        let request = pb::ListPoliciesRequest { page_size: 2, page_token };
        rpc.stub().list_policies(request).await.unwrap().into_inner()
    };
    let first = list(String::new()).await;
    let (strategy, config) = rule("fixed-window limit=5 windowSec=2");
    let a = pb::Policy {
        name: "a".into(),
        strategy,
        config,
        shadow: true,
        on_store_error: "deny".into(),
        id_ttl_sec: 120.0,
        key_type: "text".into(),
        headers: Some(true),
        ..Default::default()
    };
    assert_eq!(first.policies[0], a);
    let last = list(first.next_page_token).await;
    assert_eq!(
        [&*last.policies[0].name, &*last.policies[1].name, &*last.next_page_token],
        ["c", "default", ""]
    );

    let request =
        pb::ListOverridesRequest { policy: String::new(), page_size: 1, page_token: "a".into() };
    let page = rpc.stub().list_overrides(request).await.unwrap().into_inner();
    let (strategy, config) = rule("fixed-window limit=3 windowSec=4");
    assert_eq!(
        page.overrides,
        [pb::Override { key: "b".into(), strategy, config, ..Default::default() }]
    );
    assert_eq!(page.next_page_token, "b");
}
