//! `run`: a command under a lease.

mod child;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use child::Child;
use limiter_client::Lease;
use tokio::time::sleep;

use super::remote::{Remote, RuleFlags, hidden};
use super::{EXIT_DENIED, allow, period, turn};

#[derive(clap::Args)]
#[command(mut_arg("json", hidden))]
pub(super) struct Run {
    /// Whoever is being limited
    key: String,
    /// The command, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// How much of the limit it takes
    #[arg(long, default_value_t = 1)]
    cost: u64,
    /// One of the policy's priorities; without this, it may fill the whole limit
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    priority: String,
    /// Exit 1 if there is no place after this long; 0s asks only once
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_wait: Option<Duration>,
    /// If the lease is lost, how long the command has between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = period)]
    kill_after: Duration,
    #[command(flatten)]
    rule_flags: RuleFlags,
    #[command(flatten)]
    remote: Remote,
}

impl Run {
    pub(super) async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.remote.builder()?.retry().connect().await?;
        let request = self.rule_flags.request(self.remote.policy(), &self.key).cost(self.cost);
        let request = request.priority(&self.priority);
        let ask = async |time| client.acquire(request.clone().max_wait(time)).await;
        let lease = match turn::wait_for(self.max_wait.unwrap_or(Duration::MAX), ask).await? {
            Ok(lease) => lease,
            Err(denial) => {
                say(allow::line(&denial));
                return Ok(EXIT_DENIED.into());
            }
        };
        sleep(lease.decision().delay).await;
        let code = self.supervise(&lease).await;
        // The command's own outcome matters more, and the lease ends by itself.
        if !lease.is_lost()
            && let Err(error) = lease.release().await
        {
            say(format_args!("the lease was not released: {error}"));
        }
        code
    }

    async fn supervise(&self, lease: &Lease) -> anyhow::Result<ExitCode> {
        let mut child = match Child::start(&self.command) {
            Ok(child) => child,
            Err(error) => {
                say(format_args!("cannot run {:?}: {error}", self.command[0]));
                // These are a shell's codes for the two cases.
                return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }.into());
            }
        };
        tokio::select! {
            biased;
            code = child.wait() => Ok(code?.into()),
            () = lease.lost() => {
                child.stop(self.kill_after).await?;
                anyhow::bail!("the lease was lost, so the command was stopped")
            }
        }
    }
}

/// Standard output is the command's.
fn say(text: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "limiterd: {text}");
}
