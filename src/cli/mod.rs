//! The command line: one file for each command, or for a few that belong together.

mod access;
mod allow;
mod allow_stream;
mod backup;
mod bench;
mod billing;
mod check;
mod columns;
mod config;
mod envoy_files;
mod explain;
mod help;
mod inspect;
mod keys;
mod leases;
mod overrides;
mod policies;
mod progress;
#[cfg(test)]
mod reference;
mod remote;
mod run;
mod serve;
mod settings;
mod simulate;
mod status;
mod tenure;
mod tiers;
mod token;
mod top;
mod turn;
mod usage;
mod wait;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;
use limiter_client::Access;
use limiter_core::rule::Registry;

const EXIT_DENIED: u8 = 1;
const EXIT_ERROR: u8 = 2;

/// A gRPC rate-limiter daemon, and the commands that talk to it
#[derive(Parser)]
#[command(name = "limiterd", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// They are in the order of the help, whose headings are in [`help`].
#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(Box<serve::Flags>),
    /// Run in place of envoyproxy/ratelimit, with its variables and its ports
    EnvoyRatelimit,
    /// Make a secret for a caller, and its table for --tokens
    #[command(after_help = "The table goes to standard output, and the secret to standard error.")]
    Token(token::NewToken),
    /// Copy the policies and usage into a file
    Backup(backup::Backup),
    /// Replace the policies and usage by those of a backup
    Restore(backup::Restore),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },

    /// Ask whether one request may go ahead, and count it if so
    #[command(after_help = "It exits with 0 if the request is allowed, and 1 if it is denied.")]
    Allow(allow::One),
    /// Ask for several keys in one call
    #[command(after_help = "It exits with 0 if all are allowed, and 1 if any is denied.")]
    AllowBatch(allow::Batch),
    /// Ask for each key on standard input, one a line
    AllowStream(allow_stream::Stream),
    /// Wait for a lease, and hold it while a command runs
    #[command(
        after_help = "It exits as the command does. Otherwise: with 126 or 127 if the command \
        cannot start, 1 if no lease came in time, and 2 if the lease was lost. It passes signals on \
        to every process that the command has started, or in a terminal's foreground to the command \
        alone. If it is killed, so is the command."
    )]
    Run(run::Run),
    /// Give a lease its whole time again
    #[command(after_help = "It exits with 1 if the lease has ended.")]
    Renew(leases::Held),
    /// End a lease
    #[command(after_help = "It exits with 1 if the lease had ended.")]
    Release(leases::Held),
    /// Block a key for a time, as when the service behind it has answered 429
    BackOff(usage::BackOff),

    /// Count a cost, even past the limit
    Charge(usage::Charge),
    /// Give a cost back
    Refund(usage::Refund),
    /// Apply several charges and refunds, or else none of them
    Settle(billing::Settle),
    /// Add to a key's prepaid credit, or take from it
    Credit(billing::Credit),
    /// List what every key has used, now or in its last period
    Keys(keys::Keys),

    /// Show what is wrong with a daemon, and its last hour
    #[command(after_help = "It exits with 0 if nothing is wrong, and 1 if something is.")]
    Status(status::Status),
    /// Show the most denied keys and why, live on a terminal
    Top(top::Top),
    /// Show what a key or an Envoy descriptor has used, and under which config
    Inspect(inspect::Inspect),
    /// Show which of Envoy's rules a descriptor matches
    #[command(after_help = "It exits with 0 if a rule matches, and 1 if none does.")]
    Explain(explain::Explain),

    /// Forget what a key or an Envoy descriptor has used
    #[command(after_help = "Its credit and its past periods stay.")]
    ResetKey(inspect::ResetKey),
    /// Give one key its own config, for good or for a time
    SetOverride(overrides::Set),
    /// Put a key back under its policy
    DeleteOverride(overrides::Delete),
    /// List the overrides of one policy, or of all
    ListOverrides(overrides::List),
    /// Deny a key, an address or a range at any cost
    Block(access::Set),
    /// Allow a key, an address or a range without counting
    Exempt(access::Set),
    /// Take a key, an address or a range off an access list
    DeleteAccess(access::Delete),
    /// List what is blocked or exempt
    ListAccess(access::List),
    /// List the overrides, blocks and exemptions that end, and who set them
    ListTimed(status::ListTimed),

    /// List the policies
    ListPolicies(policies::List),
    /// List the strategies and their config names
    ListStrategies(policies::ListStrategies),
    /// Change some of a policy's numbers or options, and keep its usage
    Set(policies::Set),
    /// Create a policy, or switch its strategy
    UseStrategy(policies::UseStrategy),
    /// Change a policy's settings; its usage stays unless the key type changes
    UpdatePolicy(policies::Update),
    /// Delete a policy; undo brings it back whole
    DeletePolicy(policies::Delete),
    /// Put back a policy and its usage from before its latest switch or deletion
    Undo(policies::Undo),
    /// Give a policy a tier, which requests can name
    SetTier(tiers::Set),
    /// Delete a tier
    DeleteTier(tiers::Delete),

    /// Validate a config file, and print what it means
    Check(check::CheckFile),
    /// Compare a config file with what is in force, or with another
    #[command(after_help = "It exits with 0 if they are alike, and 1 if they differ.")]
    Diff(config::Diff),
    /// Make what is in force equal to a config file
    Apply(config::Apply),
    /// Print what is in force as a config file, or write it to a folder
    Export(config::Export),

    /// Run an access log through a limit, and show who would have been denied
    Simulate(Box<simulate::Simulate>),
    /// Load a daemon, and print decisions a second and latency
    Bench(bench::Flags),
}

