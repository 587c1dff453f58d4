//! Noticing that a file was deleted, replaced or overwritten under the daemon. Writes to an open file
//! succeed all the same, and would be lost.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file as this daemon last left it.
pub(super) struct Stamp {
    path: PathBuf,
    seen: Metadata,
}

impl Stamp {
    pub(super) fn of(path: &Path, file: &File) -> io::Result<Self> {
        Ok(Self { path: path.into(), seen: file.metadata()? })
    }

    /// This daemon has written to the `file`.
    pub(super) fn renew(&mut self, file: &File) -> io::Result<()> {
        file.metadata().map(|seen| self.seen = seen)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.seen.len()
    }

    /// Whether its path still leads to it.
    pub(super) fn is_in_place(&self) -> bool {
        self.agrees_in(|it| (it.dev(), it.ino()))
    }

    /// Whether it is in place, and nobody else has written to it.
    pub(super) fn is_intact(&self) -> bool {
        self.agrees_in(|it| (it.dev(), it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
    }

    pub(super) fn check(&self) -> io::Result<()> {
        let changed =
            || io::Error::other(format!("{} was deleted or replaced", self.path.display()));
        self.is_intact().then_some(()).ok_or_else(changed)
    }

    fn agrees_in<T: PartialEq>(&self, part: impl Fn(&Metadata) -> T) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| part(&found) == part(&self.seen))
    }
}
