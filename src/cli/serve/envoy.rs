//! The daemon's flags for Envoy's service, and keeping its rules loaded.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use limiter_core::limiter::Limiter;
use limiter_core::policy::OnStoreError;

use crate::cli::envoy_files::EnvoyFileFlags;
use crate::cli::policies::borrow_time;
use crate::config::Watch;
use crate::envoy::{
    Behaviour, ControlPlane, ControlPlaneTls, HeaderNames, ReadyWhen, Rules, Source, Subscription,
};
use crate::observe::Observer;
use crate::server::Reloader;

#[derive(clap::Args)]
#[command(next_help_heading = "Envoy")]
pub(super) struct EnvoyFlags {
    /// Answer Envoy's service by this file or folder of envoyproxy/ratelimit YAML
    #[arg(long, env = "LIMITERD_ENVOY_CONFIG", value_name = "PATH")]
    envoy_config: Option<PathBuf>,
    /// Answer it by the rules of the xDS control plane at this HOST:PORT
    #[arg(
        long,
        env = "LIMITERD_ENVOY_XDS",
        value_name = "ADDRESS",
        conflicts_with = "envoy_config"
    )]
    envoy_xds: Option<String>,
    /// The node id to give the control plane
    #[arg(long, env = "LIMITERD_ENVOY_XDS_NODE", value_name = "ID", default_value = "default")]
    envoy_xds_node: String,
    /// Reach the control plane by TLS, as each of the next four flags also does
    #[arg(long, env = "LIMITERD_ENVOY_XDS_TLS", value_parser = BoolishValueParser::new())]
    envoy_xds_tls: bool,
    /// Trust the certificates in this PEM file for the control plane, in place of the system's
    #[arg(long, env = "LIMITERD_ENVOY_XDS_CA", value_name = "FILE")]
    envoy_xds_ca: Option<PathBuf>,
    /// Show the control plane this PEM client certificate chain
    #[arg(long, env = "LIMITERD_ENVOY_XDS_CERT", value_name = "FILE", requires = "envoy_xds_key")]
    envoy_xds_cert: Option<PathBuf>,
    /// The PEM key of --envoy-xds-cert
    #[arg(long, env = "LIMITERD_ENVOY_XDS_KEY", value_name = "FILE", requires = "envoy_xds_cert")]
    envoy_xds_key: Option<PathBuf>,
    /// The name that the control plane's certificate holds, if it is not its host's
    #[arg(long, env = "LIMITERD_ENVOY_XDS_TLS_NAME", value_name = "NAME")]
    envoy_xds_tls_name: Option<String>,
    /// When the health checks pass
    #[arg(
        long,
        env = "LIMITERD_ENVOY_READY_WHEN",
        value_name = "STATE",
        default_value = "loaded",
        ignore_case = true
    )]
    envoy_ready_when: ReadyWhen,
    #[command(flatten)]
    reading: EnvoyFileFlags,
    /// Count as usual, but always answer OK overall
    #[arg(long, env = "LIMITERD_ENVOY_SHADOW", value_parser = BoolishValueParser::new())]
    envoy_shadow: bool,
    /// Treat every descriptor as a quota, so that a request is over only if all of them are
    #[arg(long, env = "LIMITERD_ENVOY_QUOTA_MODE", value_parser = BoolishValueParser::new())]
    envoy_quota_mode: bool,
    /// Make a denied request spend nothing on any descriptor
    #[arg(long, env = "LIMITERD_ENVOY_ALL_OR_NOTHING", value_parser = BoolishValueParser::new())]
    envoy_all_or_nothing: bool,
    /// The answer when --store fails
    #[arg(
        long,
        env = "LIMITERD_ENVOY_ON_STORE_ERROR",
        value_name = "ANSWER",
        default_value = "local",
        ignore_case = true
    )]
    envoy_on_store_error: WithoutStore,
    /// With --store, decide busy keys from permits that are taken in advance and held this long, such as 2s
    #[arg(long, env = "LIMITERD_ENVOY_BORROW", value_name = "TIME", value_parser = borrow_time)]
    envoy_borrow: Option<Duration>,
    /// Give Envoy dynamic metadata: the request, and the metadata of the rules that it passed
    #[arg(long, env = "LIMITERD_ENVOY_METADATA", value_parser = BoolishValueParser::new())]
    envoy_metadata: bool,
    /// Add headers with the limit, what remains, and the seconds until the reset
    #[arg(long, env = "LIMITERD_ENVOY_HEADERS", value_parser = BoolishValueParser::new())]
    envoy_headers: bool,
    /// The name of the header with the limit
    #[arg(long, env = "LIMITERD_ENVOY_LIMIT_HEADER", value_name = "NAME", default_value = "RateLimit-Limit", value_parser = header_name)]
    envoy_limit_header: String,
    /// The name of the header with what remains
    #[arg(long, env = "LIMITERD_ENVOY_REMAINING_HEADER", value_name = "NAME", default_value = "RateLimit-Remaining", value_parser = header_name)]
    envoy_remaining_header: String,
    /// The name of the header with the reset
    #[arg(long, env = "LIMITERD_ENVOY_RESET_HEADER", value_name = "NAME", default_value = "RateLimit-Reset", value_parser = header_name)]
    envoy_reset_header: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WithoutStore {
    /// Decide from this daemon's memory
    Local,
    /// Answer OK
    Allow,
    /// Answer OVER_LIMIT
    Deny,
    /// Fail the call, so that Envoy's failure_mode_deny decides
    Error,
}