/// Runs limiterd's whole command line, with the strategies in `registry`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     limiterd::run_cli(limiterd::Registry::default())
/// }
/// ```
pub fn run_cli(registry: Registry) -> ExitCode {
    let arguments = std::env::args_os().collect_vec();
    let command = match &*arguments {
        [program] if Path::new(program).ends_with(serve::stand_in::PROGRAM) => {
            Command::EnvoyRatelimit
        }
        _ => {
            let matches = help::grouped(Cli::command()).get_matches_from(arguments);
            Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
        }
    };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(command.run(registry));
        // A thread that is blocked on standard input must not hold up the exit.
        runtime.shutdown_background();
        result
    };
    run().unwrap_or_else(|error: anyhow::Error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        // Some errors end with their cause, and also give it as their source.
        let causes =
            error.chain().map(ToString::to_string).dedup_by(|outer, it| outer.ends_with(it));
        _ = writeln!(io::stderr(), "limiterd: {}", causes.format(": "));
        ExitCode::from(EXIT_ERROR)
    })
}

impl Command {
    async fn run(self, registry: Registry) -> anyhow::Result<ExitCode> {
        let verdict = |allowed| if allowed { ExitCode::SUCCESS } else { EXIT_DENIED.into() };
        match self {
            Self::Allow(command) => return command.run().await.map(verdict),
            Self::AllowBatch(command) => return command.run().await.map(verdict),
            Self::Explain(command) => return command.run(&registry).map(verdict),
            Self::Diff(command) => return command.run(&registry).await.map(verdict),
            Self::Status(command) => return command.run().await.map(verdict),
            Self::Run(command) => return command.run().await,
            Self::Renew(lease) => return lease.renew().await.map(verdict),
            Self::Release(lease) => return lease.release().await.map(verdict),
            Self::Serve(flags) => serve::run(*flags, registry).await?,
            Self::EnvoyRatelimit => serve::stand_in::run(registry).await?,
            Self::AllowStream(command) => command.run().await?,
            Self::Charge(command) => command.run().await?,
            Self::Refund(command) => command.run().await?,
            Self::Settle(command) => command.run().await?,
            Self::Credit(command) => command.run().await?,
            Self::BackOff(command) => command.run().await?,
            Self::Inspect(command) => command.run().await?,
            Self::ResetKey(command) => command.run().await?,
            Self::ListStrategies(command) => command.run().await?,
            Self::UseStrategy(command) => command.run().await?,
            Self::Set(command) => command.run().await?,
            Self::Undo(command) => command.run().await?,
            Self::ListPolicies(command) => command.run().await?,
            Self::UpdatePolicy(command) => command.run().await?,
            Self::DeletePolicy(command) => command.run().await?,
            Self::SetTier(command) => command.run().await?,
            Self::DeleteTier(command) => command.run().await?,
            Self::SetOverride(command) => command.run().await?,
            Self::DeleteOverride(command) => command.run().await?,
            Self::ListOverrides(command) => command.run().await?,
            Self::Block(command) => command.run(Access::Block).await?,
            Self::Exempt(command) => command.run(Access::Exempt).await?,
            Self::DeleteAccess(command) => command.run().await?,
            Self::ListAccess(command) => command.run().await?,
            Self::ListTimed(command) => command.run().await?,
            Self::Top(command) => command.run().await?,
            Self::Keys(command) => command.run().await?,
            Self::Export(command) => command.run().await?,
            Self::Apply(command) => command.run().await?,
            Self::Backup(command) => command.run().await?,
            Self::Restore(command) => command.run().await?,
            Self::Check(command) => command.run(&registry)?,
            Self::Token(command) => command.run()?,
            Self::Simulate(command) => command.run(&registry)?,
            Self::Bench(flags) => bench::run(flags).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "limiterd", &mut script);
                io::stdout().write_all(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A length of time that must pass, such as `100ms`.
fn period(text: &str) -> anyhow::Result<std::time::Duration> {
    let period = humantime::parse_duration(text)?;
    anyhow::ensure!((1..=86_400_000).contains(&period.as_millis()), "it must be from 1ms to 1day");
    Ok(period)
}
