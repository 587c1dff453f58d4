//! It decides as a daemon does.

use itertools::Itertools;

use super::*;

#[tokio::test]
async fn every_strategy_gives_a_daemons_verdicts() {
    let (daemon, traffic) = (Daemon::start(&[]), traffic(1, 3000));
    let in_order = traffic.iter().sorted_by(|a, b| a.1.total_cmp(&b.1)).collect_vec();
    for (strategy, config, limit) in STRATEGIES {
        let config = format!("{config},{limit}=4");
        assert_eq!(
            daemon.command(&format!("use-strategy {strategy} {}", config.replace(',', " "))).code,
            0
        );
        let answers = daemon
            .rpc()
            .stream(in_order.iter().map(|(key, time)| ask("", key).at(*time)).collect())
            .await;
        let denied = in_order
            .iter()
            .zip(answers)
            .filter(|(_, answer)| !answer.allowed())
            .map(|it| *it.0)
            .collect_vec();
        assert!((100..2900).contains(&denied.len()), "{strategy}");

        let report =
            report(&format!("--format csv --strategy {strategy} --set {config}"), as_csv(&traffic));
        let by_key = denied
            .iter()
            .counts_by(|it| it.0.clone())
            .into_iter()
            .map(|(key, it)| (key, it as u64));
        assert_eq!(denials(&report), by_key.collect(), "{strategy}");
        for period in report["timeline"].as_array().unwrap() {
            let start = number(&period["start_sec"]) as f64;
            let within = denied.iter().filter(|it| (start..start + 5.0).contains(&it.1));
            assert_eq!(period["denied"], within.count(), "{strategy} at {start}");
        }
        let totals = ["requests", "allowed", "denied", "keys", "keys_denied", "skipped", "late"];
        let keys = |all: &[&(String, f64)]| all.iter().unique_by(|it| &it.0).count();
        let expected =
            [3000, 3000 - denied.len(), denied.len(), keys(&in_order), keys(&denied), 0, 0];
        assert_eq!(totals.map(|name| number(&report[name]) as usize), expected);
    }
}

#[test]
fn no_strategy_is_left_out_of_these_tests() {
    let known = refusal("--strategy none", "");
    let tested = STRATEGIES.iter().map(|it| it.0).chain(["concurrency"]).sorted().join(", ");
    assert!(known.trim_end().ends_with(&format!(" {tested}")), "{known}");
    assert_has(
        &refusal("--strategy concurrency --set limit=1,leaseSec=1", ""),
        "how long each lease was held",
    );
}

const SITE: &str = r#"
[policies.address]
strategy = "fixed-window"
config = { limit = 40, windowSec = "3650d" }
key_type = "ip"
block = ["203.0.113.0/24"]
exempt = ["192.0.2.2"]
overrides."192.0.2.3" = { strategy = "fixed-window", config = { limit = 5, windowSec = "3650d" } }

[policies.login]
strategy = "fixed-window"
config = { limit = 6, windowSec = "3650d" }

[policies.plan]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
tiers.pro.config = { limit = 60 }

[checks.site]
trusted_proxies = ["10.0.0.0/8"]
limits = [
  { policy = "address", key = "{ip}" },
  { policy = "login", key = "{ip}", methods = ["POST"], path_prefix = "/login", cost = 2 },
  { policy = "plan", key = "{header.x-user}", tier = "{header.x-plan}", when_missing = "skip" },
]
"#;

#[tokio::test]
async fn a_check_gives_a_daemons_verdicts() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(2));
    let config = scratch.write("site.toml", SITE);
    let daemon = Daemon::start(&[&HTTP[..], &["--config", &config]].concat());
    let (mut web, mut log, mut denied) = (Web::to(&daemon.http).await, String::new(), Vec::new());
    let addresses = [
        "192.0.2.1",
        "192.0.2.2",
        "192.0.2.3",
        "203.0.113.9",
        "2001:db8::1",
        "2001:DB8::2",
        "junk",
    ];
    // One request a second, so that the timeline has each one's verdict.
    for second in 0..230 {
        let client = random.choice(addresses).unwrap();
        let (ip, further) =
            if random.bool() { (client, "198.51.100.1") } else { ("10.1.1.1", client) };
        let (method, path) =
            (["GET", "post"][random.usize(..2)], ["/", "//%6Cogin?a"][random.usize(..2)]);
        let (user, plan) = random.choice([("", ""), ("ann", ""), ("bo", "pro")]).unwrap();
        let headers = format!(
            "x-forwarded-for: {further}, {ip}\nx-forwarded-method: {method}\nx-forwarded-uri: {path}\n\
             x-user: {user}\nx-plan: {plan}"
        );
        denied.push(u64::from(
            web.exchange(&request("GET /check/site", headers, "")).await.status == 429,
        ));
        let entry = serde_json::json!({
            "time": START + second, "ip": ip, "request": format!("{method} {path} HTTP/1.1"),
            "http_x_forwarded_for": further, "x-user": user, "X-Plan": plan,
        });
        log += &format!("{entry}\n");
    }
    let report = report(&format!("--format jsonl --config {config} --check site"), log);
    let periods = report["timeline"].as_array().unwrap().iter();
    assert_eq!(periods.map(|it| number(&it["denied"])).collect_vec(), denied);
    let keys = denials(&report).into_keys().collect_vec();
    let expected =
        ["192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1", "2001:db8::2", "203.0.113.9", "ann"];
    assert_eq!(keys, expected);
    assert_has(&report["notes"].to_string(), "the key is not one that its policy takes");
}

