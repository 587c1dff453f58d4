use crate::config_file::policy;
use crate::support::*;

#[tokio::test]
async fn metrics_count_by_policy_and_reason_and_never_by_key() {
    let daemon = Daemon::start(&["--set", "capacity=2", "--threads", "2"]);
    let rpc = daemon.rpc();
    rpc.switch("trial", "fixed-window limit=0 windowSec=1").await;
    rpc.update("trial", Some(true), None).await.unwrap();
    let traffic = async |name: &str| {
        let mut requests = vec![ask("", name).at(0.0); 3];
        requests.extend([ask("trial", name), ask(name, "key"), ask("", ""), ask("", name).dry()]);
        daemon.rpc().stream(requests).await;
        daemon.get("/metrics").await
    };
    let first = traffic("secret").await;
    assert_eq!(first.lines().count(), traffic("another").await.lines().count());
    assert!(!first.contains("secret"));
    for (series, value) in [
        ("decisions_total{policy=\"default\",allowed=\"true\",reason=\"none\"}", 4.0),
        ("decisions_total{policy=\"default\",allowed=\"false\",reason=\"over_limit\"}", 2.0),
        (
            "shadow_decisions_total{policy=\"trial\",allowed=\"true\",reason=\"cost_exceeds_limit\"}",
            2.0,
        ),
        ("refused_requests_total{reason=\"unknown_policy\"}", 2.0),
        ("refused_requests_total{reason=\"invalid\"}", 2.0),
        ("decision_duration_seconds_bucket{le=\"+Inf\"}", 12.0),
        ("keys{policy=\"default\"}", 2.0),
        ("memory_limit_bytes", 1073741824.0),
    ] {
        assert_eq!(daemon.metric(series).await, value, "{series}");
    }
    rpc.delete("trial").await.unwrap();
    eventually("its series went", async || !daemon.get("/metrics").await.contains("trial")).await;
    assert_has(&daemon.get("/healthz").await, "200 OK");
}

#[tokio::test]
async fn every_series_that_an_alert_uses_is_there_from_the_start() {
    let scratch = Scratch::new();
    let path = scratch.write("limits.toml", crate::config_file::policy("api", 1));
    let daemon = Daemon::start(
        &[&HTTP[..], &["--config", &path, "--state-dir", &scratch.path("state")]].concat(),
    );
    daemon.rpc().switch("later", HUNDREDS[0]).await;
    let page = daemon.get("/metrics").await;
    let alerts = include_str!("../../deploy/prometheus/alerts.yml");
    let words = alerts.split(|it: char| it != '_' && !it.is_alphanumeric());
    let needs_more = |name: &str| name.contains("_store_") || name.contains("_envoy_");
    let names: Vec<_> = words.filter(|it| it.starts_with("limiterd_") && !needs_more(it)).collect();
    assert!(names.len() > 10);
    names.iter().for_each(|name| assert_has(&page, &format!("\n{name}")));
    for policy in ["api", "later"] {
        let labels = [
            "degraded_decisions_total{policy=\"P\"}",
            "decisions_total{policy=\"P\",allowed=\"false\",reason=\"over_limit\"}",
        ];
        labels.iter().for_each(|it| assert_eq!(series(&page, &it.replace('P', policy)), Some(0.0)));
    }
}

