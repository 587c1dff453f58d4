//! Keeping a second daemon out of the folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use super::stamp::Stamp;

pub(super) struct Lock {
    _file: File,
    stamp: Stamp,
}

impl Lock {
    /// Makes the folder if need be. If another daemon has it, the error is `WouldBlock`.
    pub(super) fn take(folder: &Path) -> io::Result<Self> {
        let path = folder.join("lock");
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { stamp: Stamp::of(&path, &file)?, _file: file }),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                io::ErrorKind::WouldBlock,
                "another limiterd is using the state folder",
            )),
        }
    }

    /// A lock whose file has been deleted keeps nobody out.
    pub(super) fn holds(&self) -> bool {
        self.stamp.is_in_place()
    }
}
