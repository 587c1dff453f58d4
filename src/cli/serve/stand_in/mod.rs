//! `envoy-ratelimit`: standing in for envoyproxy/ratelimit where something else starts it, as Envoy Gateway and Istio
//! do. The original's environment variables become flags of `serve`, whose own variables give the rest.

mod store;
mod variables;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Parser;
use limiter_core::Registry;
use limiter_core::text::Quoted;
use variables::Variables;

use super::{Flags, serve, start_log};
use crate::server::Apis;

/// Under this name, the program runs `envoy-ratelimit` when it is given no arguments.
pub(in crate::cli) const PROGRAM: &str = "ratelimit";

/// The variables that are a flag by another name.
const SWITCHES: [(&str, &str); 7] = [
    ("MERGE_DOMAIN_CONFIG", "envoy-merge-domains"),
    ("SHADOW_MODE", "envoy-shadow"),
    ("QUOTA_MODE", "envoy-quota-mode"),
    ("RESPONSE_DYNAMIC_METADATA", "envoy-metadata"),
    ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "envoy-all-or-nothing"),
    ("LIMIT_RESPONSE_HEADERS_ENABLED", "envoy-headers"),
    ("USE_CALENDAR_MONTH_RATE_LIMIT", "envoy-calendar-months"),
];
const VALUES: [(&str, &str); 4] = [
    ("LIMIT_LIMIT_HEADER", "envoy-limit-header"),
    ("LIMIT_REMAINING_HEADER", "envoy-remaining-header"),
    ("LIMIT_RESET_HEADER", "envoy-reset-header"),
    ("LOG_FORMAT", "log-format"),
];
const SERVER_TLS: [(&str, &str); 4] = [
    ("GRPC_SERVER_TLS_CERT", "tls-cert"),
    ("GRPC_SERVER_TLS_KEY", "tls-key"),
    ("GRPC_CLIENT_TLS_CACERT", "tls-client-ca"),
    ("GRPC_CLIENT_TLS_SAN", "tls-client-san"),
];
const CONTROL_PLANE_TLS: [(&str, &str); 4] = [
    ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "envoy-xds-ca"),
    ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "envoy-xds-cert"),
    ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "envoy-xds-key"),
    ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "envoy-xds-tls-name"),
];
const STORE_TLS: [(&str, &str); 3] = [
    ("REDIS_TLS_CACERT", "store-ca"),
    ("REDIS_TLS_CLIENT_CERT", "store-cert"),
    ("REDIS_TLS_CLIENT_KEY", "store-key"),
];

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Serve {
    #[command(flatten)]
    flags: Flags,
}

struct Translation {
    variables: Variables,
    arguments: Vec<String>,
}

pub(in crate::cli) async fn run(registry: Registry) -> anyhow::Result<()> {
    let all = std::env::vars_os()
        .filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()));
    let Translation { variables, arguments } = Translation::of(Variables::new(all))?;
    let Serve { flags } = Serve::try_parse_from(arguments).map_err(|error| {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        anyhow!("the variables do not make valid flags for serve: {cause}")
    })?;
    start_log(flags.log_format);
    variables.unread().for_each(|name| tracing::warn!("{name} has no effect here"));
    if !flags.checks_callers() {
        tracing::warn!(
            "as in the original, anyone who can reach the ports may call; GRPC_CLIENT_TLS_CACERT restricts that"
        );
    }
    match flags.store {
        Some(_) => tracing::warn!(
            "as in the original, a Redis that evicts keys is accepted; unless its maxmemory-policy is noeviction, \
             it can lose usage"
        ),
        None => tracing::warn!("there is no REDIS_URL, so this replica counts by itself"),
    }
    serve(flags, Apis::EnvoyOnly, registry).await
}

impl Translation {
    fn of(variables: Variables) -> anyhow::Result<Self> {
        let mut it = Self { variables, arguments: Vec::new() };
        it.listeners()?;
        it.rules()?;
        it.store()?;
        it.values(&VALUES);
        SWITCHES.iter().try_for_each(|(name, flag)| it.switch(name, flag).map(drop))?;
        // One flag covers months and years.
        let has_calendar = it.arguments.iter().any(|it| it == "--envoy-calendar-months");
        it.variables.accept("USE_CALENDAR_YEAR_RATE_LIMIT", &has_calendar.to_string());
        it.variables.accept("USE_STATSD", "false");
        Ok(it)
    }

