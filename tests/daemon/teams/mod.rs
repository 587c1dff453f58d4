//! Many teams on one daemon. The tests act as the team `ml`, and all that is the other team's has `rival` in it.

mod caps;
mod commands;
mod fleet;
mod folder;
mod methods;
mod scopes;
mod tokens;

use std::fs;

use crate::support::*;

/// A policy that admits `limit` for years.
fn policy(name: &str, limit: u32) -> String {
    format!(
        "[policies.'{name}']\nstrategy = 'fixed-window'\nconfig = {{ limit = {limit}, windowSec = 315360000 }}\n"
    )
}

fn check(name: &str, policy: &str) -> String {
    format!(
        "[checks.'{name}']\nlimits = [{{ policy = '{policy}', key = '{{ip}}', path = '/limited' }}]\n"
    )
}

/// The table of a token whose secret is `secret-of-NAME`. It has the same `scope` for policies and for domains.
fn token(name: &str, role: &str, scope: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, format!("secret-of-{name}").as_bytes());
    let hash = data_encoding::HEXLOWER.encode(hash.as_ref());
    format!(
        "[tokens.{name}]\nsha256 = '{hash}'\nrole = '{role}'\npolicies = ['{scope}']\nenvoy_domains = ['{scope}']\n"
    )
}

const ROLES: [&str; 4] = ["use", "read", "operate", "admin"];

/// A daemon on a folder of two teams. It has the tokens `ml-ROLE`, and `all-ROLE` for everything.
struct Platform {
    daemon: Daemon,
    scratch: Scratch,
}

impl Platform {
    fn start(flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        for (team, domain) in [("ml", "ml/edge"), ("rival", "rival/edge")] {
            scratch.write(&format!("teams/{team}.toml"), policy("api", 5) + &check("site", "api"));
            let rules =
                "descriptors: [{ key: user, rate_limit: { unit: year, requests_per_unit: 1 } }]";
            scratch.write(&format!("envoy/{team}.yaml"), format!("domain: {domain}\n{rules}"));
        }
        scratch.write("tokens.toml", Self::tokens());
        let files =
            [("--config", "teams"), ("--envoy-config", "envoy"), ("--tokens", "tokens.toml")];
        let files = files.map(|(flag, name)| format!("{flag}={}", scratch.path(name)));
        let daemon =
            Daemon::start(&[&files.each_ref().map(String::as_str)[..], &HTTP, flags].concat());
        Self { daemon, scratch }
    }

    fn tokens() -> String {
        let each = |role| {
            token(&format!("ml-{role}"), role, "ml/*") + &token(&format!("all-{role}"), role, "*")
        };
        ROLES.map(each).concat()
    }

    /// Runs a command with a token. `~` stands for the scratch folder.
    fn run(&self, token: &str, line: &str) -> Finished {
        let file = self.scratch.write(token, format!("secret-of-{token}"));
        self.daemon
            .command(&format!("{} --token-file {file}", line.replace("~/", &self.scratch.path(""))))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    fn says(&self, token: &str, line: &str) -> String {
        let Finished { code, out, err } = self.run(token, line);
        assert_eq!(code, 0, "{line}: {out}{err}");
        out
    }

    async fn call(&self, token: &str, path: &str, body: &[u8]) -> Outcome {
        let header = format!("Bearer secret-of-{token}");
        Raw::to(&self.daemon).await.call(path, &[("authorization", &header)], body).await
    }

    async fn failures(&self, reason: &str) -> f64 {
        self.daemon.metric(&format!("auth_failures_total{{reason=\"{reason}\"}}")).await
    }
}

impl Daemon {
    /// Writes a team's file, and waits until the daemon has taken it or not.
    async fn edit(&self, scratch: &Scratch, team: &str, text: impl AsRef<[u8]>, is_good: bool) {
        self.reload("config", is_good, || _ = scratch.write(&format!("teams/{team}.toml"), text))
            .await;
    }

    async fn limits<const N: usize>(&self, policies: [&str; N]) -> [Option<u64>; N] {
        let rpc = self.rpc();
        futures_util::future::join_all(policies.map(|it| rpc.limit(it, "key")))
            .await
            .try_into()
            .unwrap()
    }
}

/// Writes these teams' files, and gives their folder.
fn folder(scratch: &Scratch, files: &[(&str, &str)]) -> String {
    fs::create_dir_all(scratch.path("teams")).unwrap();
    files.iter().for_each(|(team, text)| _ = scratch.write(&format!("teams/{team}.toml"), text));
    scratch.path("teams")
}
