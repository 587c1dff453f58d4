//! The HTTP port.

mod bounds;
mod checks;
mod config;
mod console;
mod forgeries;
mod json;
mod proxies;

use crate::support::*;

/// Policies that allow each key three requests, for good.
const POLICIES: &str = r#"
[policies.default]
strategy = "fixed-window"
config = { limit = 3, windowSec = "3650d" }

[policies.address]
strategy = "fixed-window"
config = { limit = 3, windowSec = "3650d" }
key_type = "ip"
"#;

/// A daemon with `POLICIES`, and `more` in the same file, which is `limits.toml`.
fn start(more: &str, flags: &[&str]) -> (Daemon, Scratch) {
    let scratch = Scratch::new();
    let file = scratch.write("limits.toml", format!("{POLICIES}{more}"));
    (Daemon::start(&[&HTTP[..], &["--config", &file], flags].concat()), scratch)
}

async fn used(daemon: &Daemon, policy: &str, key: &str) -> u64 {
    daemon.rpc().get_key(ask(policy, key)).await.used()
}
