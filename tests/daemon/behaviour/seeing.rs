use crate::support::*;

const POLICIES: &str = r#"
[policies.burst]
strategy = "token-bucket"
config = { capacity = 1000, refillPerSec = 1 }

[policies.daily]
strategy = "calendar-window"
config = { limit = 1200, period = "day" }
overrides.vip.config = { limit = 9000, period = "week" }

[policies.trial]
strategy = "fixed-window"
config = { limit = 1, windowSec = 60 }
shadow = true
"#;

pub(super) async fn get_key_changes_nothing(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let stored = || -> Vec<Vec<u8>> {
        let values = store.servers.iter().flat_map(|server| {
            let mut names = server.usage_keys();
            names.sort();
            names.into_iter().map(|name| server.ask(&format!("GET {name}")))
        });
        values.collect()
    };
    let new =
        fleet.next().get_key(ask("daily", "vip").at(0.0).with("timeZone", "Asia/Tokyo")).await;
    let text = "calendar-window limit=9000 period=week timeZone=Asia/Tokyo anchor=2001-01-01";
    let ((strategy, config), options) = (rule(text), options(text));
    let own = pb::Override {
        key: "vip".into(),
        strategy: strategy.clone(),
        config: config.clone(),
        options: options.clone(),
        ..Default::default()
    };
    let expected = pb::GetKeyResponse {
        policy: "daily".into(),
        key: "vip".into(),
        r#override: Some(own),
        strategy,
        config,
        options,
        source: "override".into(),
        limit: 9000,
        used: Some(0),
        remaining: Some(9000),
        window_sec: 604_800.0,
        ..Default::default()
    };
    assert_eq!(new, expected);
    assert_eq!((fleet.metric("memory_bytes").await, stored()), (0.0, Vec::new()));

    fleet.next().charge(ask("burst", "acme").at(0.0).costing(1010)).await.unwrap();
    let (before, memory) = (stored(), fleet.metric("memory_bytes").await);
    // A look at a later time must not move the key's own time on.
    for (now, used, retry) in [(0.5, 1010, Some(10.5)), (500.0, 510, None), (0.5, 1010, Some(10.5))]
    {
        let seen = fleet.next().get_key(ask("burst", "acme").at(now)).await;
        assert_eq!((seen.used(), seen.retry_after_sec, &*seen.source), (used, retry, "policy"));
    }
    assert_eq!((stored(), fleet.metric("memory_bytes").await), (before, memory));
    assert_eq!(fleet.metric("decision_duration_seconds_count").await, 0.0);

    fleet.next().allow(ask("burst", "vip").at(0.0)).await;
    let request =
        pb::InspectKeyRequest { key: "vip".into(), now_sec: Some(0.0), ..Default::default() };
    let known = fleet.next().stub().inspect_key(request).await.unwrap().into_inner().keys;
    assert_eq!(
        known.iter().map(|it| (&*it.policy, it.used())).collect::<Vec<_>>(),
        [("burst", 1), ("daily", 0)]
    );
}

pub(super) async fn headers_tell_when_to_come_back(store: &Deployment) {
    let fleet = store.fleet(POLICIES);
    let item = |policy, key, cost| ask(policy, key).at(400.5).costing(cost);
    let lines = |headers: std::collections::BTreeMap<String, String>| {
        headers.into_iter().map(|(name, value)| format!("{name}: {value}\n")).collect::<String>()
    };
    let one = async |request| {
        lines(fleet.next().allow(AllowRequest { with_headers: true, ..request }).await.headers)
    };
    let all = async |requests: &[AllowRequest]| {
        let request = pb::AllowBatchRequest {
            requests: requests.into(),
            all_or_nothing: true,
            with_headers: true,
            max_wait_sec: 0.0,
        };
        let batch = fleet.next().stub().allow_batch(request).await.unwrap().into_inner();
        assert!(batch.responses.iter().all(|it| it.headers.is_empty()));
        lines(batch.headers)
    };
    // The bucket resets in 1,000 s, but its next token comes in 1.
    assert_eq!(
        one(item("burst", "a", 1000)).await,
        "ratelimit: \"burst\";r=0;t=1\nratelimit-policy: \"burst\";q=1000;w=1000\n\
         x-ratelimit-limit: 1000\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1\n"
    );
    assert_has(
        &one(item("burst", "a", 7)).await,
        "t=7\nratelimit-policy: \"burst\";q=1000;w=1000\nretry-after: 7\n",
    );
    assert!(!one(item("burst", "a", 1001)).await.contains("retry-after"));
    assert_eq!(one(item("trial", "a", 2)).await, "");

    assert_eq!(
        all(&[
            item("daily", "b", 1150),
            item("burst", "b", 1),
            item("burst", "c", 30),
            item("trial", "b", 1)
        ])
        .await,
        "ratelimit: \"daily\";r=50;t=86000, \"burst\";r=970;t=30\n\
         ratelimit-policy: \"daily\";q=1200;w=86400, \"burst\";q=1000;w=1000\n\
         x-ratelimit-limit: 1200\nx-ratelimit-remaining: 50\nx-ratelimit-reset: 86000\n"
    );
    let denied = all(&[item("burst", "a", 3), item("daily", "b", 60)]).await;
    assert_has(&denied, "\"burst\";r=0;t=3, \"daily\";r=50;t=86000\n");
    assert_has(&denied, "retry-after: 86000\nx-ratelimit-limit: 1200\nx-ratelimit-remaining: 50\n");
}
