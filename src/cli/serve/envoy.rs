//! The daemon's flags for Envoy's service, and keeping its rules loaded.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use limiter_core::limiter::Limiter;
use limiter_core::policy::OnStoreError;

use crate::cli::envoy_files::{EnvoyFileFlags, first_warnings};
use crate::config::Watch;
use crate::envoy::{Behaviour, HeaderNames, Loaded, Rules};
use crate::observe::Observer;
use crate::server::Reloader;

#[derive(clap::Args)]
#[command(next_help_heading = "Envoy")]
pub(super) struct EnvoyFlags {
    /// Answer Envoy's service by this file or folder of envoyproxy/ratelimit YAML
    #[arg(long, env = "LIMITERD_ENVOY_CONFIG", value_name = "PATH")]
    envoy_config: Option<PathBuf>,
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
        self.envoy_config.is_some()
    }

    /// Loads the rules, if there are any, and reloads them whenever they change.
    pub(super) fn start(
        &self,
        limiter: &Arc<Limiter>,
        observer: &Arc<Observer>,
    ) -> anyhow::Result<Option<Arc<Rules>>> {
        let Some(path) = self.envoy_config.clone() else { return Ok(None) };
        let (source, rules) =
            (Arc::new(self.reading.of(path)), Arc::new(Rules::new(self.behaviour())));
        let watched = source.clone();
        let reloader = Reloader::new("envoy_config", Watch::new(move || watched.watched()))?;
        let (reloaded, limiter) = (rules.clone(), limiter.clone());
        let load = move || {
            let Loaded { domains, warnings } = source.load(limiter.registry())?;
            first_warnings(&warnings).for_each(|warning| tracing::warn!("{warning}"));
            reloaded.install(domains, &limiter);
            anyhow::Ok(())
        };
        load()?;
        reloader.start(observer.clone(), move |_| load());
        Ok(Some(rules))
    }

    fn behaviour(&self) -> Behaviour {
        Behaviour {
            headers: self.envoy_headers.then(|| HeaderNames {
                limit: self.envoy_limit_header.clone(),
                remaining: self.envoy_remaining_header.clone(),
                reset: self.envoy_reset_header.clone(),
            }),
            metadata: self.envoy_metadata,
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
