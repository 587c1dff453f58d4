//! What the commands that talk to a daemon share: reaching it, and printing its answers.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use limiter_client::{Builder, Client, Error, ErrorKind, Request};
use limiter_core::strategy::Micros;
use limiter_store::plumbing::files::{self, SMALL_FILE_BYTES};
use serde_json::Value;

use super::progress;
use super::settings::{Setting, setting};

#[derive(clap::Args)]
#[command(next_help_heading = "Daemon")]
pub(super) struct Remote {
    /// The daemon, as HOST:PORT, https://HOST:PORT or unix:PATH
    #[arg(long, env = "LIMITERD_ADDR", default_value = "127.0.0.1:50051")]
    addr: String,
    /// The policy; without this it is "default"
    #[arg(long, value_name = "NAME")]
    pub(super) policy: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = super::period)]
    timeout: Duration,
    /// Send the first token in this file
    #[arg(long, value_name = "FILE", env = "LIMITERD_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use mutual TLS, with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Remote {
    pub(super) async fn connect(&self) -> anyhow::Result<Client> {
        Ok(self.builder()?.connect().await?)
    }

    /// The same for a command that is about every policy at once.
    pub(super) async fn connect_for_all(&self) -> anyhow::Result<Client> {
        self.check_no_policy()?;
        self.connect().await
    }

    pub(super) fn check_no_policy(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.policy.is_none(),
            "this command covers every policy, and takes no --policy"
        );
        Ok(())
    }

    pub(super) fn builder(&self) -> anyhow::Result<Builder> {
        let read = |path| files::read(path, SMALL_FILE_BYTES);
        let mut builder = Client::builder(&self.addr).timeout(self.timeout);
        if let Some(path) = &self.token_file {
            builder = builder.token(files::read_tokens(path)?.swap_remove(0));
        }
        if let Some(ca) = &self.tls_ca {
            builder = builder.tls_ca(read(ca)?);
        }
        if let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) {
            builder = builder.tls_identity(read(cert)?, read(key)?);
        }
        Ok(builder)
    }

    pub(super) fn policy(&self) -> &str {
        self.policy.as_deref().unwrap_or(limiter_core::policy::DEFAULT_POLICY)
    }

    /// Prints one answer, in the form that was asked for.
    pub(super) fn print(&self, text: impl Display, json: Value) -> io::Result<()> {
        writeln!(io::stdout(), "{}", if self.json { &json as &dyn Display } else { &text })
    }

    /// Prints a line for each row, or one object that holds them all under `name`.
    pub(super) fn print_list(
        &self,
        name: &str,
        rows: impl Iterator<Item = (String, Value)>,
    ) -> io::Result<()> {
        let (lines, values): (Vec<_>, Vec<_>) =
            rows.map(|(line, json)| (line + "\n", json)).unzip();
        match self.json {
            true => self.print("", serde_json::json!({ name: values })),
            false => io::stdout().write_all(lines.concat().as_bytes()),
        }
    }
}

/// Keeps a flag out of the help of a command that has no use for it.
pub(super) fn hidden(flag: clap::Arg) -> clap::Arg {
    flag.hide(true)
}

/// Words the help of `--policy` for a command that covers every policy without it.
pub(super) fn or_every_policy(flag: clap::Arg) -> clap::Arg {
    flag.help("Cover only this policy; without this, every policy")
}

/// The entries of the policy that was asked for, or else of every policy, each with its policy's name.
pub(super) async fn of_each_policy<T>(
    client: &Client,
    policy: Option<&str>,
    list: impl AsyncFn(&str) -> Result<Vec<T>, Error>,
) -> Result<Vec<(String, T)>, Error> {
    let listing = async {
        let names = match policy {
            Some(name) => vec![name.into()],
            None => client.list_policies().await?.into_iter().map(|it| it.name).collect(),
        };
        let mut all = Vec::new();
        for name in names {
            match list(&name).await {
                // It was deleted after it was listed.
                Err(error) if error.kind() == ErrorKind::NotFound && policy.is_none() => {}
                listed => all.extend(listed?.into_iter().map(|it| (name.clone(), it))),
            }
        }
        Ok(all)
    };
    progress::during("listing", listing).await
}

/// What picks a request's config, besides its key and policy.
#[derive(Clone, clap::Args)]
pub(super) struct RuleFlags {
    /// The tier of the policy to decide by
    #[arg(long, value_name = "NAME")]
    tier: Option<String>,
    /// An option of the request's own, such as timeZone=Asia/Tokyo or anchor=2026-01-31
    #[arg(long = "option", alias = "options", value_name = "NAME=VALUE", value_parser = setting, value_delimiter = ',')]
    options: Vec<Setting>,
}

impl RuleFlags {
    pub(super) fn request(&self, policy: &str, key: impl Into<String>) -> Request {
        let request =
            Request::new(key).policy(policy).tier(self.tier.as_deref().unwrap_or_default());
        self.options.iter().fold(request, |request, (name, value)| request.option(name, value))
    }
}

/// A request's plan, and its time.
#[derive(clap::Args)]
pub(super) struct Terms {
    #[command(flatten)]
    rule_flags: RuleFlags,
    /// The time to use, in seconds, in place of the daemon's clock
    #[arg(long, alias = "now-sec", value_name = "SECONDS", value_parser = time, allow_negative_numbers = true)]
    now: Option<Duration>,
}

impl Terms {
    pub(super) fn request(&self, policy: &str, key: &str) -> Request {
        self.now.into_iter().fold(self.rule_flags.request(policy, key), Request::at)
    }
}

/// What a request asks for, apart from its key and policy.
#[derive(clap::Args)]
pub(super) struct Amount {
    /// The cost; 0 reports the key as it stands
    #[arg(long, default_value_t = 1)]
    cost: u64,
    /// An id that makes it count once for each key, however often it is sent
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    #[command(flatten)]
    terms: Terms,
}

impl Amount {
    pub(super) fn request(&self, policy: &str, key: &str) -> Request {
        self.request_id
            .iter()
            .fold(self.terms.request(policy, key).cost(self.cost), Request::request_id)
    }
}

pub(super) fn time(text: &str) -> anyhow::Result<Duration> {
    Ok(Micros::try_from_secs(text.parse()?)?.into())
}

/// The double that prints as the whole microseconds do.
pub(super) fn secs(time: Duration) -> f64 {
    Micros::from(time).as_secs_f64()
}

/// What is unusual about an answer, each after a comma.
pub(super) fn remarks(tier: &str, duplicate: bool, degraded: bool) -> String {
    let all = [
        (!tier.is_empty(), &*format!("tier {tier}")),
        (duplicate, "duplicate"),
        (degraded, "degraded"),
    ]
    .map(|(holds, remark)| if holds { format!(", {remark}") } else { String::new() });
    all.concat()
}
