//! `export` and `diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use futures_util::TryStreamExt;
use limiter_client::{ConfigChange, ConfigDiff, UsageLoss};
use limiter_core::policy::{Difference, Fate, Loss};
use limiter_store::plumbing::files;
use serde_json::{Value, json};

use super::progress;
use super::remote::{Remote, hidden};
use crate::config::MAX_FILE_BYTES;

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden), mut_arg("json", |json| json.hide(true)))]
pub(super) struct Export {
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Diff {
    /// A TOML policy file
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

impl Export {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.remote.json, "export prints TOML, and takes no --json");
        let mut pieces = self.remote.connect_for_all().await?.export_config().await?;
        let _progress = progress::beside_output(|| progress::spinner("exporting"));
        while let Some(text) = pieces.try_next().await? {
            io::stdout().write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

impl Diff {
    /// Returns whether nothing would change.
    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let (text, client) =
            (files::read(&self.file, MAX_FILE_BYTES)?, self.remote.connect_for_all().await?);
        let name = self.file.to_string_lossy();
        let diff = progress::during("comparing", client.diff_config(&name, text)).await?;
        // The exit code is the answer, whether or not anyone reads this.
        _ = if self.remote.json { self.remote.print("", to_json(&diff)) } else { print(&diff) };
        Ok(diff.changes.is_empty())
    }
}

fn print(ConfigDiff { changes, losses, .. }: &ConfigDiff) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    for ConfigChange { policy, kind, name, before, after, fate, .. } in changes {
        let [before, after] = [before, after].map(|it| it.as_ref().map(|text| text as _));
        writeln!(
            out,
            "{}",
            Difference { policy, kind, name, before, after, fate: fate.map(fate_of) }
        )?;
    }
    for &UsageLoss { ref policy, fate, keys, .. } in losses {
        writeln!(
            out,
            "warning: loading it {}",
            Loss { policy: policy.into(), fate: fate_of(fate), keys }
        )?;
    }
    out.flush()
}

fn to_json(ConfigDiff { changes, losses, .. }: &ConfigDiff) -> Value {
    let name = |fate| if fate_of(fate) == Fate::Dropped { "dropped" } else { "started_fresh" };
    let changes = changes.iter().map(|it| {
        json!({ "policy": it.policy, "kind": it.kind, "name": it.name, "before": it.before, "after": it.after, "fate": it.fate.map(name) })
    });
    let losses = losses
        .iter()
        .map(|it| json!({ "policy": it.policy, "fate": name(it.fate), "keys": it.keys }));
    json!({ "changes": Value::from_iter(changes), "losses": Value::from_iter(losses) })
}

fn fate_of(fate: limiter_client::Fate) -> Fate {
    if fate == limiter_client::Fate::Dropped { Fate::Dropped } else { Fate::StartedFresh }
}
