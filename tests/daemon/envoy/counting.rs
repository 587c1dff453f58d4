use super::*;

const RULES: &str = "
- { key: two, 2/y }
- { key: ten, 10/y }
- { key: zero, 0/y }
- { key: free, rate_limit: { unlimited: true } }
- { key: trial, 1/y, shadow_mode: true }
- { key: quota, 1/y, quota_mode: true }
- { key: log, rate_limit: { strategy: sliding-window-log, config: { limit: 3, window_sec: 3600 } } }
- { key: paced, rate_limit: { strategy: leaky-bucket, config: { capacity: 2, leakPerSec: 0.001 } } }";

async fn counts_as_the_original_does(store: Deployment) {
    let gateway = Gateway::start(RULES, &store.flags());
    gateway
        .expect(&[
            ("two=1 x2 | ten=1", "OK 0/2 9/10"),
            ("two=1 x0", "OK 0/2"),
            ("two=1 | ten=1", "OVER_LIMIT 0/2! 8/10"),
            ("two=1 x0", "OVER_LIMIT 0/2!"),
            ("two=1 x-2", "OK 1/2"),
            ("two=1 x-99 | two=new x-1", "OK 2/2 2/2"),
            ("ten=2 x50", "OVER_LIMIT 0/10!"),
            ("ten=2 x-45", "OK 5/10"),
            ("free=1 x99 | zero=1 x0", "OK 4294967295/none 0/0"),
            ("zero=1", "OVER_LIMIT 0/0!"),
            ("trial=1 x3", "OK 0/1"),
            ("trial=1 x-2", "OK 0/1"),
            ("quota=1 x2 | quota=2", "OK 0/1! 0/1"),
            ("quota=1 | quota=2 | ten=3", "OVER_LIMIT 0/1! 0/1! 9/10"),
            ("quota=3 | zero=1", "OVER_LIMIT 0/1 0/0!"),
        ])
        .await;
    let three_each = RateLimitRequest { hits_addend: 3, ..request("ten=4 | ten=5 x1") };
    assert_eq!(summary(&gateway.send(three_each).await.unwrap()), "OK 7/10 9/10");
}

async fn all_or_nothing_spends_nothing_on_a_denial(store: Deployment) {
    let gateway =
        Gateway::start(RULES, &[&store.flags()[..], &["--envoy-all-or-nothing"]].concat());
    gateway
        .expect(&[
            ("two=1 x2 | ten=1", "OK 0/2 9/10"),
            ("ten=1 | two=1 | log=1 | trial=1", "OVER_LIMIT 9/10 0/2! 3/3 1/1"),
            ("two=1 x-1 | ten=1 | trial=1 x2", "OK 1/2 8/10 1/1"),
            ("quota=1 x2 | quota=2 | ten=1", "OK 1/1! 0/1 7/10"),
            ("quota=1 x2 | quota=2 | ten=1", "OVER_LIMIT 1/1! 0/1! 7/10"),
            ("ten=1 x4 | ten=1 x4", "OVER_LIMIT 7/10! 7/10!"),
            ("ten=1 x0 | two=1 x0 | log=1 x0", "OK 7/10 1/2 3/3"),
        ])
        .await;
}

