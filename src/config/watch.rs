//! Noticing that files have changed, and that their writer has finished.
//!
//! Changes are found by looking at the files, through any symlinks. That sees an edit in place, a
//! rename over the file and Kubernetes' symlink swap alike, on any file system. The system's events
//! add only what looking cannot tell: that a writer still has the file open.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

/// How long a writer that neither writes nor closes can hold a reload up.
const PATIENCE: Duration = Duration::from_secs(30);

/// Each file's path, with its inode, size and time of last change if it is there.
type Stamp = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

/// The files that a load has found named in another, each as it was just before it was read. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct NamedFiles(Arc<Mutex<Stamp>>);

pub(crate) struct Watch {
    list: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    loaded: Stamp,
    named: NamedFiles,
    /// The files of `list`, and then the named ones.
    last_seen: Stamp,
    writers: Writers,
}

/// Knows which files are being written. Clones share it, since each takes a thread and a descriptor.
#[derive(Clone)]
pub(crate) struct Writers {
    /// The files written to and not yet closed, with the time of the last write.
    open_files: Arc<Mutex<HashMap<PathBuf, Instant>>>,
    events: Option<Arc<Mutex<RecommendedWatcher>>>,
}

impl Writers {
    pub(crate) fn new() -> Self {
        let open_files = Arc::<Mutex<HashMap<_, _>>>::default();
        let writers = open_files.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            let (Ok(event), mut writers) = (event, writers.lock()) else { return };
            for path in event.paths {
                match event.kind {
                    EventKind::Modify(ModifyKind::Data(_)) => writers.insert(path, Instant::now()),
                    EventKind::Access(AccessKind::Close(AccessMode::Write))
                    | EventKind::Modify(ModifyKind::Name(_))
                    | EventKind::Remove(_) => writers.remove(&path),
                    _ => None,
                };
            }
        };
        // Only Linux reports that a file was closed.
        let events = cfg!(target_os = "linux").then(|| notify::recommended_watcher(on_event).ok());
        Self { open_files, events: events.flatten().map(|it| Mutex::new(it).into()) }
    }
}

impl NamedFiles {
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Call it before reading the file, to miss no change.
    pub(crate) fn add(&self, path: &Path) {
        self.0.lock().extend(stamp(vec![path.into()]));
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().iter().map(|(path, _)| path.clone()).collect()
    }
}

impl Watch {
    /// A change must look the same twice, this far apart, before it counts.
    pub(crate) const EVERY: Duration = Duration::from_millis(200);

    /// Watches the files that `list` names. Make it before first reading them, to miss no change.
    pub(crate) fn new(list: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static) -> Self {
        Self::sharing(Writers::new(), list)
    }

    pub(crate) fn sharing(
        writers: Writers,
        list: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static,
    ) -> Self {
        let loaded = stamp(list());
        let (list, last_seen) = (Box::new(list), loaded.clone());
        let watch = Self { list, loaded, named: NamedFiles::default(), last_seen, writers };
        watch.listen();
        watch
    }

    /// Watches these too.
    pub(crate) fn and(self, named: NamedFiles) -> Self {
        Self { named, ..self }
    }

    /// Whether the files have changed since `mark_loaded`, and have settled.
    pub(crate) fn has_changed(&mut self) -> bool {
        self.is_due(false)
    }

    /// The same, or whether they have only settled, if a load `is_asked` for anyway.
    pub(crate) fn is_due(&mut self, is_asked: bool) -> bool {
        let paths = [(self.list)(), self.named.paths()].concat();
        let before = std::mem::replace(&mut self.last_seen, stamp(paths));
        if !self.last_seen.iter().map(|it| &it.0).eq(before.iter().map(|it| &it.0)) {
            self.listen();
        }
        self.writers.open_files.lock().retain(|_, written| written.elapsed() < PATIENCE);
        (is_asked || !self.is_as_loaded()) && self.last_seen == before && !self.is_being_written()
    }

    pub(crate) fn is_being_written(&self) -> bool {
        let writers = self.writers.open_files.lock();
        !writers.is_empty() && self.real_paths().any(|path| writers.contains_key(&path))
    }

    pub(crate) fn is_as_loaded(&self) -> bool {
        self.last_seen.iter().eq(self.loaded.iter().chain(&*self.named.0.lock()))
    }

    /// Notes that the files were read as `has_changed` last saw them.
    pub(crate) fn mark_loaded(&mut self) {
        self.loaded.clone_from(&self.last_seen);
        let listed = self.loaded.len().saturating_sub(self.named.0.lock().len());
        *self.named.0.lock() = self.loaded.split_off(listed);
        self.listen();
    }

    fn real_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.last_seen.iter().filter_map(|(path, _)| path.canonicalize().ok())
    }

    fn listen(&self) {
        let files: Vec<_> = self.real_paths().collect();
        let Some(events) = &self.writers.events else { return };
        for folder in files.iter().filter_map(|file| file.parent()) {
            // Without events, a change still has to settle.
            _ = events.lock().watch(folder, RecursiveMode::NonRecursive);
        }
    }
}

fn stamp(paths: Vec<PathBuf>) -> Stamp {
    let look = |path: PathBuf| {
        let found =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        (path, found)
    };
    paths.into_iter().map(look).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_file_counts_as_loaded_until_it_changes() {
        let (folder, named) = (tempfile::tempdir().unwrap(), NamedFiles::default());
        let [config, list, next] = ["config", "list", "next"].map(|name| folder.path().join(name));
        std::fs::write(&list, "a").unwrap();
        let mut watch = Watch::new(move || vec![config.clone()]).and(named.clone());
        named.add(&list);
        assert!(!watch.has_changed() && watch.is_as_loaded());

        std::fs::write(&next, "ab").unwrap();
        std::fs::rename(next, list).unwrap();
        assert!(!watch.has_changed() && !watch.is_as_loaded());
        watch.mark_loaded();
        assert!(!watch.has_changed() && watch.is_as_loaded());
    }
}
