//! Loads envoyproxy/ratelimit's YAML. Whatever the original loads has the same meaning here. What it
//! would pass over in silence, or read in a surprising way, gets a warning with its file and line. For example,
//! a `unit` with no `requests_per_unit` is a limit of 0, and `shadow_mode` inside `rate_limit` means nothing.

mod descriptors;
mod fields;
mod folder;
mod limits;
mod metadata;
mod resources;
mod scalar;
mod yaml;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use descriptors::RuleFile;
pub(crate) use folder::is_for_envoy;
use folder::{Found, Kind};
use foldhash::{HashMap, HashSet};
use limiter_core::rule::Registry;
use limiter_store::plumbing::files;
use parking_lot::Mutex;
pub(super) use resources::{RESOURCE_TYPE, load_resources};
use yaml::Item;

use super::shown::{Escaped, quoted};
use super::tree::{Domains, Location};

const MAX_FILE_BYTES: u64 = 32 << 20;
/// A generated file can have the same oddity in each of thousands of rules.
const MAX_WARNINGS: usize = 100;

/// A file or folder of rules.
pub(crate) struct Source {
    path: PathBuf,
    switches: Switches,
    /// The files of the last load. A bad edit must not switch their limits off, whatever their names.
    in_use: Mutex<HashSet<PathBuf>>,
}

/// How rules are read. Each is the flag of that name.
#[derive(Clone)]
pub(crate) struct Switches {
    pub(crate) merge_domains: bool,
    pub(crate) ignore_dot_files: bool,
    pub(crate) calendar_months: bool,
    pub(crate) strategy: Option<String>,
}

#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) domains: Domains,
    pub(crate) warnings: Vec<String>,
}

/// Something to tell the operator about a line: a fault, or a warning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Note {
    line: usize,
    text: String,
}

/// One file's warnings. Each is given once, however many aliases repeat its line.
#[derive(Default)]
struct Notes(RefCell<BTreeSet<Note>>);

/// Why a file was not loaded.
struct Refusal {
    cause: anyhow::Error,
    /// Whether it repeats a domain of a [`Kind::Main`] file, as an old copy of that would.
    repeats_main: bool,
}

struct Load<'a> {
    switches: &'a Switches,
    registry: &'a Registry,
    loaded: Loaded,
    /// The first file of each domain.
    firsts: HashMap<Bytes, (Kind, Location)>,
}

impl Loaded {
    /// As many warnings as a person would read, and then the number of the rest.
    pub(crate) fn first_warnings(&self) -> impl Iterator<Item = String> {
        let (first, rest) = self.warnings.split_at(self.warnings.len().min(MAX_WARNINGS));
        let more = (!rest.is_empty()).then(|| format!("and {} more like these", rest.len()));
        first.iter().cloned().chain(more)
    }
}

impl Source {
    pub(crate) fn new(path: PathBuf, switches: Switches) -> Self {
        Self { path, switches, in_use: Mutex::default() }
    }

    /// The files whose changes call for a reload. A log in the same folder is not one of them.
    pub(crate) fn watched(&self) -> Vec<PathBuf> {
        let (found, in_use) =
            (folder::find(&self.path, self.switches.ignore_dot_files), self.in_use.lock());
        let matters = |it: &Found| !matches!(it.kind, Kind::Stray(_)) || in_use.contains(&it.path);
        found.into_iter().filter(matters).map(|it| it.path).collect()
    }

    pub(crate) fn load(&self, registry: &Registry) -> anyhow::Result<Loaded> {
        let mut load = Load::new(&self.switches, registry);
        let (were_in_use, mut in_use) = (self.in_use.lock().clone(), HashSet::default());
        for file in folder::find(&self.path, self.switches.ignore_dot_files) {
            let was_in_use = were_in_use.contains(&file.path);
            let skipped = match &file.kind {
                Kind::Stray(_) if !was_in_use && file.is_hidden => continue,
                Kind::Stray(reason) if !was_in_use => format!("{}: {reason}", shown(&file.path)),
                kind => match load.add_file(&file) {
                    Ok(()) => {
                        in_use.insert(file.path);
                        continue;
                    }
                    Err(refusal) if was_in_use || refusal.is_fatal_for(kind) => {
                        return Err(refusal.cause);
                    }
                    Err(refusal) => format!("{:#}", refusal.cause),
                },
            };
            load.loaded.warnings.push(format!("{skipped}, so the file is skipped"));
        }
        if in_use.is_empty() {
            load.loaded.warnings.push(format!("{}: it holds no rules", shown(&self.path)));
        }
        *self.in_use.lock() = in_use;
        load.check_replaces();
        Ok(load.loaded)
    }
}

