//! `export`, `diff` and `apply`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use itertools::Itertools;
use limiter_client::{Client, ConfigChange, ConfigDiff, ConfigText, UsageLoss};
use limiter_core::policy::{Difference, Fate, Loss, Scope, check_team, team_of};
use limiter_core::step::Now;
use limiter_core::{Micros, Registry};
use limiter_store::plumbing::files;
use serde_json::{Value, json};

use super::progress;
use super::remote::{Remote, hidden};
use crate::config::{
    MAX_FILE_BYTES, Setup, list_names, list_path, read_config, read_list_text, team_files,
};

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden), mut_arg("json", |json| json.hide(true)))]
pub(super) struct Export {
    /// A folder in which to write a NAME.toml for each team, over any that is there
    folder: Option<PathBuf>,
    /// Print only this team's file
    #[arg(long, value_name = "NAME", conflicts_with = "folder")]
    team: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Diff {
    #[command(flatten)]
    config: ConfigPath,
    /// A newer one to compare it with, which needs no daemon
    new: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
#[command(mut_arg("policy", hidden))]
pub(super) struct Apply {
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct ConfigPath {
    /// A TOML policy file, or a folder of teams' files
    file: PathBuf,
    /// Take the file for this team's, whatever it is called
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
}

/// What applying a file does, or would do.
struct Report<'a> {
    changes: Vec<Difference<'a>>,
    losses: Vec<Loss>,
}

impl Export {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        ensure!(!self.remote.json, "export prints TOML, and takes no --json");
        let client = self.remote.connect_for_all().await?;
        if let Some(folder) = self.folder {
            return progress::during("exporting", export_folder(&client, folder)).await;
        }
        let mut pieces = client.export_team(self.team.as_deref().unwrap_or_default()).await?;
        let _progress = progress::beside_output(|| progress::spinner("exporting"));
        while let Some(text) = pieces.try_next().await? {
            io::stdout().write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

async fn export_folder(client: &Client, folder: PathBuf) -> anyhow::Result<()> {
    let policies = client.list_policies().await?;
    let teams: BTreeSet<_> =
        policies.iter().filter_map(|it| check_team(team_of(&it.name)?).ok()).collect();
    ensure!(!teams.is_empty(), "no policy is named TEAM/NAME, so there is no team's file to write");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for team in teams {
        let text: String = client.export_team(team).await?.try_collect().await?;
        // A daemon may be loading the folder, and passes over hidden files.
        let [draft, path] = [".", ""].map(|mark| folder.join(format!("{mark}{team}.toml")));
        let written = fs::write(&draft, text).and_then(|()| fs::rename(draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    // This finds what belongs to no team, and files that were there before and have nothing in force.
    let (name, text) = ConfigPath { file: folder, team: None }.read()?;
    for change in Report::of(&client.diff_config(&name, text).await?).changes {
        writeln!(
            io::stderr(),
            "limiterd: the folder is not all that is in force; applying it would {change}"
        )?;
    }
    Ok(())
}

impl Diff {
    /// Returns whether nothing would change.
    pub(super) async fn run(self, registry: &Registry) -> anyhow::Result<bool> {
        if let Some(new) = &self.new {
            return self.compare_files(new, registry);
        }
        let ((name, text), client) = (self.config.read()?, self.remote.connect_for_all().await?);
        let diff = progress::during("comparing", client.diff_config(&name, text)).await?;
        Ok(self.answer(&Report::of(&diff)))
    }

    fn compare_files(&self, new: &Path, registry: &Registry) -> anyhow::Result<bool> {
        self.remote.check_no_policy()?;
        let (old, team) = (&self.config.file, self.config.team.as_deref());
        let scope = team.map_or_else(Scope::everything, |team| Scope::of_teams([team]));
        let before = Setup::of(read_config(old, team, registry)?)?.within(&scope);
        let after =
            before.with(read_config(new, team, registry)?, &scope, Now::default())?.within(&scope);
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
        let ((name, text), client) = (self.config.read()?, self.remote.connect_for_all().await?);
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

impl ConfigPath {
    /// Its name, and the text of each of its files and lists.
    fn read(&self) -> anyhow::Result<(String, ConfigText)> {
        let is_folder = self.file.is_dir();
        ensure!(!is_folder || self.team.is_none(), "--team is for one file, and not for a folder");
        let paths = match is_folder {
            true => team_files(&self.file)?,
            false => [(self.team.as_deref().unwrap_or_default().into(), self.file.clone())].into(),
        };
        let (mut texts, mut lists) = (Vec::new(), BTreeSet::new());
        for (team, path) in paths {
            let text = files::read(&path, MAX_FILE_BYTES)?;
            lists.extend(list_names(&text).into_iter().map(|name| (list_path(&path, &name), name)));
            texts.push((team, text));
        }
        let mut all = match texts.pop_if(|_| !is_folder) {
            Some((team, text)) => ConfigText::of_team(team, text),
            None => ConfigText::of_folder(texts),
        };
        for (path, name) in lists {
            all = all.with_list(name, read_list_text(&path)?);
        }
        Ok((self.file.to_string_lossy().into(), all))
    }
}

fn fate_of(fate: limiter_client::Fate) -> Fate {
    if fate == limiter_client::Fate::Dropped { Fate::Retired } else { Fate::StartedFresh }
}