#[tokio::test]
async fn hits_are_counted_in_memory() {
    counts_as_the_original_does(Deployment::memory().await).await;
    all_or_nothing_spends_nothing_on_a_denial(Deployment::memory().await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hits_are_counted_in_a_store() {
    counts_as_the_original_does(Deployment::redis().await).await;
    all_or_nothing_spends_nothing_on_a_denial(Deployment::redis().await).await;
    all_or_nothing_spends_nothing_on_a_denial(Deployment::cluster().await).await;
}

#[tokio::test]
async fn a_rule_with_a_strategy_counts_only_what_it_allows() {
    let gateway = Gateway::start(RULES, &[]);
    gateway
        .expect(&[
            ("log=1 x2", "OK 1/3"),
            ("log=1 x2", "OVER_LIMIT 1/3!"),
            ("log=1", "OK 0/3"),
            ("paced=1 | paced=1 | paced=1 x-1 | paced=1", "OVER_LIMIT 1/2 0/2 0/2 0/2!"),
        ])
        .await;
    let status = gateway.send(request("log=2")).await.unwrap().statuses.remove(0);
    assert_eq!(
        (status.current_limit.unwrap().unit, status.duration_until_reset.unwrap().seconds),
        (3, 3600)
    );
}

#[tokio::test]
async fn global_shadow_changes_only_the_overall_code_and_shows_in_top() {
    let gateway = Gateway::start(RULES, &["--envoy-shadow"]);
    gateway.expect(&[("zero=a,b | ten=1", "OK 0/0! 9/10")]).await;
    let policy = "envoy@test/fixed-window/31536000";
    assert_eq!(
        gateway.daemon.rpc().most_denied("").await,
        [(policy.into(), "zero=a\\,b".into(), 1)]
    );
    let series =
        format!("shadow_decisions_total{{policy=\"{policy}\",allowed=\"true\",reason=\"none\"}}");
    assert_eq!(gateway.daemon.metric(&series).await, 1.0);
}

#[tokio::test]
async fn windows_are_aligned_to_time_zero_in_every_unit() {
    let units = [
        ("Second", 1),
        ("MINUTE", 60),
        ("hour", 3600),
        ("day", 86_400),
        ("month", 2_592_000),
        ("year", 31_536_000),
        ("week", 604_800),
    ];
    let rules = units.map(|(name, _)| {
        format!("- {{ key: {name}, rate_limit: {{ unit: {name}, requests_per_unit: 5 }} }}\n")
    });
    let gateway = Gateway::start(&rules.concat(), &[]);
    let now =
        async || gateway.daemon.rpc().allow(ask("", "clock").dry()).await.decided_at_sec as i64;
    for (number, (name, length)) in (1..).zip(units) {
        let before = now().await;
        let status = gateway.send(request(&format!("{name}=1"))).await.unwrap().statuses.remove(0);
        let reset = status.duration_until_reset.unwrap();
        assert!((before..=now().await).any(|now| length - now % length == reset.seconds), "{name}");
        assert_eq!((status.current_limit.unwrap().unit, reset.nanos), (number, 0));
    }
}

#[tokio::test]
async fn headers_come_from_the_tightest_descriptor_or_one_that_is_over() {
    assert!(
        Gateway::start(RULES, &[])
            .send(request("ten=1"))
            .await
            .unwrap()
            .response_headers_to_add
            .is_empty()
    );
    let gateway = Gateway::start(RULES, &["--envoy-headers"]);
    for (descriptors, limit, remaining) in [
        ("ten=1 | two=1 | free=1 | unknown=1", "2", "1"),
        ("zero=1 | ten=2 x11 | quota=1 x2 | two=2", "10", "0"),
    ] {
        let headers = gateway.send(request(descriptors)).await.unwrap().response_headers_to_add;
        let pairs: Vec<_> = headers.iter().map(|it| (&*it.key, &*it.value)).collect();
        assert_eq!(pairs[..2], [("RateLimit-Limit", limit), ("RateLimit-Remaining", remaining)]);
        assert_eq!(pairs[2].0, "RateLimit-Reset");
    }
}

#[tokio::test]
async fn usage_outlasts_a_reload_a_bad_reload_and_a_restart() {
    let state = Scratch::new();
    let flags = ["--state-dir", &state.path("state")];
    let gateway = Gateway::start("- { key: k, 5/y }", &flags);
    gateway.expect(&[("k=1 x4", "OK 1/5")]).await;
    gateway.rewrite("- { key: k, 10/y }", true).await;
    gateway.rewrite("- { key: k, 20/y }\n- { key: k }", false).await;
    gateway.expect(&[("k=1", "OK 5/10")]).await;
    gateway.daemon.stop().await;
    Gateway::start("- { key: k, 7/y }", &flags).expect(&[("k=1", "OK 1/7")]).await;
}

#[tokio::test]
async fn a_rule_can_lock_out_and_no_access_list_reaches_it() {
    let rule = "- { key: user, rate_limit: { strategy: lockout, config: { limit: 2, windowSec: 1h, blockSec: 1h } } }";
    let gateway = Gateway::start(rule, &[]);
    let request = pb::InspectDescriptorRequest {
        domain: "test".into(),
        entries: vec![pb::Entry { key: "user".into(), value: "ann".into() }],
    };
    let key = gateway
        .daemon
        .rpc()
        .stub()
        .inspect_descriptor(request)
        .await
        .unwrap()
        .into_inner()
        .keys
        .remove(0)
        .key;
    gateway.daemon.rpc().set_access(&format!("block * {key}"), None).await.unwrap();
    gateway
        .expect(&[
            ("user=ann", "OK 1/2"),
            ("user=ann", "OK 0/2"),
            ("user=ann x0", "OVER_LIMIT 0/2!"),
        ])
        .await;
}
