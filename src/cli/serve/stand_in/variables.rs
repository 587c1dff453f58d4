//! Reading the original's environment variables, and knowing which of them had no effect.

use std::collections::BTreeMap;

use anyhow::bail;
use limiter_core::text::Quoted;

/// How the names of the original's variables start.
const STARTS: &str = "BACKEND_TYPE CACHE_KEY_ CONFIG_GRPC_ CONFIG_TYPE DEBUG_HOST DEBUG_PORT DISABLE_STATS EXPIRATION_JITTER_ \
    EXTRA_TAGS FORCE_START_ GRPC_CLIENT_ GRPC_HOST GRPC_MAX_ GRPC_PORT GRPC_SERVER_ GRPC_UDS HEALTHY_WITH_ LIMIT_ LOCAL_CACHE_ \
    LOG_FORMAT LOG_LEVEL MEMCACHE_ MERGE_DOMAIN_ NEAR_LIMIT_ PROMETHEUS_ QUOTA_MODE REDIS_ RESPONSE_DYNAMIC_ RUNTIME_ SANITIZE_ \
    SHADOW_MODE STATSD_ STATS_ STOP_CACHE_ TRACING_ USE_CALENDAR_ USE_DOG_ USE_PROMETHEUS USE_STATSD WEEK_RATE_ XDS_CLIENT_ YEAR_RATE_";

/// The variables that are set and have not been read yet.
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(super) fn new(all: impl Iterator<Item = (String, String)>) -> Self {
        Self(all.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn take_or(&mut self, name: &str, default: &str) -> String {
        self.take(name).unwrap_or_else(|| default.into())
    }

    /// Takes a variable only if it asks for what is done anyway.
    pub(super) fn accept(&mut self, name: &str, value: &str) {
        if self.0.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value)) {
            self.take(name);
        }
    }

    /// It is spelled as Go has it.
    pub(super) fn is_on(&mut self, name: &str) -> anyhow::Result<bool> {
        match &*self.take_or(name, "false").to_ascii_lowercase() {
            "1" | "t" | "true" => Ok(true),
            "0" | "f" | "false" => Ok(false),
            other => bail!("{name} must be true or false, got {}", Quoted(other)),
        }
    }

    /// The names of the original's that were never read.
    pub(super) fn unread(&self) -> impl Iterator<Item = &String> {
        // Kubernetes sets these in every pod, for a service with a name such as redis.
        let is_service_link = |name: &str| {
            name.ends_with("_TCP")
                || name.contains("_TCP_") && name.contains("_PORT_")
                || name.contains("_SERVICE_HOST")
                || name.contains("_SERVICE_PORT")
                || self.0[name].starts_with("tcp://") && name.ends_with("_PORT")
        };
        self.0.keys().filter(move |name| {
            STARTS.split(' ').any(|it| name.starts_with(it)) && !is_service_link(name)
        })
    }
}
