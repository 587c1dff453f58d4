//! Several daemons on one real store.

mod connecting;
mod deploys;
mod failures;
mod load;
mod outages;
mod policies;
mod sharing;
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

async fn recovers(rpc: &Rpc) {
    let keys: Vec<_> = (0..20).map(|key| ask("deny", &key.to_string()).dry()).collect();
    within_a_second("it recovered", async || {
        rpc.batch(&keys, false).await.responses.iter().all(|it| !it.degraded)
    })
    .await;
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

/// A sentinel that takes `primary` for the master `main`.
async fn sentinel(primary: u16, more: &str) -> Redis {
    let config = format!("sentinel monitor main 127.0.0.1 {primary} 1\n{more}");
    Redis::start_as("redis-server", &config, &["--sentinel"]).await
}
