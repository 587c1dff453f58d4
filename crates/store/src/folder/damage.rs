//! Keeping a damaged file aside, for whoever wants to know what happened to it. An alert is raised while one is there.

use std::path::Path;
use std::{fs, io};

const DAMAGED: &str = "damaged";

/// Copies the file at `path` to a name of its own, and logs its `consequence`. The file itself stays until it has
/// been written again.
pub(super) fn keep_aside(path: &Path, consequence: impl std::fmt::Display) {
    let aside = path.with_added_extension(DAMAGED);
    let fate = match fs::copy(path, &aside) {
        Ok(_) => format!("It is kept as {}", aside.display()),
        Err(error) => format!("It could not be kept aside: {error}"),
    };
    tracing::error!("{} is damaged, {consequence}. {fate}", path.display());
}

/// How many files are kept aside in `folder`.
pub(super) fn count_in(folder: &Path) -> io::Result<usize> {
    let is_aside = |it: &fs::DirEntry| it.path().extension().is_some_and(|it| it == DAMAGED);
    Ok(fs::read_dir(folder)?.flatten().filter(is_aside).count())
}
