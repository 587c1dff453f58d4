//! Bounds the memory that calls in progress hold: requests that are unfinished or undecided, and
//! answers that are unsent.
//!
//! A call that would pass a bound is refused. Making it wait would not do: the calls of a connection
//! share one flow-control window, so those that wait would starve those that could finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use limiter_store::Faults;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// Room for a thousand full batches.
const CONNECTION_MIB: usize = 32;
const DAEMON_MIB: usize = 256;
/// What a connection may hold whatever the others do, so that they cannot shut out ordinary calls.
/// Within it, a connection touches nothing that other threads share.
const ALLOWANCE: usize = 64 << 10;
/// About what an open call holds before it has sent anything.
pub(super) const CALL_BYTES: usize = 4 << 10;
/// About what each request of a waiting call holds, besides its text.
const WAITING_REQUEST_BYTES: usize = 1 << 10;

/// What all connections hold beyond their allowances.
#[derive(Default)]
pub(crate) struct Budget {
    drawn: AtomicUsize,
    refusals: Faults,
}

/// What one connection holds.
pub(crate) struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
    /// One for each of its calls that may wait. They are fewer than the calls that it can carry.
    seats: Arc<Semaphore>,
}

/// A waiting call's share of its connection.
pub(crate) struct Seat {
    _permit: OwnedSemaphorePermit,
    _held: Held,
}

/// One buffer's part of that. It is given back on drop.
pub(super) struct Held {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    pub(super) fn open(budget: Arc<Budget>, seats: Arc<Semaphore>) -> Arc<Self> {
        Arc::new(Self { budget, held: AtomicUsize::new(0), seats })
    }

    /// For a call of this many `requests`. Waiters must leave half of each bound to the calls that do not wait.
    pub(crate) fn seat(self: &Arc<Self>, requests: usize) -> Option<Seat> {
        let _permit = self.seats.clone().try_acquire_owned().ok()?;
        let _held = self.hold(requests * WAITING_REQUEST_BYTES);
        self.passed_bound(2).is_none().then_some(Seat { _permit, _held })
    }

    /// This never fails, since an answer that has been decided must be sent. While the account is
    /// overdrawn, it is requests that fail.
    pub(super) fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        let mut held = Held { account: self.clone(), bytes: 0 };
        held.resize(bytes);
        held
    }

    /// Whose bound is passed, and its size, if all that is held counts this many `times`.
    fn passed_bound(&self, times: usize) -> Option<(&'static str, usize)> {
        let held = self.held.load(Relaxed);
        if held * times > CONNECTION_MIB << 20 {
            Some(("connection", CONNECTION_MIB))
        } else if held > ALLOWANCE && self.budget.drawn.load(Relaxed) * times > DAEMON_MIB << 20 {
            Some(("daemon", DAEMON_MIB))
        } else {
            None
        }
    }

    fn check(&self) -> Result<(), Status> {
        let Some((whose, limit)) = self.passed_bound(1) else { return Ok(()) };
        let cause = format!("the calls in progress on this {whose} hold over {limit} MiB");
        self.budget.refusals.report(format_args!("refused a call: {cause}"));
        Err(Status::resource_exhausted(cause))
    }
}

impl Held {
    /// Records a request's new size. On an error the caller must drop the request.
    pub(super) fn try_resize(&mut self, bytes: usize) -> Result<(), Status> {
        self.resize(bytes);
        self.account.check()
    }

    fn resize(&mut self, bytes: usize) {
        // The sums wrap, so that adding a difference can lower them too.
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        let before = self.account.held.fetch_add(change, Relaxed);
        let [before, after] = [before, before.wrapping_add(change)].map(|it| it.max(ALLOWANCE));
        if before != after {
            self.account.budget.drawn.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Part of an answer. It is on its connection's account until it has been written.
pub(super) struct Chunk {
    bytes: Bytes,
    _held: Held,
}

impl Chunk {
    pub(super) fn new(bytes: Bytes, account: &Arc<Account>) -> Self {
        Self { _held: account.hold(bytes.len()), bytes }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
