//! The log's account of each change: what it was, and who made it.

use std::fmt::Display;
use std::sync::Arc;

use limiter_core::policy::{Catalog, CatalogSnapshot, Change, Difference, Loss};
use limiter_core::{Error, Micros};
use tracing::field::display;

/// Who makes a call.
#[derive(Clone, Default)]
pub struct Author {
    /// The caller's address, or else why the daemon itself makes the change.
    pub from: Arc<str>,
    /// The subject of the caller's certificate.
    pub subject: Option<Arc<str>>,
    /// The name of the caller's token.
    pub token: Option<Arc<str>>,
}

/// A change that has been made.
pub(super) struct Applied {
    pub(super) change: Change,
    pub(super) before: Arc<CatalogSnapshot>,
    pub(super) after: Catalog,
}

/// A line of the audit log that is written when this is dropped, if it has been given a suffix.
struct PendingLine<'a> {
    by: &'a Author,
    change: String,
    suffix: Option<&'static str>,
}

impl Drop for PendingLine<'_> {
    fn drop(&mut self) {
        self.suffix.iter().for_each(|suffix| self.by.log(format_args!("{}{suffix}", self.change)));
    }
}

impl Author {
    pub fn new(from: &str) -> Self {
        Self { from: from.into(), ..Self::default() }
    }

    /// The best name that it has.
    pub fn name(&self) -> Arc<str> {
        self.token.as_ref().or(self.subject.as_ref()).unwrap_or(&self.from).clone()
    }

    pub fn log(&self, change: impl Display) {
        let (by, token, subject) =
            (&*self.from, self.token.as_deref().map(display), self.subject.as_deref());
        tracing::info!(by, token, subject, "admin change: {change}");
    }

    /// Logs a `change` once it is `made`. One that was sent to a store may be made even though its caller
    /// hangs up or the answer is lost, so it is logged then too.
    pub async fn attempt<T>(
        &self,
        change: String,
        made: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut line = PendingLine { by: self, change, suffix: Some(" (its outcome is unknown)") };
        let outcome = made.await;
        match outcome {
            Ok(_) => line.suffix = Some(""),
            Err(Error::Unavailable(_)) => {}
            Err(_) => line.suffix = None,
        }
        outcome
    }

    pub(super) fn warn_of(&self, losses: &[Loss]) {
        for loss in losses {
            let (by, policy, keys) = (&*self.from, &*loss.policy, loss.keys);
            tracing::warn!(by, policy, keys, "loading the config {loss}");
        }
    }
}

impl Applied {
    /// An admin call that sets usage aside is asked to. An edit to a file may have been meant to do no such thing.
    pub(super) fn losses_to_warn_of(&self, now: Micros) -> Vec<Loss> {
        match self.change {
            Change::LoadFile(_) => self.before.catalog.losses(&self.after, now),
            _ => Vec::new(),
        }
    }

    /// A load that has only noted which files are in use is left out. So are back-offs, which are usage calls.
    pub(super) fn log(&self, by: &Author) {
        let Self { change, before, after } = self;
        let summary = || Difference::summary(before.catalog.differences(after));
        match change.unscoped() {
            Change::LoadFile(_) => {
                summary().into_iter().for_each(|it| by.log(format_args!("{change}: {it}")));
                for policy in after.kept_for_credit() {
                    tracing::warn!(
                        "no config file names the policy {policy}, but it has credits, so it stays in force; delete-policy --erase removes it"
                    );
                }
            }
            Change::ApplyFile(_) | Change::Restore(_) => {
                by.log(format_args!(
                    "{change}: {}",
                    summary().as_deref().unwrap_or("they are as they were")
                ));
            }
            Change::BackOff(_) => {}
            _ => by.log(change),
        }
    }
}
