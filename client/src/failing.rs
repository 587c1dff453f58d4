//! Failing open or closed, and saying so.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::decision::decision;
use crate::{Client, Decision, Error, ErrorKind, Reason, proto};

/// What to do with a request when limiterd gives no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Fail open: serve it.
    Allow,
    /// Fail closed: refuse it. A layer answers 503, or `UNAVAILABLE` to gRPC.
    Deny,
}

impl OnError {
    /// Whether the request that met this `error` goes ahead.
    pub(crate) fn allows(self, error: &Error) -> bool {
        let allows = self == Self::Allow;
        log(
            if allows { "allowing without a verdict" } else { "refusing without a verdict" },
            error,
        );
        allows
    }
}

impl Client {
    /// The client's own verdict, if it has one and the `error` is that no daemon answered.
    pub(crate) fn unanswered(&self, error: Error) -> Result<Decision, Error> {
        let is_silence =
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DeadlineExceeded);
        let Some(on_error) = self.on_error.filter(|_| is_silence) else { return Err(error) };
        Ok(Decision {
            allowed: on_error.allows(&error),
            reason: Some(Reason::Unavailable),
            message: error.to_string(),
            degraded: true,
            ..decision(proto::AllowResponse::default())
        })
    }
}

/// Each kind is logged once a second at most, since it can come with every request. A program that has no
/// subscriber is told on its standard error.
pub(crate) fn log(consequence: &'static str, error: &Error) {
    static LATELY: Mutex<Vec<(&str, ErrorKind, Instant)>> = Mutex::new(Vec::new());
    let mut lately = LATELY.lock();
    lately.retain(|(.., time)| time.elapsed() < Duration::from_secs(1));
    if lately.iter().any(|it| (it.0, it.1) == (consequence, error.kind())) {
        return;
    }
    lately.push((consequence, error.kind(), Instant::now()));
    drop(lately);
    if tracing::dispatcher::get_default(|it| it.is::<tracing::subscriber::NoSubscriber>()) {
        eprintln!("limiterd: {consequence}: {error}");
    } else {
        tracing::error!("{consequence}: {error}");
    }
}
