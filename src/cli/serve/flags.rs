//! The daemon's flags. Each is also an environment variable.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;

use super::envoy::EnvoyFlags;
use crate::cli::period;
use crate::cli::settings::{Setting, setting};
use crate::server::{ClientName, Limits};
use crate::waiting::DEFAULT_MAX_WAITERS;

#[derive(clap::Args)]
pub(in crate::cli) struct Flags {
    /// Where gRPC answers: HOST:PORT, :PORT for every address, or unix:PATH
    #[arg(
        long,
        env = "LIMITERD_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:50051"
    )]
    pub(super) listen: String,
    /// Where HTTP answers proxy checks and JSON calls, in the same forms
    #[arg(long, env = "LIMITERD_HTTP_LISTEN", value_name = "ADDRESS")]
    pub(super) http_listen: Option<String>,
    /// Where the web console is served, in the same forms
    #[arg(long, env = "LIMITERD_CONSOLE_LISTEN", value_name = "ADDRESS")]
    pub(super) console_listen: Option<String>,
    /// The threads that decide [default: the cores available]
    #[arg(long, env = "LIMITERD_THREADS", value_name = "N", value_parser = threads)]
    pub(super) threads: Option<NonZeroUsize>,

    /// A TOML file of policies, or a folder with a NAME.toml for each team, reloaded when it changes
    #[arg(long, env = "LIMITERD_CONFIG", value_name = "PATH", conflicts_with_all = ["strategy", "set"], help_heading = "Policies")]
    pub(super) config: Option<PathBuf>,
    /// The strategy of the default policy [default: token-bucket, capacity=10, refillPerSec=1]
    #[arg(long, env = "LIMITERD_STRATEGY", value_name = "NAME", help_heading = "Policies")]
    pub(super) strategy: Option<String>,
    /// The config of --strategy, such as limit=100,windowSec=1m; repeat the flag, or join with commas
    #[arg(long, env = "LIMITERD_SET", value_name = "NAME=VALUE", value_parser = setting, value_delimiter = ',', help_heading = "Policies")]
    pub(super) set: Vec<Setting>,
    /// How long to keep a key past its reset, if its last request brought its own time
    #[arg(long, env = "LIMITERD_REPLAY_GRACE", value_name = "TIME", default_value = "1h", value_parser = grace, help_heading = "Policies")]
    pub(super) replay_grace: Duration,
    /// Refuse requests that bring their own time
    #[arg(long, env = "LIMITERD_NO_CALLER_TIME", value_parser = BoolishValueParser::new(), help_heading = "Policies")]
    pub(super) no_caller_time: bool,

    /// The most memory that keys, their usage and request ids may take; with --store, those not yet written there
    #[arg(
        long,
        env = "LIMITERD_MAX_MEMORY",
        value_name = "SIZE",
        default_value = "1GiB",
        help_heading = "State"
    )]
    pub(super) max_memory: ByteSize,
    /// The answer for a new key when memory is full
    #[arg(
        long,
        env = "LIMITERD_WHEN_FULL",
        value_name = "ANSWER",
        default_value = "deny",
        ignore_case = true,
        help_heading = "State"
    )]
    pub(super) when_full: WhenFull,
    /// A folder in which policies, overrides and usage survive restarts
    #[arg(
        long,
        env = "LIMITERD_STATE_DIR",
        value_name = "DIR",
        conflicts_with = "store",
        help_heading = "State"
    )]
    pub(super) state_dir: Option<PathBuf>,
    /// Share state through redis://HOST:PORT, redis+cluster://HOST:PORT,...,
    /// redis+sentinel://HOST:PORT,.../MASTER or redis+unix:///PATH; rediss for TLS
    // Plain text to clap, which would otherwise repeat a bad value, password and all.
    #[arg(
        long,
        env = "LIMITERD_STORE",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "State"
    )]
    pub(super) store: Option<String>,
    /// How long the store may be silent before it counts as down
    #[arg(long, env = "LIMITERD_STORE_TIMEOUT", value_name = "TIME", default_value = "1s", value_parser = period, help_heading = "State")]
    pub(super) store_timeout: Duration,
    /// Accept a store whose maxmemory-policy lets it drop keys, and with them their usage
    #[arg(long, env = "LIMITERD_STORE_MAY_EVICT", value_parser = BoolishValueParser::new(), help_heading = "State")]
    pub(super) store_may_evict: bool,
    /// What every Redis key starts with, so that deployments can share a server
    #[arg(
        long,
        env = "LIMITERD_STORE_PREFIX",
        value_name = "TEXT",
        default_value = "limiterd",
        help_heading = "State"
    )]
    pub(super) store_prefix: String,
    /// Trust the certificates in this PEM file for the store, in place of the system's
    #[arg(
        long,
        env = "LIMITERD_STORE_CA",
        value_name = "FILE",
        requires = "store",
        help_heading = "State"
    )]
    pub(super) store_ca: Option<PathBuf>,
    /// Show the store this PEM client certificate chain
    #[arg(long, env = "LIMITERD_STORE_CERT", value_name = "FILE", requires_all = ["store", "store_key"], help_heading = "State")]
    pub(super) store_cert: Option<PathBuf>,
    /// The PEM key of --store-cert
    #[arg(
        long,
        env = "LIMITERD_STORE_KEY",
        value_name = "FILE",
        requires = "store_cert",
        help_heading = "State"
    )]
    pub(super) store_key: Option<PathBuf>,
    /// The name that the store's certificates hold, if it is not their host's
    #[arg(
        long,
        env = "LIMITERD_STORE_TLS_NAME",
        value_name = "NAME",
        requires = "store",
        help_heading = "State"
    )]
    pub(super) store_tls_name: Option<String>,
    /// A file that holds the store's password, to keep it out of the URL
    #[arg(
        long,
        env = "LIMITERD_STORE_PASSWORD_FILE",
        value_name = "FILE",
        requires = "store",
        help_heading = "State"
    )]
    pub(super) store_password_file: Option<PathBuf>,

    /// Serve TLS with this PEM certificate chain
    #[arg(
        long,
        env = "LIMITERD_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key",
        help_heading = "Security"
    )]
    pub(super) tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(
        long,
        env = "LIMITERD_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Security"
    )]
    pub(super) tls_key: Option<PathBuf>,
    /// Require a client certificate signed by one in this PEM file
    #[arg(
        long,
        env = "LIMITERD_TLS_CLIENT_CA",
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Security"
    )]
    pub(super) tls_client_ca: Option<PathBuf>,
    /// Require one of these host names, addresses or URIs in that certificate; join them with commas
    #[arg(
        long,
        env = "LIMITERD_TLS_CLIENT_SAN",
        value_name = "NAME",
        value_delimiter = ',',
        requires = "tls_client_ca",
        help_heading = "Security"
    )]
    pub(super) tls_client_san: Vec<ClientName>,
    /// Require one of the tokens in this TOML file, each with its role and policies
    #[arg(long, env = "LIMITERD_TOKENS", value_name = "FILE", help_heading = "Security")]
    pub(super) tokens: Option<PathBuf>,
    /// Require one of these tokens, one a line, for usage
    #[arg(long, env = "LIMITERD_TOKEN_FILE", value_name = "FILE", help_heading = "Security")]
    pub(super) token_file: Option<PathBuf>,
    /// Require one of these tokens, one a line, for admin calls
    #[arg(long, env = "LIMITERD_ADMIN_TOKEN_FILE", value_name = "FILE", help_heading = "Security")]
    pub(super) admin_token_file: Option<PathBuf>,
    /// Start even if other machines can make usage calls with no token and no certificate
    #[arg(long, env = "LIMITERD_NO_AUTH", value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub(super) no_auth: bool,

    /// Where HTTP answers /metrics, /healthz and /readyz
    #[arg(long, env = "LIMITERD_METRICS_LISTEN", value_name = "ADDRESS", help_heading = "Running")]
    pub(super) metrics_listen: Option<String>,
    /// The form of the log on standard error
    #[arg(
        long,
        env = "LIMITERD_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        help_heading = "Running"
    )]
    pub(super) log_format: LogFormat,
    /// Log up to this many denials a second, with their keys, and count the rest
    #[arg(
        long,
        env = "LIMITERD_LOG_DENIALS",
        value_name = "N",
        default_value_t = 0,
        help_heading = "Running"
    )]
    pub(super) log_denials: u32,
    /// Connections beyond this many on one port are closed at once
    #[arg(long, env = "LIMITERD_MAX_CONNECTIONS", value_name = "N", default_value_t = Limits::default().connections, help_heading = "Running")]
    pub(super) max_connections: usize,
    /// The calls that may wait for their turn at once; one policy may have 7/8 of these places
    #[arg(long, env = "LIMITERD_MAX_WAITERS", value_name = "N", default_value_t = DEFAULT_MAX_WAITERS, help_heading = "Running")]
    pub(super) max_waiters: usize,
    /// Ask a connection to move on after about this long, so that new daemons get their share
    #[arg(long, env = "LIMITERD_MAX_CONNECTION_AGE", value_name = "TIME", value_parser = period, help_heading = "Running")]
    pub(super) max_connection_age: Option<Duration>,
    /// Ping each connection this often, and drop it if it does not answer; close an idle HTTP one after this
    #[arg(long, env = "LIMITERD_KEEP_ALIVE", value_name = "TIME", default_value = "30s", value_parser = period, help_heading = "Running")]
    pub(super) keep_alive: Duration,
    /// How long to go on serving after SIGTERM, while not ready, so that callers can move away
    #[arg(long, env = "LIMITERD_SHUTDOWN_DELAY", value_name = "TIME", value_parser = period, help_heading = "Running")]
    pub(super) shutdown_delay: Option<Duration>,
    /// How long calls may take to finish at shutdown
    #[arg(long, env = "LIMITERD_DRAIN_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = period, help_heading = "Running")]
    pub(super) drain_timeout: Duration,

    #[command(flatten)]
    pub(super) envoy: EnvoyFlags,
}

impl Flags {
    /// Whether a usage call needs a token or a client certificate.
    pub(super) fn checks_callers(&self) -> bool {
        self.tokens.is_some() || self.token_file.is_some() || self.tls_client_ca.is_some()
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum WhenFull {
    Deny,
    Allow,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse()
        .ok()
        .filter(|it: &NonZeroUsize| it.get() <= 1024)
        .ok_or("it must be from 1 to 1024")
}

fn grace(text: &str) -> anyhow::Result<Duration> {
    let grace = humantime::parse_duration(text)?;
    anyhow::ensure!(grace.as_secs() <= 315_360_000, "it must be at most ten years");
    Ok(grace)
}
