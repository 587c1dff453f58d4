//! The snapshot: every live key's usage, and then every live request id.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::file::{Draft, Frame};
use crate::memory::{Memory, SavedKey};
use crate::policy::Generation;

const FRAME_BYTES: usize = 64 * 1024;
/// After each frame, for any thread that decides on the same core.
const PAUSE: Duration = Duration::from_micros(20);
/// In format 2, ids are saved as the keys of this policy, which no real one can be named.
const IDS: &str = "@ids";

/// A key in a snapshot. Its heading, a policy and a usage label, is left out when it is the last key's.
type UsageRecord<'a> = (Option<(&'a str, Generation)>, &'a [u8], &'a [u8]);

#[derive(Default)]
struct Keys {
    frame: Frame,
    /// The policy and label of the last key in the frame.
    heading: Option<(String, Generation)>,
}

/// The ids come last, so that no count is saved without the id that stops it being counted again.
pub(super) fn write(memory: &Memory, path: &Path) -> io::Result<()> {
    let (mut draft, mut keys) = (Draft::new(path)?, Keys::default());
    let mut flush = |keys: &mut Keys| {
        if keys.frame.bytes.len() >= FRAME_BYTES {
            draft.add(&keys.frame)?;
            keys.frame.bytes.clear();
            keys.heading = None;
            std::thread::sleep(PAUSE);
        }
        io::Result::Ok(())
    };
    memory.save(&mut keys, Keys::add, &mut flush)?;
    memory.save_ids(&mut keys, Keys::add_id, &mut flush)?;
    draft.add(&keys.frame)?;
    draft.finish().map(drop)
}

impl Keys {
    fn add(&mut self, saved: SavedKey) {
        let same = |(policy, label): &(String, _)| *label == saved.label && policy == saved.policy;
        let heading = (!self.heading.as_ref().is_some_and(same)).then(|| {
            self.heading = Some((saved.policy.into(), saved.label));
            (saved.policy, saved.label)
        });
        // The same bytes as a `UsageRecord`, but copied whole where serde would go byte by byte.
        let bytes = &mut self.frame.bytes;
        _ = postcard::to_io(&heading, &mut *bytes);
        for part in [saved.key, saved.usage] {
            _ = postcard::to_io(&part.len(), &mut *bytes);
            bytes.extend_from_slice(part);
        }
    }

    fn add_id(&mut self, digest: &[u8], stored: &[u8]) {
        self.frame.is_newer = true;
        self.add(SavedKey {
            policy: IDS,
            label: Generation::default(),
            key: digest,
            usage: stored,
        });
    }
}

pub(super) fn restore(memory: &Memory, mut frame: &[u8]) -> anyhow::Result<()> {
    let mut last_heading = None;
    while !frame.is_empty() {
        let ((heading, key, usage), rest): (UsageRecord, _) = postcard::take_from_bytes(frame)?;
        (last_heading, frame) = (heading.or(last_heading), rest);
        match last_heading.context("a key has no policy")? {
            (IDS, _) => {
                memory.restore_id(key, usage).ok().context("a request id cannot be read")?
            }
            (policy, label) => memory
                .restore(&SavedKey { policy, label, key, usage })
                .with_context(|| format!("a key of policy {policy} cannot be read"))?,
        }
    }
    Ok(())
}