impl<'a> Load<'a> {
    fn new(switches: &'a Switches, registry: &'a Registry) -> Self {
        Self { switches, registry, loaded: Loaded::default(), firsts: HashMap::default() }
    }

    fn add_file(&mut self, found: &Found) -> Result<(), Refusal> {
        let text =
            read_text(&found.path).map_err(|cause| Refusal { cause, repeats_main: false })?;
        self.add(&found.path, &found.kind, |notes| descriptors::parse(&text, notes))
    }

    /// Adds all the rules of one file or resource, or none.
    fn add(
        &mut self,
        name: &Path,
        kind: &Kind,
        parse: impl FnOnce(&Notes) -> Result<Item, Note>,
    ) -> Result<(), Refusal> {
        let (file, notes) = (Arc::<Path>::from(name), Notes::default());
        let placed = |note: Note| {
            format!("{}: {}", Location { file: file.clone(), line: note.line }, note.text)
        };
        let refusal = |note, repeats_main| Refusal { cause: anyhow!(placed(note)), repeats_main };
        let read = parse(&notes)
            .and_then(|root| descriptors::read(&file, &root, self.registry, self.switches, &notes));
        let RuleFile { name, line, domain } = read.map_err(|fault| refusal(fault, false))?;

        let here = (kind.clone(), Location { file: file.clone(), line });
        let (first_kind, first) = self.firsts.entry(name.clone()).or_insert(here);
        let repeats_main = *first_kind == Kind::Main;
        match self.loaded.domains.0.entry(name) {
            Entry::Vacant(place) => _ = place.insert(domain),
            Entry::Occupied(known) if self.switches.merge_domains => {
                let (root, nodes) = (&mut known.into_mut().root, domain.root.into_nodes());
                let checked = nodes.iter().try_for_each(|it| descriptors::check_is_new(it, root));
                checked.map_err(|fault| refusal(fault, repeats_main))?;
                nodes.into_iter().for_each(|node| root.add(node));
            }
            Entry::Occupied(known) => {
                let (name, remedy) = (quoted(known.key()), "--envoy-merge-domains is off");
                let problem =
                    format!("duplicate domain {name}: it is also at {first}, and {remedy}");
                return Err(refusal(Note::new(line, problem), repeats_main));
            }
        }
        self.loaded.warnings.extend(notes.0.into_inner().into_iter().map(placed));
        Ok(())
    }

    /// Warns of each `replaces` that can never apply.
    fn check_replaces(&mut self) {
        let mut warnings = BTreeSet::new();
        for domain in self.loaded.domains.0.values() {
            let (mut names, mut wanted) = (HashSet::default(), Vec::new());
            domain.each_rule(|_, node, limits| {
                names.extend(limits.list.iter().map(|limit| &limit.name));
                wanted.extend(limits.replaces.iter().map(|name| (name, &node.at)));
            });
            warnings.extend(wanted.iter().filter(|(name, _)| !names.contains(name)).map(
                |(name, at)| {
                    format!(
                        "{at}: replaces names {}, but no limit of the domain has that name",
                        quoted(name)
                    )
                },
            ));
        }
        self.loaded.warnings.extend(warnings);
    }
}

impl Refusal {
    fn is_fatal_for(&self, kind: &Kind) -> bool {
        match kind {
            Kind::Main => true,
            Kind::Nested => !self.repeats_main,
            Kind::Spare | Kind::Stray(_) => false,
        }
    }
}

/// The original takes UTF-16 as well, if a byte order mark says so.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = files::read_bytes(path, MAX_FILE_BYTES)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = || text.split('\u{fffd}').next().map_or(0, |before| before.split('\n').count());
    ensure!(!is_malformed, "{}:{}: this is not valid {}", shown(path), line(), encoding.name());
    Ok(text.into())
}

fn shown(path: &Path) -> Escaped<'_> {
    Escaped(path.as_os_str().as_encoded_bytes())
}

impl Note {
    fn new(line: usize, text: impl ToString) -> Self {
        Self { line, text: text.to_string() }
    }
}

impl Notes {
    fn add(&self, line: usize, text: impl ToString) {
        self.0.borrow_mut().insert(Note::new(line, text));
    }
}
