//! Reloading files when they change, and on SIGHUP.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::config::Watch;
use crate::observe::Observer;

/// A load can fail for a reason outside the file, such as a store that is down.
const RETRY_EVERY: Duration = Duration::from_secs(3);

/// Looks after one kind of file.
pub(crate) struct Reloader {
    what: &'static str,
    watch: Watch,
    hangups: Signal,
}

impl Reloader {
    pub(crate) fn new(what: &'static str, watch: Watch) -> std::io::Result<Self> {
        Ok(Self { what, watch, hangups: signal(SignalKind::hangup())? })
    }

    /// Runs `load`, on a thread that may block, whenever it is called for.
    pub(crate) fn start(
        mut self,
        observer: Arc<Observer>,
        load: impl Fn() -> anyhow::Result<()> + Send + Sync + 'static,
    ) {
        observer.expect_reloads(self.what);
        let (what, load, mut failed_at) = (self.what, Arc::new(load), None::<Instant>);
        tokio::spawn(async move {
            loop {
                let hangup = timeout(Watch::EVERY, self.hangups.recv()).await.is_ok();
                let asked = self.watch.has_changed() || hangup;
                let retry = failed_at.is_some_and(|it| it.elapsed() >= RETRY_EVERY)
                    && self.watch.is_as_loaded();
                if !asked && !retry {
                    continue;
                }
                self.watch.mark_loaded();
                let load = load.clone();
                let loaded = tokio::task::spawn_blocking(move || load())
                    .await
                    .unwrap_or_else(|it| Err(it.into()));
                failed_at = loaded.is_err().then(Instant::now);
                match &loaded {
                    Ok(()) => tracing::info!("reloaded {what}"),
                    Err(error) if asked => tracing::error!("{what} was not reloaded: {error:#}"),
                    Err(_) => continue,
                }
                observer.reloaded(what, loaded.is_ok());
            }
        });
    }
}
