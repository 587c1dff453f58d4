//! Reloading files when they change, and on SIGHUP.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::config::Watch;
use crate::observe::Observer;

/// A load can fail for a reason outside the file, such as a store that is down.
pub(crate) const RETRY_EVERY: Duration = Duration::from_secs(3);

/// Looks after one kind of file.
pub(crate) struct Reloader {
    what: &'static str,
    watch: Watch,
    hangups: Signal,
}

/// Why a load is run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// The files have changed, SIGHUP has come, or the system failed to read them last time.
    Read,
    /// They were read and are unchanged, but could not be put in force. Reading them again would be a waste.
    Retry,
}

/// Marks the error of a load that got past reading its files, and is worth a [`Occasion::Retry`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct NotApplied(pub(crate) limiter_core::Error);

/// Marks the error of a load that put all in force but some lists, which keep their last good versions.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct PartlyApplied(pub(crate) String);

impl Reloader {
    pub(crate) fn new(what: &'static str, watch: Watch) -> io::Result<Self> {
        Ok(Self { what, watch, hangups: signal(SignalKind::hangup())? })
    }

    /// Runs `load`, on a thread that may block, whenever it is called for. A file that is bad in itself is not
    /// tried again until it changes.
    pub(crate) fn start(
        mut self,
        observer: Arc<Observer>,
        load: impl FnMut(Occasion) -> anyhow::Result<()> + Send + 'static,
    ) {
        observer.expect_reloads(self.what);
        let (what, load) = (self.what, Arc::new(Mutex::new(load)));
        let (mut retry, mut has_hangup) = (None::<(Instant, Occasion)>, false);
        tokio::spawn(async move {
            loop {
                has_hangup |= timeout(Watch::EVERY, self.hangups.recv()).await.is_ok();
                // A SIGHUP waits for a writer that has the file open, as a change does.
                let is_asked =
                    self.watch.has_changed() || has_hangup && !self.watch.is_being_written();
                has_hangup &= !is_asked;
                let occasion = match retry {
                    _ if is_asked => Occasion::Read,
                    Some((due, occasion)) if due <= Instant::now() && self.watch.is_as_loaded() => {
                        occasion
                    }
                    _ => continue,
                };
                self.watch.mark_loaded();
                let load = load.clone();
                let loaded = tokio::task::spawn_blocking(move || load.lock()(occasion)).await;
                let loaded = loaded.unwrap_or_else(|it| Err(it.into()));
                retry = loaded
                    .as_ref()
                    .err()
                    .and_then(how_to_retry)
                    .map(|it| (Instant::now() + RETRY_EVERY, it));
                match &loaded {
                    Ok(()) => tracing::info!("reloaded {what}"),
                    Err(error) if error.is::<PartlyApplied>() => {
                        tracing::error!(
                            "reloaded {what}, but a list keeps its last good version: {error}"
                        );
                    }
                    Err(error) if is_asked => tracing::error!("{what} was not reloaded: {error:#}"),
                    Err(_) => continue,
                }
                observer.reloaded(what, loaded.is_ok());
            }
        });
    }
}

/// For what keeps its own watch. `look` is run again and again, on a thread that may block, and is told whether
/// SIGHUP has come since.
pub(crate) fn keep_looking(look: impl FnMut(bool) + Send + 'static) -> io::Result<()> {
    let (mut hangups, look) = (signal(SignalKind::hangup())?, Arc::new(Mutex::new(look)));
    tokio::spawn(async move {
        loop {
            let (has_hangup, look) =
                (timeout(Watch::EVERY, hangups.recv()).await.is_ok(), look.clone());
            _ = tokio::task::spawn_blocking(move || look.lock()(has_hangup)).await;
        }
    });
    Ok(())
}

/// Whether the system failed to read a file, which may pass with no change to it.
pub(crate) fn is_read_failure(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<io::Error>())
}

fn how_to_retry(error: &anyhow::Error) -> Option<Occasion> {
    match error.is::<NotApplied>() {
        true => Some(Occasion::Retry),
        false => is_read_failure(error).then_some(Occasion::Read),
    }
}