impl EnvoyFlags {
    pub(super) fn has_rules(&self) -> bool {
        self.envoy_config.is_some() || self.envoy_xds.is_some()
    }

    /// Loads the rules, if there are any, and reloads them whenever they change.
    pub(super) fn start(
        &self,
        limiter: &Arc<Limiter>,
        observer: &Arc<Observer>,
    ) -> anyhow::Result<Option<Arc<Rules>>> {
        let (switches, rules) =
            (self.reading.switches(limiter.registry())?, Arc::new(Rules::new(self.behaviour())));
        if let Some(from) = self.control_plane() {
            let (limiter, observer) = (limiter.clone(), observer.clone());
            Subscription { from, switches, rules: rules.clone(), limiter, observer }.start()?;
            return Ok(Some(rules));
        }
        let Some(path) = self.envoy_config.clone() else { return Ok(None) };
        let source = Arc::new(Source::new(path, switches));
        let watched = source.clone();
        let reloader = Reloader::new("envoy_config", Watch::new(move || watched.watched()))?;
        let (reloaded, limiter) = (rules.clone(), limiter.clone());
        let load = move || source.load(limiter.registry()).map(|it| reloaded.install(it, &limiter));
        load()?;
        reloader.start(observer.clone(), move |_| load());
        Ok(Some(rules))
    }

    fn control_plane(&self) -> Option<ControlPlane> {
        let tls = ControlPlaneTls {
            ca: self.envoy_xds_ca.clone(),
            identity: self.envoy_xds_cert.clone().zip(self.envoy_xds_key.clone()),
            server_name: self.envoy_xds_tls_name.clone(),
        };
        let is_wanted = self.envoy_xds_tls
            || tls.ca.is_some()
            || tls.identity.is_some()
            || tls.server_name.is_some();
        let (address, node_id) = (self.envoy_xds.clone()?, self.envoy_xds_node.clone());
        Some(ControlPlane { address, node_id, tls: is_wanted.then_some(tls) })
    }

    fn behaviour(&self) -> Behaviour {
        Behaviour {
            headers: self.envoy_headers.then(|| HeaderNames {
                limit: self.envoy_limit_header.clone(),
                remaining: self.envoy_remaining_header.clone(),
                reset: self.envoy_reset_header.clone(),
            }),
            metadata: self.envoy_metadata,
            ready_when: self.envoy_ready_when,
            borrow: self.envoy_borrow.filter(|it| !it.is_zero()).map(Into::into),
            shadow: self.envoy_shadow,
            quota_mode: self.envoy_quota_mode,
            all_or_nothing: self.envoy_all_or_nothing,
            on_store_error: match self.envoy_on_store_error {
                WithoutStore::Local => Some(OnStoreError::Local),
                WithoutStore::Allow => Some(OnStoreError::Allow),
                WithoutStore::Deny => Some(OnStoreError::Deny),
                WithoutStore::Error => None,
            },
        }
    }
}

fn header_name(text: &str) -> Result<String, &'static str> {
    let name = text.parse::<http::HeaderName>().map(|_| text.into());
    name.map_err(|_| "it must be a header's name, such as X-RateLimit-Limit")
}