    fn listeners(&mut self) -> anyhow::Result<()> {
        let grpc = match self.variables.take("GRPC_UDS") {
            Some(path) => format!("unix:{path}"),
            None => self.address("GRPC_HOST", "GRPC_PORT", "8081")?,
        };
        let http = self.address("HOST", "PORT", "8080")?;
        // What starts the original has no way to give it a token.
        self.arguments.push("--no-auth".into());
        self.set("listen", &grpc);
        self.set("http-listen", &http);
        if self.variables.is_on("GRPC_SERVER_USE_TLS")? {
            self.values(&SERVER_TLS);
            let has_certificate = self.arguments.iter().any(|it| it.starts_with("--tls-cert="));
            ensure!(
                has_certificate,
                "GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY"
            );
        }
        if self.variables.is_on("USE_PROMETHEUS")? && !self.variables.is_on("DISABLE_STATS")? {
            let metrics = self.variables.take_or("PROMETHEUS_ADDR", ":9090");
            self.set("metrics-listen", &metrics);
            self.variables.accept("PROMETHEUS_PATH", "/metrics");
        }
        let age =
            humantime::parse_duration(&self.variables.take_or("GRPC_MAX_CONNECTION_AGE", "24h"));
        let age = age.context("GRPC_MAX_CONNECTION_AGE must be a time, such as 30m")?;
        if !age.is_zero() {
            self.set(
                "max-connection-age",
                &humantime::format_duration(age.min(Duration::from_hours(24))).to_string(),
            );
        }
        Ok(())
    }

    fn address(&mut self, host: &str, port: &str, default_port: &str) -> anyhow::Result<String> {
        let number = self.variables.take_or(port, default_port);
        ensure!(
            number.parse::<u16>().is_ok(),
            "{port} must be a port's number, got {}",
            Quoted(&number)
        );
        Ok(match &*self.variables.take_or(host, "0.0.0.0") {
            // Go listens on both families for either.
            "0.0.0.0" | "::" => format!(":{number}"),
            host if host.contains(':') && !host.starts_with('[') => format!("[{host}]:{number}"),
            host => format!("{host}:{number}"),
        })
    }

    fn rules(&mut self) -> anyhow::Result<()> {
        match &*self.variables.take_or("CONFIG_TYPE", "FILE").to_ascii_uppercase() {
            "FILE" => {
                let root = self.variables.take_or("RUNTIME_ROOT", "/srv/runtime_data/current");
                let below = [("RUNTIME_SUBDIRECTORY", ""), ("RUNTIME_APPDIRECTORY", "config")];
                let below = below.map(|(name, default)| self.variables.take_or(name, default));
                let folder = below.iter().fold(Path::new(&root).to_owned(), |path, it| {
                    path.join(it.trim_start_matches('/'))
                });
                self.set("envoy-config", &folder.to_string_lossy());
                self.switch("RUNTIME_IGNOREDOTFILES", "envoy-ignore-dot-files")?;
                // Edits and swapped links are both seen, whichever this asks for.
                self.variables.take("RUNTIME_WATCH_ROOT");
            }
            "GRPC_XDS_SOTW" => {
                let server =
                    self.variables.take_or("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000");
                self.set("envoy-xds", server.trim_start_matches("dns:///"));
                self.values(&[("CONFIG_GRPC_XDS_NODE_ID", "envoy-xds-node")]);
                if self.switch("CONFIG_GRPC_XDS_SERVER_USE_TLS", "envoy-xds-tls")? {
                    self.values(&CONTROL_PLANE_TLS);
                }
            }
            other => bail!("CONFIG_TYPE must be FILE or GRPC_XDS_SOTW, got {}", Quoted(other)),
        }
        let is_forced = self.variables.is_on("FORCE_START_WITHOUT_INITIAL_CONFIG")?;
        match self.variables.is_on("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")? {
            true => self.set("envoy-ready-when", "has-rules"),
            false if is_forced => self.set("envoy-ready-when", "started"),
            false => {}
        }
        Ok(())
    }

    fn store(&mut self) -> anyhow::Result<()> {
        let backend = self.variables.take_or("BACKEND_TYPE", "redis");
        ensure!(
            backend.eq_ignore_ascii_case("redis"),
            "BACKEND_TYPE must be redis, got {}",
            Quoted(&backend)
        );
        self.arguments.push("--store-may-evict".into());
        let Some(place) = self.variables.take("REDIS_URL") else { return Ok(()) };
        let url = store::url(&place, &mut self.variables)?;
        self.set("store", &url);
        self.values(&[
            ("REDIS_AUTH_FILE", "store-password-file"),
            ("CACHE_KEY_PREFIX", "store-prefix"),
        ]);
        if url.starts_with("rediss") {
            self.values(&STORE_TLS);
        }
        Ok(())
    }

    fn set(&mut self, flag: &str, value: &str) {
        self.arguments.push(format!("--{flag}={value}"));
    }

    fn values(&mut self, flags: &[(&str, &str)]) {
        for (name, flag) in flags {
            self.variables.take(name).into_iter().for_each(|value| self.set(flag, &value));
        }
    }

    /// Returns whether it is on.
    fn switch(&mut self, name: &str, flag: &str) -> anyhow::Result<bool> {
        let is_on = self.variables.is_on(name)?;
        self.arguments.extend(is_on.then(|| format!("--{flag}")));
        Ok(is_on)
    }
}
