//! Policies are never lost, and one that a daemon cannot follow stops no other.

use tonic::Code;

use super::config;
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
        .write("limits.toml", policy("api", 1) + &policy("deleted", 1) + &policy("retuned", 1));
    let older = store.daemon(&["--config", &file]);
    let rpc = older.rpc();
    rpc.switch("by-rpc", HUNDREDS[0]).await;
    rpc.set_override("api", "vip", " limit=50 windowSec=60").await.unwrap();
    rpc.retune("retuned", "fixed-window limit=7 windowSec=60").await;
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
    let expected = [("api", 50), ("by-rpc", 100), ("meanwhile", 100), ("retuned", 7)];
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
    let mended = async || daemons.iter().any(|it| it.log().contains("has put them back"));
    within_a_second("it was mended", mended).await;
    all_have(&[&daemons[0], &daemons[1], &store.daemon(&[])], &expected).await;
    is_up(&daemons[0]).await;
    assert_eq!(rpc.left(ask("api", "key").at(0.0)).await, 19, "the dump's usage still counts");
}

#[tokio::test]
#[ignore = "needs redis-server, and the examples built"]
async fn an_unknown_strategy_affects_its_own_policy_alone() {
    let (store, scratch) = (Deployment::redis().await, Scratch::new());
    let plain = store.daemon(&["--config", &config(&scratch, 2)]);
    let extended = Daemon::start_with(example("custom_strategy"), &store.flags());
    let (rpc, admin) = (plain.rpc(), extended.rpc());
    for name in ["local", "allow", "deny", "new"] {
        admin.switch(name, "cooldown waitSec=3600").await;
    }
    admin.switch("plain", HUNDREDS[0]).await;
    admin.set_override("plain", "odd", "cooldown waitSec=3600").await.unwrap();
    within_a_second("it shows", async || plain.metric("store_unknown_records").await == 5.0).await;
    assert_has(&plain.log(), "unknown strategy \"cooldown\"");
    assert_has(&plain.command("list-policies").out, "cooldown waitSec=3600");

    // `local` goes on by the last rule that this daemon knew, and denies if there is none.
    let asked =
        ["local", "local", "local", "allow", "deny", "new", "plain"].map(|it| ask(it, "odd"));
    let answers = rpc.batch(&asked, false).await.responses;
    assert!(answers.iter().all(|it| it.degraded));
    let allowed: Vec<_> = answers.iter().map(AllowResponse::allowed).collect();
    assert_eq!(allowed, [true, true, false, true, false, false, true]);
    assert_refused(rpc.charge(ask("deny", "key")).await, Code::Unavailable, "does not know");
    for (other, left) in [("allow", 99), ("deny", 99)] {
        let batch = rpc.batch(&[ask("plain", "key"), ask(other, "key")], true).await;
        assert_eq!((batch.allowed(), batch.responses[0].degraded), (other == "allow", false));
        assert_eq!(admin.left(ask("plain", "key")).await, left);
    }

    // A daemon that cannot follow a policy still passes it on, and can replace or delete it.
    drop(extended);
    store.servers[0].ask::<()>("FLUSHALL");
    rpc.update("new", Some(false), None).await.unwrap();
    let extended = Daemon::start_with(example("custom_strategy"), &store.flags());
    assert_eq!(extended.rpc().limit("new", "key").await, Some(1));
    let joiner = store.daemon(&[]);
    for name in ["local", "allow", "deny"] {
        rpc.delete(name).await.unwrap();
    }
    rpc.switch("new", HUNDREDS[0]).await;
    rpc.delete_override("plain", "odd").await.unwrap();
    all_have(&[&plain, &extended, &joiner], &[("new", 100), ("plain", 100)]).await;
    within_a_second("it is over", async || joiner.metric("store_unknown_records").await == 0.0)
        .await;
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
        let unfinished_long_ago = [&b"\x01whatever\x02"[..], &start.to_le_bytes(), &[0]].concat();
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
    within_a_second("it was mended", async || daemon.log().contains("has put them back")).await;
    assert_eq!(store.daemon(&[]).rpc().update("plan", None, None).await.unwrap(), before);
}