#[tokio::test]
async fn top_says_who_is_limited_and_by_which_policy() {
    let daemon = Daemon::start(&["--set", "capacity=0", "--threads", "2"]);
    let (rpc, hostile) = (daemon.rpc(), "\x1b[2J\nevil");
    assert_has(&daemon.command("top").out, "nobody was denied");
    rpc.switch("trial", "fixed-window limit=0 windowSec=1").await;
    rpc.update("trial", Some(true), None).await.unwrap();
    for (policy, key, times) in
        [("", "small", 1), ("trial", hostile, 5), ("", "large", 4), ("", "large", 4)]
    {
        daemon.rpc().stream(vec![ask(policy, key); times]).await;
    }
    assert_eq!(rpc.most_denied("trial").await, [("trial".into(), hostile.into(), 5)]);
    let table = r#"DENIED  USED  LIMIT  REASON                       POLICY   KEY
     8     0      0  cost_exceeds_limit           default  "large"
     5     0      0  cost_exceeds_limit (shadow)  trial    "\u{1b}[2J\nevil"
"#;
    assert_eq!(daemon.command("top --count 2").out, table);
    assert_eq!(daemon.command("top --count 2 --since 1h").out, table);
    assert_has(&daemon.command("top --since 61m").err, "at most 1h");
    for since_sec in [-1.0, 3601.0, f64::NAN] {
        let request = pb::ListDeniedKeysRequest { since_sec, ..Default::default() };
        assert_refused(
            rpc.stub().list_denied_keys(request).await,
            tonic::Code::InvalidArgument,
            "since_sec",
        );
    }
}

#[tokio::test]
async fn top_finds_an_address_by_its_group() {
    let file = "[policies.site]\nstrategy = 'fixed-window'\nconfig = { limit = 2, windowSec = '3650d' }\nkey_type = 'ip'";
    let fleet = Deployment::memory().await.fleet(file);
    for address in ["2001:db8::1", "192.0.2.1"] {
        fleet.next().stream(vec![ask("site", address); 3]).await;
    }
    let found = fleet.daemons[0].command("top --key 2001:DB8::7").out;
    let rows: Vec<_> = found.lines().skip(1).collect();
    assert_eq!(rows, ["     1     2      2  over_limit  site    \"2001:db8::/56\""]);
}

#[tokio::test]
async fn status_has_the_last_hour_and_a_file_that_is_bad() {
    let text = policy("api", 2) + &policy("idle", 1) + &policy("trial", 1) + "shadow = true";
    let fleet = Deployment::memory().await.fleet(&text);
    let (daemon, rpc) = (&fleet.daemons[0], fleet.next());
    for name in ["api", "trial"] {
        rpc.stream(vec![ask(name, "ann").at(0.0); 5]).await;
        rpc.allow(ask(name, "ann").at(0.0).dry()).await;
    }
    let well = daemon.command("status");
    let table = "Nothing is wrong.
In the last hour:
     ALLOWED      DENIED  SHADOW DENIED  POLICY
           2           3              0  api
           1           0              4  trial
           0           0              0  idle
";
    assert_eq!((well.code, &*well.out), (0, table));

    let search = pb::GetStatusRequest { search: "I".into(), count: 1, ..Default::default() };
    let found = rpc.stub().get_status(search).await.unwrap().into_inner();
    assert_eq!((found.policy_count, found.policies.len()), (3, 1));
    assert_eq!(found.total.unwrap().allowed.iter().sum::<u32>(), 3);

    daemon.reload("config", false, || _ = fleet.scratch.write("limits.toml", "[secret")).await;
    let bad = daemon.command("status");
    assert!(bad.code == 1 && bad.out.contains("failed to load (config)"), "{}", bad.out);
    daemon.reload("config", true, || _ = fleet.scratch.write("limits.toml", text + "\n")).await;
    assert_eq!(rpc.problems().await, [""; 0]);
}

#[tokio::test]
async fn the_log_has_each_admin_change_and_no_request() {
    for format in ["text", "json"] {
        let daemon = Daemon::start(&["--log-format", format]);
        let (rpc, before) = (daemon.rpc(), daemon.log().lines().count());
        rpc.stream(vec![ask("", "key"); 100]).await;
        rpc.set_override("", "a\nb", " capacity=1 refillPerSec=1").await.unwrap();
        let log = daemon.log();
        let [line] = log.lines().skip(before).collect::<Vec<_>>()[..] else { panic!("{log}") };
        ["SetOverride default", "token-bucket capacity=1", "127.0.0.1"]
            .iter()
            .for_each(|it| assert_has(line, it));
        assert_eq!(serde_json::from_str::<serde_json::Value>(line).is_ok(), format == "json");
    }
}
