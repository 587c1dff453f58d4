//! Credit and settling, through each way to call the daemon.

use limiter_client::{Client, Request};
use serde_json::json;

use crate::behaviour::credit::PLANS;
use crate::support::*;

#[tokio::test]
async fn the_client_and_the_commands_settle_and_grant_credit() {
    let store = Deployment::memory().await;
    let durable = store.durable(PLANS);
    let daemon = durable.start();
    let (client, acme) =
        (Client::connect(&daemon.address).await.unwrap(), || Request::new("acme").policy("plan"));
    assert_eq!(client.credit("plan", "acme", 50, "payment").await.unwrap().remaining, 150);
    let estimate = client.allow(acme().cost(120)).await.unwrap();
    let settled = client
        .settle([acme().cost(110)], [(acme().cost(120), Some(estimate.decided_at))])
        .await
        .unwrap();
    assert_eq!(
        (estimate.credit, settled.charges[0].credit, settled.refunds[0].used),
        (Some(30), Some(40), 110)
    );

    for (line, prints) in [
        (
            "update-policy --policy plan --thresholds 120,80 --headers false",
            " thresholds=80,120 headers=false credits=true\n",
        ),
        (
            "settle --charge plan acme 15 --refund plan acme 5",
            "plan \"acme\": charged 15, 30 left, resets in ",
        ),
        ("allow acme --policy plan", "allowed: 29 of 100 left, credit 29\n"),
        ("credit acme --policy plan --amount -9 --request-id dispute", "20 of credit, 20 left\n"),
        (
            "credit acme --policy plan --amount 50 --request-id payment",
            "20 of credit, 20 left, duplicate\n",
        ),
        ("keys --json", "\"credit\":20}"),
        ("export", "thresholds = [80,120]\nheaders = false\ncredits = true\n"),
        (
            "update-policy --policy plan --thresholds --credits false",
            "priorities={batch=0.5} headers=false\n",
        ),
        ("inspect acme", "121 of 100 used, 20 left"),
    ] {
        assert_has(&daemon.command(line).out, prints);
    }
    daemon.logged("crossed 120% of its limit").await;
    assert_has(&daemon.command("settle --charge plan acme many").err, "no whole number");
}

#[tokio::test]
async fn over_http_a_credit_needs_a_token() {
    let scratch = Scratch::new();
    let (file, token) = (scratch.write("limits.toml", PLANS), scratch.write("token", "secret"));
    let flags =
        [&HTTP[..], &["--config", &file, "--state-dir", &scratch.path("state")]].concat().join(" ");
    let start =
        |more: &str| Daemon::start(&format!("{flags}{more}").split(' ').collect::<Vec<_>>());
    let post = async |daemon: &Daemon, method: &str, body: serde_json::Value| {
        let headers = format!("{JSON}\nauthorization: Bearer secret");
        daemon.post(&format!("/limiter.v1.Limiter/{method}"), &headers, body.to_string()).await
    };
    let credit =
        json!({ "policy": "prepaid", "key": "acme", "amount": 50, "request_id": "payment" });
    assert_eq!(post(&start(""), "Credit", credit.clone()).await.status, 403);

    let daemon = start(&format!(" --admin-token-file {token}"));
    assert_eq!(post(&daemon, "Credit", credit).await.json()["credit"], "50");
    let settled = post(
        &daemon,
        "Settle",
        json!({ "charges": [{ "policy": "prepaid", "key": "acme", "cost": 8 }] }),
    )
    .await;
    assert_eq!(settled.json()["charges"][0]["credit"], "42");
}

#[tokio::test]
async fn credits_need_a_calendar_and_a_storage_that_keeps_them() {
    let scratch = Scratch::new();
    let file = scratch.write("limits.toml", PLANS);
    assert_has(&Daemon::refusal(&["--config", &file]), "need --state-dir");
    let daemon = Daemon::start(&[]);
    assert_has(&daemon.command("update-policy --credits").err, "need --state-dir");
    assert_has(&daemon.command(&format!("diff {file}")).err, "need --state-dir");
    for (setting, problem) in [
        ("credits = true", ":4: credits cannot be used with fixed-window"),
        ("thresholds = [0]", "from 1 to 1000, got 0"),
        ("thresholds = [0.8]", "a list of whole percentages"),
    ] {
        let file = scratch.write("bad.toml", crate::config_file::policy("api", 1) + setting);
        assert_has(&run(&["check", &file]).err, problem);
    }
}

#[tokio::test]
async fn a_top_up_wakes_a_waiter() {
    let (store, ends_at) = (Deployment::memory().await, soon(300));
    let durable = store.durable(&PLANS.replace("'month'", &format!("'day', anchor = {ends_at}")));
    let daemon = durable.start();
    daemon.rpc().allow(ask("plan", "acme").costing(100)).await;
    let waiter = daemon.waiter(ask("plan", "acme").waiting(600.0)).await;
    daemon.rpc().credit("plan", "acme", 5, "payment").await.unwrap();
    assert_eq!(waiter.grant().await.credit, Some(4));
}

#[tokio::test]
async fn a_flood_drops_no_credit_even_if_it_is_set_aside() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&[
        "--state-dir",
        &scratch.path("state"),
        "--max-memory",
        "1MiB",
        "--set",
        "refillPerSec=0.001",
    ]);
    let rpc = daemon.rpc();
    rpc.switch("plan", "calendar-window limit=5 period=year").await;
    daemon.command("update-policy --policy plan --credits");
    rpc.credit("plan", "acme", 50, "payment").await.unwrap();
    rpc.allow(ask("plan", "other")).await;
    for line in ["update-policy --policy plan --credits false", "delete-policy --policy plan"] {
        assert_eq!(daemon.command(line).err, "");
    }
    rpc.stream((0..30_000).map(|it| ask("", &it.to_string())).collect()).await;
    daemon.command("undo --policy plan");
    assert_eq!(
        (rpc.left(ask("plan", "acme")).await, rpc.left(ask("plan", "other")).await),
        (55, 5)
    );
}

/// An anchor that is this many seconds from now.
#[expect(clippy::disallowed_methods, reason = "the daemon goes by the system's clock")]
pub(crate) fn soon(secs: u64) -> String {
    let time = jiff::Timestamp::try_from(
        std::time::SystemTime::now() + std::time::Duration::from_secs(secs),
    );
    time.unwrap().strftime("%Y-%m-%dT%H:%M:%S").to_string()
}