#[test]
fn lines_are_put_in_order_as_far_as_reorder_goes() {
    let one_a_minute = "--strategy sliding-window-log --set limit=1,windowSec=1m";
    let log = [("a", 400), ("b", 402), ("a", 102), ("a", 0)]
        .map(|(key, second)| line(key, second, "GET /"))
        .concat();
    // A line from before its key's last one is decided at that one's time.
    for (flags, late, denied) in [("--reorder 402s", 0, 0), ("", 1, 0), ("--reorder 0s", 2, 2)] {
        let report = report(&format!("{one_a_minute} {flags}"), &log);
        assert_eq!((number(&report["late"]), number(&report["denied"])), (late, denied), "{flags}");
        assert_eq!(report["notes"].to_string().contains("--reorder"), late > 0);
    }
}

#[test]
fn files_are_merged_by_time_with_ties_in_their_order() {
    let scratch = Scratch::new();
    let config = "[policies.all]\nstrategy = 'fixed-window'\nconfig = { limit = 2, windowSec = 60 }\n\
        [policies.each]\nstrategy = 'fixed-window'\nconfig = { limit = 1, windowSec = 60 }\n\
        [checks.both]\nlimits = [{ policy = 'all', key = 'site' }, { policy = 'each', key = '{ip}' }]";
    let config = scratch.write("both.toml", config);
    let a = scratch.write("a", line("a", 5, "GET /").repeat(2));
    let b = scratch.write("b", line("b", 5, "GET /").repeat(2) + &line("c", 1, "GET /"));
    // After c there is room for one more. Whoever gets it is then over its own limit, and the other never is.
    assert_eq!(
        denials(&report(&format!("--config {config} {a} {b}"), "")),
        counts([("a", 1), ("site", 3)])
    );
    assert_eq!(
        denials(&report(&format!("--config {config} {b} {a}"), "")),
        counts([("b", 1), ("site", 3)])
    );
}

#[test]
fn a_policy_in_shadow_allows_and_says_what_it_would_deny() {
    let scratch = Scratch::new();
    let config = "[policies.new]\nstrategy = 'fixed-window'\nconfig = { limit = 1, windowSec = 60 }\nshadow = true";
    let flags = format!("--config {}", scratch.write("new.toml", config));
    let report = report(&flags, line("192.0.2.1", 0, "GET /").repeat(3));
    assert_eq!([&report["denied"], &report["limits"][0]["denied"]], [0, 2]);
    assert_has(&report["notes"].to_string(), "the 2 requests that it would deny");
}

#[test]
fn flags_that_pick_nothing_say_what_there_is() {
    let site = "--config examples/proxies/limits.toml";
    for (flags, said) in [
        (
            site.into(),
            "the checks [site, site-envoy, site-nginx] and the policies [login, per-address, plan]",
        ),
        (format!("{site} --policy logon"), "did you mean \"login\""),
        (format!("{site} --check site --key {{path}}"), "cannot be used with"),
        (format!("{site} --check site --suggest 99"), "this check has 3 limits"),
        ("--check site".into(), "--config"),
        ("--key {adress}".into(), "unknown placeholder"),
        ("--config examples/envoy/rules.yaml".into(), "a TOML policy file"),
        ("--field time=ts".into(), "--field needs --format"),
        ("--format csv --field tim=ts".into(), "did you mean \"time\""),
        ("--suggest 0".into(), "above 0 and up to 100"),
        ("no-such.log".into(), "cannot read no-such.log"),
        ("examples".into(), "cannot read examples"),
        ("- -".into(), "only once"),
    ] {
        assert_has(&refusal(&flags, ""), said);
    }
}

#[test]
fn a_fault_in_a_config_is_said_once() {
    for said in [refusal("--set capacity=-1", ""), Daemon::refusal(&["--set", "capacity=-1"])] {
        assert_eq!(said.matches("capacity must be").count(), 1, "{said}");
    }
}
