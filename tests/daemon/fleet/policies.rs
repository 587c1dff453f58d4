//! Policies are never lost, and every daemon can follow every change.

use tonic::Code;

use crate::config_file::policy;
use crate::support::*;

/// Expects each daemon to have exactly these policies, with these limits for the key `vip`.
pub(super) async fn all_have(daemons: &[&Daemon], expected: &[(&str, u64)]) {
    for daemon in daemons {
        within_a_second(&format!("it has {expected:?}"), async || {
            let (rpc, mut found) = (daemon.rpc(), Vec::new());
            for name in rpc.policy_names().await {
                found.push((rpc.limit(&name, "vip").await, name));
            }
            found
                .iter()
                .map(|(limit, name)| (&**name, limit.unwrap_or(0)))
                .eq(expected.iter().copied())
        })
        .await;
    }
}

async fn is_up(daemon: &Daemon) {
    within_a_second("it is up", async || daemon.metric("store_up").await == 1.0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_newcomer_that_reaches_an_empty_store_first_erases_nothing() {
    let (mut store, scratch) = (Deployment::redis().await, Scratch::new());
    let file = scratch
        .write("limits.toml", policy("api", 1) + &policy("deleted", 1) + &policy("changed", 1));
    let older = store.daemon(&["--config", &file]);
    let rpc = older.rpc();
    rpc.switch("by-rpc", HUNDREDS[0]).await;
    rpc.set_override("api", "vip", " limit=50 windowSec=60").await.unwrap();
    rpc.change_numbers("changed", "fixed-window limit=7 windowSec=60").await;
    rpc.delete("deleted").await.unwrap();
    rpc.set_access("block * mallory", None).await.unwrap();

    older.process.freeze().await;
    store.servers[0].process.kill();
    let newcomer = store.daemon(&["--config", &file]);
    store.servers[0].restart().await;
    is_up(&newcomer).await;
    newcomer.rpc().switch("meanwhile", HUNDREDS[0]).await;
    newcomer.rpc().set_access("exempt api admin", None).await.unwrap();
    older.process.signal("CONT");
    let expected = [("api", 50), ("by-rpc", 100), ("changed", 7), ("meanwhile", 100)];
    all_have(&[&older, &newcomer], &expected).await;
    assert_eq!(
        [older.metric("access_entries").await, newcomer.metric("access_entries").await],
        [2.0; 2]
    );
    all_have(&[&store.daemon(&[])], &expected).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_older_dump_undoes_nothing() {
    let (mut store, scratch) = (Deployment::redis().await, Scratch::new());
    let file = scratch.write("limits.toml", policy("api", 1));
    let daemons = [store.daemon(&["--config", &file]), store.daemon(&[])];
    let rpc = daemons[0].rpc();
    rpc.switch("deleted", HUNDREDS[0]).await;
    rpc.allow(ask("api", "key").at(0.0)).await;
    store.servers[0].ask::<()>("SAVE");

    rpc.delete("deleted").await.unwrap();
    rpc.switch("later", HUNDREDS[0]).await;
    daemons[0].reload("config", true, || _ = scratch.write("limits.toml", policy("api", 20))).await;
    let expected = [("api", 20), ("later", 100)];
    all_have(&daemons.each_ref(), &expected).await;

    store.servers[0].restart().await;
    let repaired = async || daemons.iter().any(|it| it.log().contains("has put them back"));
    within_a_second("it was repaired", repaired).await;
    all_have(&[&daemons[0], &daemons[1], &store.daemon(&[])], &expected).await;
    is_up(&daemons[0]).await;
    assert_eq!(rpc.left(ask("api", "key").at(0.0)).await, 19, "the dump's usage still counts");
}

#[tokio::test]
#[ignore = "needs redis-server, and the examples built"]
async fn a_strategy_is_refused_until_every_daemon_has_it() {
    let (store, cooldown) = (Deployment::redis().await, "cooldown waitSec=3600");
    let (plain, extended) =
        (store.daemon(&[]), Daemon::start_with(example("custom_strategy"), &store.flags()));
    let admin = extended.rpc();
    let mentions = "another running daemon could not read this change";
    assert_refused(
        admin.try_switch("new", cooldown, false).await,
        Code::FailedPrecondition,
        mentions,
    );
    assert_refused(
        admin.set_override("", "odd", cooldown).await,
        Code::FailedPrecondition,
        "the strategy cooldown",
    );
    admin.switch("plain", HUNDREDS[0]).await;
    all_have(&[&plain, &extended], &[("default", 10), ("plain", 100)]).await;

    // A daemon that stands still counts as gone. When it comes back, it decides nothing by policies that are old.
    plain.process.freeze().await;
    eventually("it is accepted", async || admin.try_switch("plain", cooldown, false).await.is_ok())
        .await;
    plain.process.signal("CONT");
    assert_has(&plain.logged("this daemon is not ready").await, "unknown strategy \"cooldown\"");
    assert_has(&plain.get("/readyz").await, " 503 ");
    assert_eq!(plain.metric("store_unknown_records").await, 1.0);
    assert_refused(
        plain.rpc().stub().allow(ask("plain", "key")).await,
        Code::Unavailable,
        "cooldown",
    );
    assert_has(&Daemon::refusal(&store.flags()), "unknown strategy \"cooldown\"");

    admin.switch("plain", HUNDREDS[3]).await;
    all_have(&[&plain, &extended, &store.daemon(&[])], &[("default", 10), ("plain", 100)]).await;
    assert_eq!(plain.metric("store_unknown_records").await, 0.0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_large_catalog_is_written_and_read_in_pages() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let overrides = (0..10_000)
        .map(|key| format!("overrides.k{key:01000}.config = {{ limit = 5, windowSec = 60 }}\n"));
    let file = scratch.write("limits.toml", policy("api", 1) + &overrides.collect::<String>());
    let (server, _first) = (&store.servers[0], store.daemon(&["--config", &file]));
    let elements: Vec<Vec<u8>> = server.ask("LRANGE limiterd:{%policies} 0 -1");
    assert!(elements.iter().all(|it| it.len() < 300_000));
    assert!(elements.concat().len() > 20_000_000);

    let before = server.calls_of("lrange");
    let joiner = store.daemon(&[]);
    assert!(server.calls_of("lrange") - before >= 10);
    assert_eq!(joiner.rpc().limit("api", &format!("k{:01000}", 9999)).await, Some(5));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_a_dead_daemon_left_half_written_is_never_read() {
    let store = Deployment::redis().await;
    let (server, list) = (&store.servers[0], "limiterd:{%policies}");
    // As the first thing in the store, and after a whole catalog.
    for _ in 0..2 {
        let start = f64::from(server.ask::<u32>(&format!("LLEN {list}")));
        let unfinished_long_ago = [&b"\x02whatever\x09"[..], &start.to_le_bytes()].concat();
        let mut push = redis::cmd("RPUSH");
        server.try_send::<()>(push.arg(list).arg("unreadable").arg(unfinished_long_ago)).unwrap();
        store.daemon(&[]).rpc().switch("added", HUNDREDS[0]).await;
        all_have(&[&store.daemon(&[])], &[("added", 100), ("default", 10)]).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn options_tiers_and_id_ttl_are_put_back_and_ids_hold_within_an_outage() {
    let mut store = Deployment::redis().await;
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    rpc.switch("plan", "calendar-window limit=5 period=year timeZone=Asia/Tokyo").await;
    rpc.set_tier("plan", "pro limit=50 anchor=2026-04-01").await.unwrap();
    let before = rpc.set_id_ttl("plan", 600.0).await.unwrap();
    let call = |id| ask("plan", "acme").in_tier("pro").id(id);
    rpc.allow(call("before")).await;

    store.servers[0].process.kill();
    for duplicate in [false, true] {
        let answer = rpc.allow(call("during")).await;
        assert_eq!((answer.degraded, answer.duplicate, answer.remaining()), (true, duplicate, 48));
    }
    let seen = rpc.get_key(call("")).await;
    assert_eq!((seen.degraded, seen.used()), (true, 2));

    store.servers[0].restart().await;
    within_a_second("it was repaired", async || daemon.log().contains("has put them back")).await;
    assert_eq!(store.daemon(&[]).rpc().update("plan", None, None).await.unwrap(), before);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_edit_to_checks_alone_loads_while_the_store_is_down() {
    let (mut store, scratch) = (Deployment::redis().await, Scratch::new());
    let write = |limit, check: &str| {
        let check = format!("[checks.{check}]\nlimits = [{{ policy = 'api', key = 'all' }}]");
        scratch.write("limits.toml", policy("api", limit) + &check)
    };
    let daemon = store.daemon(&[&["--config", &write(5, "first")], &HTTP[..]].concat());
    let is_served = async |check| {
        http_get(&daemon.http, &format!("/check/{check}"), "").await.contains(" 200 ")
    };
    store.servers[0].process.kill();
    daemon.reload("config", true, || _ = write(5, "second")).await;
    assert!(is_served("second").await && !is_served("first").await);

    // With a policy, it waits for the store as a whole.
    daemon.reload("config", false, || _ = write(6, "third")).await;
    assert!(!is_served("third").await);
    store.servers[0].restart().await;
    eventually("it is loaded", async || is_served("third").await).await;
    assert_eq!(daemon.rpc().limit("api", "key").await, Some(6));
}
