//! Finding out what the rules do: their metrics, the log, and `explain`.

use super::*;

const RULES: &str = "- { key: user, 10/y }
- { key: user, value: 'a \"b\"', shadow_mode: true, 1/y }
- { key: user, value: staff }
- key: team
  descriptors:
  - { key: path, value: '/api/*', 5/y }";

/// A rule's hits, and how many of them were over its limit, near it, and shadowed.
async fn counts(gateway: &Gateway, rule: &str) -> [f64; 4] {
    let mut counts = [0.0; 4];
    for (count, name) in counts.iter_mut().zip(["hits", "over_limit", "near_limit", "shadowed"]) {
        let series = format!("envoy_rule_{name}_total{{domain=\"test\",rule={rule:?}}}");
        assert_has(&gateway.daemon.get("/metrics").await, &series);
        *count = gateway.daemon.metric(&series).await;
    }
    counts
}

#[tokio::test]
async fn each_rule_counts_its_hits_as_the_original_does() {
    let gateway = Gateway::start(RULES, &[]);
    assert_eq!(counts(&gateway, "team path=/api/*").await, [0.0; 4]);
    for (descriptors, expected) in [
        ("user=secret x8", [8.0, 0.0, 0.0, 0.0]),
        ("user=secret", [9.0, 0.0, 1.0, 0.0]),
        ("user=secret x3", [12.0, 2.0, 2.0, 0.0]),
        ("user=secret | user=secret x-1", [13.0, 3.0, 2.0, 0.0]),
        ("user=other x12", [25.0, 5.0, 4.0, 0.0]),
    ] {
        gateway.send(request(descriptors)).await.unwrap();
        assert_eq!(counts(&gateway, "user").await, expected, "{descriptors}");
    }
    let mut shadowed = request("user=? x3 | own=secret @1,6");
    shadowed.descriptors[0].entries[0].value = "a \"b\"".into();
    gateway.send(shadowed).await.unwrap();
    assert_eq!(counts(&gateway, r#"user=a \"b\""#).await, [3.0, 2.0, 1.0, 2.0]);
    assert_eq!(counts(&gateway, "(own limit)").await, [1.0, 0.0, 1.0, 0.0]);

    gateway.rewrite("- { key: new, 1/y }\n- { key: user, 20/y }", true).await;
    assert_eq!(counts(&gateway, "user").await, [25.0, 5.0, 4.0, 0.0]);
    let page = gateway.daemon.get("/metrics").await;
    assert!(!page.contains("secret") && !page.contains("team"), "{page}");
}

#[tokio::test]
async fn what_matches_no_rule_is_counted_and_a_sample_is_logged() {
    let gateway = Gateway::start(RULES, &[]);
    for _ in 0..3 {
        let unmatched = "usr=secret | team=1 | team=1 path=/x | user=1 more=1 | user=staff";
        gateway.send(request(unmatched)).await.unwrap();
        gateway
            .send(RateLimitRequest { domain: "tets\n".into(), ..request("user=1") })
            .await
            .unwrap();
    }
    let daemon = &gateway.daemon;
    assert_eq!(daemon.metric("envoy_unmatched_descriptors_total{domain=\"test\"}").await, 12.0);
    assert_eq!(daemon.metric("envoy_unknown_domain_requests_total").await, 3.0);
    assert!(!daemon.get("/metrics").await.contains("tets"));
    let log = daemon.log();
    assert_has(&log, "\"usr\", has a key that no rule has there (did you mean \"user\"?)");
    assert_has(&log, "no file has the domain \"tets\\n\"");
    assert!(
        log.lines().filter(|it| it.contains("usr") || it.contains("tets")).count() == 2
            && !log.contains("secret"),
        "{log}"
    );
}

#[test]
fn explain_names_the_rule_or_the_entry_that_failed() {
    let scratch = Scratch::new();
    let path = scratch.write("rules.yaml", file(RULES));
    for (asked, code, parts) in [
        (
            "test team=a path=/api/x=1",
            0,
            &[
                "team=a matches team, at rules.yaml:6\npath=/api/x=1 matches path=/api/*, at rules.yaml:8\n",
                "rule team path=/api/*: fixed-window limit=5 windowSec=31536000",
            ][..],
        ),
        ("test user=staff", 0, &["rules.yaml:5", "it is exempt"]),
        (
            "test team=a path=/x",
            1,
            &["rules.yaml:6", "entry 2, \"path\", has a value", "\"/api/*\""],
        ),
        ("test team=a pth=/x", 1, &["entry 2, \"pth\", has a key", "did you mean \"path\""]),
        ("test team=a", 1, &["needs another entry", "the keys are \"path\""]),
        ("test user=ann path=/x", 1, &["entry 2, \"path\", is one more than the rules have"]),
        ("tests user=ann", 1, &["no file has the domain \"tests\" (did you mean \"test\"?)"]),
        ("test user", 2, &["KEY=VALUE"]),
    ] {
        let command = ["explain", "--envoy-config", &path, "--domain"];
        let said = run(&command.into_iter().chain(asked.split(' ')).collect::<Vec<_>>());
        let text = (said.out + &said.err).replace(&scratch.path(""), "");
        parts.iter().for_each(|part| assert_has(&text, part));
        assert_eq!(said.code, code, "{asked}");
    }
}

#[tokio::test]
async fn a_backup_holds_the_usage_of_the_rules_that_its_target_has() {
    let rules = "  - { key: user, 5/y }";
    let (source, target) = (Gateway::start(rules, &[]), Gateway::start(rules, &[]));
    source.expect(&[("user=ann x2", "OK 3/5")]).await;
    target.expect(&[("user=bo x2", "OK 3/5")]).await;
    let file = source.scratch.path("backup");
    source.daemon.command(&format!("backup {file}"));
    assert_has(&target.daemon.command(&format!("restore {file}")).err, "--replace");
    assert_eq!(
        target.daemon.command(&format!("restore {file} --replace")).out,
        "restored 1 policies and 1 keys\n"
    );
    target.expect(&[("user=ann", "OK 2/5"), ("user=bo", "OK 4/5")]).await;
    assert_has(
        &Daemon::start(&[]).command(&format!("restore {file}")).out,
        "left out 1 of Envoy rules",
    );

    target.daemon.command("reset-key --domain test user=ann");
    assert_has(&target.daemon.logged("ResetDescriptor").await, "\"user=ann\"");
}
