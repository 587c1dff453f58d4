//! Gives up on a call when its caller does.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::HeaderMap;
use tokio::time::{Sleep, sleep};
use tonic::Status;

pub(super) struct Deadline(Option<Pin<Box<Sleep>>>);

impl Deadline {
    /// A `grpc-timeout` that cannot be read is no deadline.
    pub(super) fn of(headers: &HeaderMap) -> Result<Self, Status> {
        match headers.get("grpc-timeout").and_then(|it| timeout(it.to_str().ok()?)) {
            Some(Duration::ZERO) => Err(passed()),
            timeout => Ok(Self(timeout.map(|it| Box::pin(sleep(it))))),
        }
    }

    pub(super) fn moment(&self) -> Option<Instant> {
        self.0.as_ref().map(|it| it.deadline().into_std())
    }

    /// Runs `work`, unless the deadline passes or the stream is reset while it waits. Work that never
    /// waits costs no timer. It comes pinned, or each call that waits would hold two copies of it.
    pub(super) async fn run<T, R>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = T>>,
        mut poll_reset: impl FnMut(&mut Context<'_>) -> Poll<R>,
    ) -> Result<T, Status> {
        let mut has_waited = false;
        poll_fn(|cx| {
            // A waiter that is woken just as its caller hangs up must not be granted.
            if has_waited && poll_reset(cx).is_ready() {
                Poll::Ready(Err(hung_up()))
            } else if let Poll::Ready(done) = work.as_mut().poll(cx) {
                Poll::Ready(Ok(done))
            } else if !std::mem::replace(&mut has_waited, true) && poll_reset(cx).is_ready() {
                Poll::Ready(Err(hung_up()))
            } else {
                let timer = self.0.as_mut().map_or(Poll::Pending, |it| it.as_mut().poll(cx));
                timer.map(|()| Err(passed()))
            }
        })
        .await
    }
}

pub(super) fn hung_up() -> Status {
    Status::cancelled("the caller has hung up")
}

pub(in crate::server) fn late(patience: Duration) -> Status {
    Status::deadline_exceeded(format!("a message must arrive whole within {patience:?}"))
}

pub(in crate::server) fn passed() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

/// Up to eight digits, and a unit.
fn timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1).filter(|it| *it <= 8)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok()?)
}
