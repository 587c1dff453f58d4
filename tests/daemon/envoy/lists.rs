//! `rate_limits` and `count_denied`.

use super::*;

const RULES: &str = "
- key: two
  rate_limits:
  - { name: small, unit: year, requests_per_unit: 3 }
  - { name: large, unit: year, requests_per_unit: 10 }
- key: model
  rate_limits:
  - { name: calls, unit: year, requests_per_unit: 1000 }
  - { strategy: token-bucket, config: { capacity: 100, refillPerSec: 0.0001 }, count_denied: true }
- key: calls
  rate_limits:
  - { name: calls, unit: year, requests_per_unit: 2 }
  - { name: tokens, unit: year, requests_per_unit: 10, count_denied: true }
- key: quota
  quota_mode: true
  rate_limits:
  - { name: small, unit: year, requests_per_unit: 3 }
  - { name: large, unit: year, requests_per_unit: 10 }
- { key: other, 100/y }
- { key: past_small, rate_limit: { unlimited: true, replaces: [{ name: small }, { name: calls }] } }";

/// With `past_small` beside it, a descriptor shows the other limit of its list.
async fn a_list_is_all_or_nothing(store: Deployment, flags: &[&str]) {
    Gateway::start(RULES, &[&store.flags(), flags].concat())
        .expect(&[
            ("two=1 x2", "OK 1/3"),
            ("two=1 x2", "OVER_LIMIT 1/3!"),
            ("two=1 x0 | past_small=1", "OK 8/10 4294967295/none"),
            ("two=1 x-1", "OK 2/3"),
            ("two=1 x0 | past_small=1", "OK 9/10 4294967295/none"),
            // What counts if denied is counted when the list is denied, and can deny it.
            ("calls=1 x5 | other=1 x0", "OVER_LIMIT 2/2! 100/100"),
            ("calls=1 x0 | past_small=1", "OK 5/10 4294967295/none"),
            ("calls=1 x6", "OVER_LIMIT 0/10!"),
            ("calls=1 x-1", "OK 0/10"),
            ("model=1 x0", "OK 100/100"),
            ("model=1 x150 | other=2 x0", "OVER_LIMIT 0/100! 100/100"),
            ("model=1 x0", "OVER_LIMIT 0/100!"),
            ("model=1 x-100", "OK 50/100"),
            // A quota that is over spends nothing, though the call passes.
            ("quota=1 x4 | quota=2 | other=3", "OK 3/3! 2/3 99/100"),
            ("quota=1 x0 | past_small=1", "OK 10/10 4294967295/none"),
            ("quota=1 x4 | quota=2 x3", "OVER_LIMIT 3/3! 2/3!"),
        ])
        .await;
}

#[tokio::test]
async fn lists_are_counted_in_memory() {
    for flags in [&[][..], &["--envoy-all-or-nothing"]] {
        a_list_is_all_or_nothing(Deployment::memory().await, flags).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn lists_are_counted_in_a_store() {
    for flags in [&[][..], &["--envoy-all-or-nothing"]] {
        a_list_is_all_or_nothing(Deployment::redis().await, flags).await;
        a_list_is_all_or_nothing(Deployment::cluster().await, flags).await;
    }
}

#[tokio::test]
async fn a_denied_list_holds_other_descriptors_back_only_if_all_or_nothing_is_on() {
    Gateway::start(RULES, &[]).expect(&[("two=1 x4 | other=1", "OVER_LIMIT 3/3! 99/100")]).await;
    Gateway::start(RULES, &["--envoy-all-or-nothing"])
        .expect(&[("two=1 x4 | other=1 | model=1 x7", "OVER_LIMIT 3/3! 100/100 93/100")])
        .await;
}

#[tokio::test]
async fn each_entry_keeps_its_own_usage_when_the_list_is_reordered() {
    let bucket = |capacity| {
        format!(
            "{{ strategy: token-bucket, config: {{ capacity: {capacity}, refillPerSec: 0.0001 }}"
        )
    };
    let named = |name| format!("{{ name: {name}, unit: year, requests_per_unit: 50");
    let rules = |a: &str, b: &str| format!("- {{ key: k, rate_limits: [{a} }}, {b} }}] }}");
    for (small, large, after) in [
        (bucket(5), bucket(50) + ", count_denied: true", "OK 3/5"),
        (named("a").replace("50", "5"), named("b") + ", count_denied: true", "OK 3/5"),
    ] {
        let gateway = Gateway::start(&rules(&small, &large), &[]);
        gateway.expect(&[("k=1", "OK 4/5"), ("k=1 x30", "OVER_LIMIT 4/5!")]).await;
        gateway.rewrite(&rules(&large, &small), true).await;
        gateway
            .expect(&[("k=1", after), ("k=1 x17", "OVER_LIMIT 3/5!"), ("k=1 x0", "OK 1/50")])
            .await;
    }
}

#[tokio::test]
async fn every_strategy_can_count_what_a_model_reports_afterwards() {
    let window = "limit: 100, windowSec: 31536000";
    let configs = [
        ("fixed-window", window),
        ("sliding-window-log", window),
        ("sliding-window-counter", window),
        ("token-bucket", "capacity: 100, refillPerSec: 0.001"),
        ("leaky-bucket", "capacity: 100, leakPerSec: 0.001"),
    ];
    let rules = configs.map(|(name, config)| {
        let limit = format!("strategy: {name}, config: {{ {config} }}, count_denied: true");
        format!("- {{ key: {name}, rate_limit: {{ {limit} }} }}\n")
    });
    let gateway = Gateway::start(&rules.concat(), &[]);
    for (name, _) in configs {
        for (hits, expected) in [
            (0, "OK 100/100"),
            (100, "OK 0/100"),
            (0, "OK 0/100"),
            (30, "OVER_LIMIT 0/100!"),
            (0, "OVER_LIMIT 0/100!"),
        ] {
            gateway.expect(&[(&format!("{name}=1 x{hits}"), expected)]).await;
        }
    }
}

#[tokio::test]
async fn the_status_and_the_headers_give_the_longest_wait() {
    let log = |secs| {
        format!("{{ strategy: sliding-window-log, config: {{ limit: 1, windowSec: {secs} }} }}")
    };
    let (short, long) = (log(1000), log(9000));
    let rules = format!(
        "- {{ key: short, rate_limit: {short} }}\n- {{ key: long, rate_limit: {long} }}\n\
         - {{ key: up, rate_limits: [{short}, {long}] }}\n- {{ key: down, rate_limits: [{long}, {short}] }}\n\
         - {{ key: short_quota, quota_mode: true, rate_limit: {short} }}\n\
         - {{ key: long_quota, quota_mode: true, rate_limit: {long} }}"
    );
    let gateway = Gateway::start(&rules, &["--envoy-headers"]);
    for (descriptors, thousands) in [
        ("long=1 | short=1", 9),
        ("short=2 | long=2", 9),
        ("up=1", 9),
        ("down=1", 9),
        // One quota with room is enough.
        ("short_quota=1 | long_quota=1", 1),
    ] {
        gateway.send(request(descriptors)).await.unwrap();
        let denied = gateway.send(request(descriptors)).await.unwrap();
        let reset: i64 = denied.response_headers_to_add[2].value.parse().unwrap();
        assert_eq!((denied.overall_code(), (reset + 500) / 1000), (Code::OverLimit, thousands));
        assert!(denied.statuses.iter().any(|it| it.duration_until_reset.unwrap().seconds == reset));
    }
}
