//! The container of a state file in formats 1 and 2. One checksum covers all its frames, so damage cannot be
//! narrowed down, and is refused.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, ensure};

use crate::folder::{MAGIC, cannot_load};

/// The version, the magic, the frames' length and checksum, and a checksum of all that.
const HEADER: usize = 1 + 8 + 8 + 4 + 4;

/// Shows each frame of the file at `path`, which holds these `contents`. A file that is not there has none.
pub(super) fn read_old_file(
    path: &Path,
    contents: &str,
    show: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let read = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read.map_err(Into::into).and_then(|bytes| show_frames(&bytes, show)),
    };
    read.map_err(|cause| cannot_load(path, contents, &cause))
}

fn show_frames(
    bytes: &[u8],
    mut show: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (header, rest) =
        bytes.split_first_chunk::<HEADER>().context("it is damaged: its header is cut short")?;
    let is_sound = header[1..].starts_with(MAGIC)
        && header[21..] == crc32fast::hash(&header[..21]).to_le_bytes();
    ensure!(is_sound, "it is damaged: its header is wrong");
    let length = u64::from_le_bytes(header[9..17].try_into()?);
    let mut frames = rest.get(..length as usize).context("it is damaged: it is cut short")?;
    ensure!(
        header[17..21] == crc32fast::hash(frames).to_le_bytes(),
        "it is damaged: its checksum is wrong"
    );
    while let Some((size, rest)) = frames.split_first_chunk() {
        let frame;
        (frame, frames) = rest
            .split_at_checked(u64::from_le_bytes(*size) as usize)
            .context("a frame is cut short")?;
        show(frame)?;
    }
    Ok(())
}
