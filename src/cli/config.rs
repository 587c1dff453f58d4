//! `export`, `diff` and `apply`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use itertools::Itertools;
use limiter_client::{ConfigChange, ConfigDiff, ConfigText, UsageLoss};
use limiter_core::policy::{Difference, Fate, Loss};
use limiter_core::step::Now;
use limiter_core::{Micros, Registry};
use limiter_store::plumbing::files;
use serde_json::{Value, json};

use super::progress;
use super::remote::{Remote, hidden};
use crate::config::{MAX_FILE_BYTES, Setup, list_names, list_path, read_config, read_list_text};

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
    /// A newer file to compare it with, which needs no daemon
    new: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Apply {
    /// A TOML policy file
    file: PathBuf,
    #[command(flatten)]
    remote: Remote,
}

/// What applying a file does, or would do.
struct Report<'a> {
    changes: Vec<Difference<'a>>,
    losses: Vec<Loss>,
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
    pub(super) async fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        if let Some(new) = &self.new {
            return self.compare_files(new, registry);
        }
        let (text, client) = (with_lists(&self.file)?, self.remote.connect_for_all().await?);
        let name = self.file.to_string_lossy();
        let diff = progress::during("comparing", client.diff_config(&name, text)).await?;
        Ok(self.answer(&Report::of(&diff)))
    }

    fn compare_files(&self, new: &Path, registry: &Registry) -> anyhow::Result<bool> {
        self.remote.check_no_policy()?;
        let before = Setup::of(read_config(&self.file, registry)?)?;
        let after = before.with(read_config(new, registry)?, Now::default())?;
        let losses = before.catalog.losses(&after.catalog, Micros::ZERO);
        Ok(self.answer(&Report { changes: before.differences(&after).collect(), losses }))
    }

    fn answer(&self, report: &Report) -> bool {
        // The exit code is the answer, whether or not anyone reads this.
        _ = report.print(&self.remote, "warning: applying it");
        report.changes.is_empty()
    }
}

impl Apply {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let (text, client) = (with_lists(&self.file)?, self.remote.connect_for_all().await?);
        let name = self.file.to_string_lossy();
        let diff = progress::during("applying", client.apply_config(&name, text)).await?;
        if diff.changes.is_empty() && !self.remote.json {
            return Ok(writeln!(io::stdout(), "what is in force is already equal to the file")?);
        }
        Ok(Report::of(&diff).print(&self.remote, "this")?)
    }
}

impl<'a> Report<'a> {
    fn of(ConfigDiff { changes, losses, .. }: &'a ConfigDiff) -> Self {
        let change = |ConfigChange { policy, kind, name, before, after, fate, .. }: &'a _| {
            let [before, after] = [before, after].map(|it| it.as_ref().map(|text| text as _));
            Difference { policy, kind, name, before, after, fate: fate.map(fate_of) }
        };
        let loss = |&UsageLoss { ref policy, fate, keys, .. }| Loss {
            policy: policy.into(),
            fate: fate_of(fate),
            keys,
        };
        Self {
            changes: changes.iter().map(change).collect(),
            losses: losses.iter().map(loss).collect(),
        }
    }

    /// The line for each loss starts with its `cause`.
    fn print(&self, remote: &Remote, cause: &str) -> io::Result<()> {
        if remote.json {
            return remote.print("", self.to_json());
        }
        let mut out = BufWriter::new(io::stdout());
        self.changes.iter().try_for_each(|change| writeln!(out, "{change}"))?;
        self.losses.iter().try_for_each(|loss| writeln!(out, "{cause} {loss}"))?;
        out.flush()
    }

    fn to_json(&self) -> Value {
        let name = |fate| if fate == Fate::Retired { "dropped" } else { "started_fresh" };
        let changes = self.changes.iter().map(|it| {
            let [before, after] = it.texts();
            json!({ "policy": it.policy, "kind": it.kind, "name": it.name, "before": before, "after": after, "fate": it.fate.map(name) })
        });
        let losses = self.losses.iter();
        let losses = losses
            .map(|it| json!({ "policy": &*it.policy, "fate": name(it.fate), "keys": it.keys }));
        json!({ "changes": changes.collect_vec(), "losses": losses.collect_vec() })
    }
}

fn with_lists(path: &Path) -> anyhow::Result<ConfigText> {
    let text = files::read(path, MAX_FILE_BYTES)?;
    list_names(&text).into_iter().try_fold(text.into(), |all: ConfigText, name| {
        let list = read_list_text(&list_path(path, &name))?;
        Ok(all.with_list(name, list))
    })
}

fn fate_of(fate: limiter_client::Fate) -> Fate {
    if fate == limiter_client::Fate::Dropped { Fate::Retired } else { Fate::StartedFresh }
}
