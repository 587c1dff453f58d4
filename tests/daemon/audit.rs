//! What the log says of changes and denials.

use std::fs;

use limiter_client::Client;
use serde_json::Value;

use crate::config_file::policy;
use crate::support::*;

fn lines(daemon: &Daemon, start: &str) -> Vec<Value> {
    let lines = daemon
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect::<Vec<Value>>();
    lines.into_iter().filter(|line| line["message"].as_str().unwrap().starts_with(start)).collect()
}

#[tokio::test]
async fn each_change_has_one_line_that_says_who_made_it() {
    let (scratch, authority) = (Scratch::new(), Authority::new());
    let (cert, key) = authority.issue();
    let files = [
        ("--tls-cert", cert),
        ("--tls-key", key),
        ("--tls-client-ca", authority.pem()),
        ("--token-file", "caller".into()),
        ("--admin-token-file", "ann\nbob".into()),
    ];
    let flags = files.map(|(flag, contents)| format!("{flag}={}", scratch.write(flag, contents)));
    let daemon = Daemon::start(
        &[&flags.each_ref().map(String::as_str)[..], &["--log-format", "json"]].concat(),
    );
    let client = |token: &str, name: &str| {
        let (cert, key) = authority.issue_for(name);
        let builder = Client::builder(&daemon.address).timeout(PATIENCE).tls_ca(authority.pem());
        builder.tls_identity(cert, key).token(token).connect_lazy().unwrap()
    };
    let (ann, bob) = (client("ann", "ann.example.com"), client("bob", "spiffe://example.com/bob"));
    ann.set_tier("", "pro", [("capacity", 20.0)], []).await.unwrap();
    bob.delete_tier("", "pro").await.unwrap();
    bob.delete_tier("", "pro").await.unwrap_err();
    client("caller", "web.example.com").reset_key("", "a\nb").await.unwrap();

    let logged = lines(&daemon, "admin change");
    let said = logged
        .iter()
        .map(|line| ["message", "token", "subject"].map(|it| line[it].as_str().unwrap_or("")));
    // The fingerprints are the start of what `printf ann | sha256sum` prints.
    assert_eq!(
        said.collect::<Vec<_>>(),
        [
            [
                "admin change: load of 1 policies: add policy default: token-bucket capacity=10 refillPerSec=1",
                "",
                ""
            ],
            ["admin change: SetTier default pro: capacity=20", "49915e0d", "CN=ann.example.com"],
            ["admin change: DeleteTier default pro", "81b637d8", "spiffe://example.com/bob"],
            ["admin change: ResetKey default \"a\\nb\"", "61de55ba", "CN=web.example.com"],
        ]
    );
    assert!(logged[1..].iter().all(|line| line["by"].as_str().unwrap().starts_with("127.0.0.1:")));
}

#[tokio::test]
async fn a_reset_over_http_is_logged_and_so_is_a_change_of_checks() {
    let scratch = Scratch::new();
    let file = |key: &str| {
        policy("api", 1) + &format!("[checks.site]\nlimits = [{{ policy = 'api', key = '{key}' }}]")
    };
    let (path, tokens) =
        (scratch.write("limits.toml", file("{ip}")), scratch.write("tokens", "ann"));
    let daemon =
        Daemon::start(&[&HTTP[..], &["--config", &path, "--token-file", &tokens]].concat());
    let headers = format!("{JSON}\nauthorization: Bearer ann");
    let reset =
        request("POST /limiter.v1.Limiter/ResetKey", headers, r#"{"key": "k", "policy": "api"}"#);
    Web::to(&daemon.http).await.exchange(&reset).await;
    assert_has(&daemon.logged("ResetKey api \"k\"").await, "token=49915e0d");
    daemon.reload("config", true, || fs::write(&path, file("{host}")).unwrap()).await;
    assert_has(
        &daemon.logged("change check site").await,
        "key=\"{ip}\" -> deny_status=429, api: key=\"{host}\"",
    );
}

#[tokio::test]
async fn a_reset_and_a_credit_log_their_notes() {
    let plan = "[policies.default]\nstrategy = 'calendar-window'\nconfig = { limit = 1, period = 'month' }\ncredits = true";
    let store = Deployment::memory().await;
    let durable = store.durable(plan);
    let daemon = durable.start();
    for (line, logged) in
        [("reset-key ann", "ResetKey"), ("credit ann --amount 5 --request-id a", "Credit")]
    {
        assert_has(&daemon.command(&format!("{line} --note {}", "x".repeat(257))).err, "256 bytes");
        assert_eq!(daemon.command(&format!("{line} --note T-1\n\x1b")).code, 0);
        assert_has(&daemon.logged(logged).await, "T-1\\n\\u{1b}");
    }
}

#[tokio::test]
async fn denials_are_logged_up_to_a_number_and_the_rest_are_counted() {
    let daemon =
        Daemon::start(&["--set", "capacity=0", "--log-denials", "3", "--log-format", "json"]);
    let (rpc, key) = (daemon.rpc(), "a\nb");
    rpc.batch(&[ask("", "dry").dry(), ask("", "allowed").costing(0)], false).await;
    let started = std::time::Instant::now();
    rpc.batch(&vec![ask("", key); 100], false).await;
    daemon.logged("more denials were not logged").await;
    rpc.allow(ask("", "next")).await;
    let unlogged = daemon.metric("unlogged_denials_total").await as usize;
    let logged = lines(&daemon, "denied");
    assert!(
        logged.len() + unlogged == 101
            && logged.len() as u64 <= 3 * (started.elapsed().as_secs() + 2)
    );
    assert_eq!(
        ["policy", "key", "reason"].map(|it| &logged[0][it]),
        ["default", key, "cost_exceeds_limit"]
    );
    let counted =
        || lines(&daemon, "").iter().filter_map(|line| line["count"].as_u64()).sum::<u64>();
    eventually("the log counted the rest", async || counted() == unlogged as u64).await;
}
