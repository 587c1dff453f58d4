//! Several daemons on one real store.

mod borrowing;
mod connecting;
mod deploys;
mod failures;
mod hosted;
mod large_keys;
mod load;
mod lost_data;
mod outages;
mod policies;
mod sharing;
mod slow_store;
mod stored;
mod tls;
mod upgrade;

use crate::config_file::policy;
use crate::support::*;

/// A policy for each `on_store_error`, named after it, that admits `limit` for years.
fn config(scratch: &Scratch, limit: u32) -> String {
    let each = ["local", "allow", "deny"]
        .map(|choice| policy(choice, limit) + &format!("on_store_error = '{choice}'\n"));
    scratch.write("limits.toml", each.concat().replace("= 60", "= 315360000"))
}

async fn is_exact(rpc: &Rpc) -> bool {
    let keys: Vec<_> = (0..20).map(|key| ask("deny", &key.to_string()).dry()).collect();
    rpc.batch(&keys, false).await.responses.iter().all(|it| !it.degraded)
}

async fn recovers(rpc: &Rpc) {
    within_a_second("it recovered", async || is_exact(rpc).await).await;
}

/// Waits until the store has all that these daemons have answered.
async fn all_is_sent(daemons: &[Daemon]) {
    for daemon in daemons {
        eventually("it recovered", async || is_exact(&daemon.rpc()).await).await;
        eventually("nothing is unsent", async || daemon.metric("store_unsent_keys").await == 0.0)
            .await;
    }
}

/// What the store itself says that a key has used.
async fn used(daemon: &Daemon, policy: &str, key: &str) -> u64 {
    let standing = daemon.rpc().get_key(ask(policy, key)).await;
    assert!(!standing.degraded);
    standing.used()
}

/// How many of `tries` are allowed, all of them by the store or else all without it.
async fn allowed(rpc: &Rpc, request: AllowRequest, tries: usize, degraded: bool) -> usize {
    let answers = rpc.stream(vec![request; tries]).await;
    assert!(answers.iter().all(|it| it.degraded == degraded));
    answers.iter().filter(|it| it.allowed()).count()
}

/// Starts a daemon, expects the store to decide for it, and returns its log.
async fn is_backed(flags: &[&str]) -> String {
    let daemon = Daemon::start(flags);
    let keys: Vec<_> = (0..20).map(|key| ask("", &key.to_string())).collect();
    for all_or_nothing in [false, true] {
        let answers = daemon.rpc().batch(&keys, all_or_nothing).await.responses;
        assert!(answers.iter().all(|it| !it.degraded));
    }
    daemon.stop().await
}

/// The ACL line of a manual, for the password `hunter2`.
fn acl_of(manual: &str) -> String {
    manual
        .lines()
        .find(|it| it.starts_with("user limiterd "))
        .unwrap()
        .replace("PASSWORD", "hunter2")
}

/// A primary, a replica that is in step with it, and a sentinel that knows both.
async fn under_sentinel() -> [Redis; 3] {
    let primary = Redis::valkey("repl-diskless-sync-delay 0").await;
    let replica = Redis::valkey(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
    let in_step =
        async || replica.ask::<String>("INFO replication").contains("master_link_status:up");
    eventually("the replica is in step", in_step).await;
    let sentinel = sentinel(primary.port, "sentinel down-after-milliseconds main 1000").await;
    let known = async || {
        format!("{:?}", sentinel.ask::<redis::Value>("SENTINEL REPLICAS main")).contains("\"ok\"")
    };
    eventually("the sentinel knows the replica", known).await;
    [primary, replica, sentinel]
}

/// A sentinel that takes `primary` for the master `main`.
async fn sentinel(primary: u16, more: &str) -> Redis {
    let config = format!("sentinel monitor main 127.0.0.1 {primary} 1\n{more}");
    Redis::start_as("redis-server", &config, &["--sentinel"]).await
}
