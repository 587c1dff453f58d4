//! Keeping connections from taking the last file descriptors, which saving and reloading need.
//!
//! The system hands out the lowest number that is free. So closing each new connection that gets one of
//! the highest numbers keeps those free for files, with nothing to count.

use std::os::fd::RawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const KEPT_FREE: u64 = 24;

/// Takes all that the system allows. The usual soft limit, 1,024, is far below `--max-connections`.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // The daemon works with fewer too.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Whether a caller's connection may keep this descriptor.
pub(super) fn can_spare(descriptor: RawFd) -> bool {
    leaves_free(descriptor, |kept| kept)
}

/// The same for the metrics port, which goes on working after callers are turned away.
pub(super) fn can_spare_for_probe(descriptor: RawFd) -> bool {
    leaves_free(descriptor, |kept| kept / 2)
}

pub(super) fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn leaves_free(descriptor: RawFd, share: fn(u64) -> u64) -> bool {
    let limit = limit();
    u64::from(descriptor.unsigned_abs()) < limit - share(KEPT_FREE.min(limit / 4))
}
