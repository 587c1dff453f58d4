//! `explain`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser};
use limiter_core::rule::Registry;

use super::envoy_files::EnvoyFileFlags;
use crate::envoy::proto::rate_limit_descriptor::Entry;

#[derive(clap::Args)]
pub(super) struct Explain {
    /// The descriptor's entries, in order
    #[arg(value_name = "KEY=VALUE", required = true, value_parser = OsStringValueParser::new().try_map(entry))]
    entries: Vec<Entry>,
    /// A file or folder of envoyproxy/ratelimit YAML
    #[arg(long, env = "LIMITERD_ENVOY_CONFIG", value_name = "PATH")]
    envoy_config: PathBuf,
    /// The domain that Envoy sends
    #[arg(long, value_name = "NAME")]
    domain: OsString,
    #[command(flatten)]
    reading: EnvoyFileFlags,
}

impl Explain {
    /// Returns whether a rule matches.
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        let domains = self.reading.load(self.envoy_config, registry)?.domains;
        let explanation = domains.explain(self.domain.as_encoded_bytes(), &self.entries);
        writeln!(io::stdout(), "{}", explanation.lines.join("\n"))?;
        Ok(explanation.matches_a_rule)
    }
}

fn entry(argument: OsString) -> Result<Entry, &'static str> {
    let text = Bytes::from(argument.into_vec());
    let sign = text.iter().position(|byte| *byte == b'=');
    let sign = sign.ok_or("it must be KEY=VALUE, such as user=ann")?;
    Ok(Entry { key: text.slice(..sign), value: text.slice(sign + 1..) })
}
