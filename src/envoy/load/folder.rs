//! Which files under a path hold rules.
//!
//! The original reads every file at any depth, and refuses them all for one README. Here a file that is
//! plainly something else is passed over.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use walkdir::{DirEntry, WalkDir};

use super::yaml;
use crate::config::team_files;

/// How much of a file is read to tell whether it holds rules.
const LOOK_BYTES: u64 = 64 << 10;

/// How sure it is that a file is meant to be loaded. Files load in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The path itself, or a YAML file right in it.
    Main,
    /// A YAML file of rules in a folder further down.
    Nested,
    /// Rules under another name or a hidden one, which may well be an editor's copy.
    Spare,
    /// Not rules, for this reason.
    Stray(String),
}

pub(super) struct Found {
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
    pub(super) is_hidden: bool,
}

/// Each file comes once, however many links lead to it.
pub(super) fn find(root: &Path, ignore_dot_files: bool) -> Vec<Found> {
    let real_root = root.canonicalize().unwrap_or_default();
    let is_wanted = |entry: &DirEntry| {
        // A Kubernetes ConfigMap keeps its files under `..` names, and links to them from the others.
        let name = entry.file_name().as_encoded_bytes();
        let is_ignored = name.starts_with(if ignore_dot_files { b"." } else { b".." });
        entry.depth() == 0 || !(is_ignored || name == b".git")
    };
    let mut walk = WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_wanted);
    let mut found = Vec::new();
    while let Some(entry) = walk.next() {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() => found.push(classify(root, entry.path())),
            Ok(entry)
                if entry.path().canonicalize().is_ok_and(|it| !it.starts_with(&real_root)) =>
            {
                walk.skip_current_dir();
                let kind = Kind::Stray("it is a link to a folder elsewhere".into());
                found.push(Found { kind, path: entry.into_path(), is_hidden: false });
            }
            Err(error) if error.loop_ancestor().is_none() => {
                found.extend(error.path().map(|path| classify(root, path)));
            }
            _ => {}
        }
    }
    found.sort_by(|a, b| (&a.kind, &a.path).cmp(&(&b.kind, &b.path)));
    let mut seen = HashSet::default();
    found.retain(|it| it.path.metadata().map_or(true, |it| seen.insert((it.dev(), it.ino()))));
    found
}

fn classify(root: &Path, path: &Path) -> Found {
    let parts = || path.strip_prefix(root).unwrap_or(path).iter();
    let is_hidden = parts().any(|part| part.as_encoded_bytes().starts_with(b"."));
    let is_named_as_rules = is_yaml(path) && !is_hidden;
    let kind = match parts().count() {
        0 => Kind::Main,
        1 if is_named_as_rules => Kind::Main,
        _ => match holds_rules(path) {
            Ok(true) if is_named_as_rules => Kind::Nested,
            Ok(true) => Kind::Spare,
            Ok(false) => Kind::Stray("it is not YAML with a domain and descriptors".into()),
            Err(error) => Kind::Stray(format!("it cannot be read: {error}")),
        },
    };
    Found { kind, path: path.into(), is_hidden }
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"))
}

fn holds_rules(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    match path.metadata()?.file_type() {
        kind if kind.is_file() => _ = File::open(path)?.take(LOOK_BYTES).read_to_end(&mut start)?,
        kind if kind.is_dir() => _ = path.read_dir()?,
        // Opening a pipe would wait for its writer.
        _ => {}
    }
    Ok(yaml::has_top_name(&encoding_rs::UTF_8.decode(&start).0, &["domain", "descriptors"]))
}

/// Whether `limiterd check` should take this for Envoy's rules, and not for a policy file or a folder of those.
pub(crate) fn is_for_envoy(path: &Path) -> bool {
    let has_rules = |path: &Path| holds_rules(path).unwrap_or(false);
    let is_rules = |it: &Found| !matches!(it.kind, Kind::Stray(_)) && has_rules(&it.path);
    match path.is_dir() {
        true => team_files(path).is_err() || find(path, false).iter().any(is_rules),
        false => is_yaml(path) || has_rules(path),
    }
}
