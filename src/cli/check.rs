//! `check`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::ensure;
use limiter_core::policy::{EVERY_POLICY, FileAccess};
use limiter_core::rule::Registry;

use super::envoy_files::EnvoyFileFlags;
use crate::config::{ConfigFile, read_config};
use crate::envoy::{Loaded, is_for_envoy};

#[derive(clap::Args)]
pub(super) struct CheckFile {
    /// A TOML policy file, a folder of teams' files, or a file or folder of Envoy's YAML
    file: PathBuf,
    /// Read the file as this team's
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    reading: EnvoyFileFlags,
}

impl CheckFile {
    pub(super) fn run(self, registry: &Registry) -> anyhow::Result<()> {
        let mut out = BufWriter::new(io::stdout());
        if is_for_envoy(&self.file) {
            let Loaded { domains, warnings } = self.reading.load(self.file, registry)?;
            ensure!(!self.strict || warnings.is_empty(), "--strict makes each warning an error");
            write!(out, "{domains}")?;
        } else {
            let ConfigFile { policies: file, checks } =
                read_config(&self.file, self.team.as_deref(), registry)?;
            for (name, policy) in file.policies() {
                let renamed = policy.renamed_from.as_ref().map(|it| format!(" renamed_from={it}"));
                writeln!(out, "{name}: {}{}", policy.policy, renamed.unwrap_or_default())?;
                policy
                    .tiers
                    .iter()
                    .try_for_each(|(tier, it)| writeln!(out, "  tier {tier}:{it}"))?;
                policy
                    .overrides
                    .iter()
                    .try_for_each(|(key, rule)| writeln!(out, "  {key:?}: {rule}"))?;
                write_access(&mut out, &policy.access)?;
            }
            if let Some(list) = file.access(EVERY_POLICY).filter(|list| !list.is_empty()) {
                writeln!(out, "{EVERY_POLICY}: every policy")?;
                write_access(&mut out, list)?;
            }
            checks.iter().try_for_each(|(name, it)| writeln!(out, "check {name}: {it}"))?;
        }
        Ok(out.flush()?)
    }
}

fn write_access(out: &mut impl Write, list: &FileAccess) -> io::Result<()> {
    list.iter().try_for_each(|(key, access)| writeln!(out, "  {} {key:?}", access.name()))
}
