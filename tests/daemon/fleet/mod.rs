//! Several daemons on one real store.

mod connecting;
mod failures;
mod sharing;
mod stored;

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
    eventually("it recovered", async || {
        rpc.batch(&keys, false).await.responses.iter().all(|it| !it.degraded)
    })
    .await;
}
