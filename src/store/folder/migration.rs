//! From format 1, where all usage is in one file, to format 2.
//!
//! The old files stay in force until `policies` is rewritten, which is one rename. A kill before that leaves
//! format 1, and the next start begins again. The old files end up in `format-1`, to go back with.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::Context;

use super::file::{StateFile, sync_name};
use super::journal::{Journal, POLICIES};
use super::segments::{LIST, Segments};
use super::usage_log::{UsageLog, load_frame};
use crate::memory::Memory;

const OLD_USAGE: &str = "usage";
/// What a crash during a save left behind.
const OLD_DRAFT: &str = "usage.new";
const COPY: &str = "format-1";

/// Whether the folder's usage is in format 1. Any segments are then from a migration that was cut short,
/// or from before the operator went back.
pub(super) fn is_needed(folder: &Path, journal: &Journal) -> bool {
    journal.has_first_format() || (folder.join(OLD_USAGE).exists() && !folder.join(LIST).exists())
}

/// Loads the old usage into `memory`, which has the policies, and writes both in format 2.
pub(super) fn migrate(
    folder: &Path,
    journal: &mut Journal,
    memory: &Memory,
) -> anyhow::Result<UsageLog> {
    StateFile::read(&folder.join(OLD_USAGE), "the saved usage", |frame| load_frame(memory, frame))?;
    let mut log = UsageLog::new(Segments::none(folder), memory);
    let mut write = || {
        remove_segments(folder)?;
        remove_if_there(&folder.join(OLD_DRAFT))?;
        copy_policies(folder)?;
        log.needs_rewrite = true;
        log.save(memory).inspect_err(|_| _ = remove_segments(folder))?;
        journal.rewrite(&memory.in_force().catalog).map(drop)
    };
    write().with_context(|| {
        format!("cannot migrate {} to format 2, and nothing is lost", folder.display())
    })?;
    tracing::info!(
        "migrated the state folder to format 2; the old files are in {}",
        folder.join(COPY).display()
    );
    Ok(log)
}

/// The last step, which any start takes if a kill came just before it.
pub(super) fn put_old_usage_aside(folder: &Path) -> io::Result<()> {
    let (old, copy) = (folder.join(OLD_USAGE), folder.join(COPY).join(OLD_USAGE));
    if old.exists() {
        fs::create_dir_all(folder.join(COPY))?;
        fs::rename(old, &copy)?;
        sync_name(&copy)?;
    }
    Ok(())
}

/// An earlier copy goes whole, so that its usage cannot be paired with these policies.
fn copy_policies(folder: &Path) -> io::Result<()> {
    let (old, copy) = (folder.join(POLICIES), folder.join(COPY).join(POLICIES));
    fs::create_dir_all(folder.join(COPY))?;
    remove_if_there(&folder.join(COPY).join(OLD_USAGE))?;
    if old.exists() {
        fs::copy(old, &copy)?;
        File::open(&copy)?.sync_all()?;
    }
    sync_name(&copy)
}

fn remove_segments(folder: &Path) -> io::Result<()> {
    remove_if_there(&folder.join(LIST))?;
    Segments::none(folder).remove_strays()
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
