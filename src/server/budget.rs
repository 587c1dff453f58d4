//! Bounds the memory that calls in progress hold: requests that are unfinished or undecided, and
//! answers that are unsent.
//!
//! A call that would pass a bound is refused. Making it wait would not do: the calls of a connection
//! share one flow-control window, so those that wait would starve those that could finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use limiter_store::Faults;
use tonic::Status;

/// Room for a full batch on each of a connection's streams.
const CONNECTION_MIB: usize = 32;
const DAEMON_MIB: usize = 256;
/// What a connection may hold whatever the others do, so that they cannot shut out ordinary calls.
/// Within it, a connection touches nothing that other threads share.
const ALLOWANCE: usize = 64 << 10;
/// About what an open call holds before it has sent anything.
pub(super) const CALL_BYTES: usize = 4 << 10;

/// What all connections hold beyond their allowances.
#[derive(Default)]
pub(crate) struct Budget {
    drawn: AtomicUsize,
    refusals: Faults,
}

/// What one connection holds.
pub(super) struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
}

/// One buffer's part of that. It is given back on drop.
pub(super) struct Held {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    pub(super) fn open(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, held: AtomicUsize::new(0) })
    }

    /// This never fails, since an answer that has been decided must be sent. While the account is
    /// overdrawn, it is requests that fail.
    pub(super) fn hold(self: &Arc<Self>, bytes: usize) -> Held {
        let mut held = Held { account: self.clone(), bytes: 0 };
        held.resize(bytes);
        held
    }

    fn check(&self) -> Result<(), Status> {
        let held = self.held.load(Relaxed);
        let (whose, limit) = if held > CONNECTION_MIB << 20 {
            ("connection", CONNECTION_MIB)
        } else if held > ALLOWANCE && self.budget.drawn.load(Relaxed) > DAEMON_MIB << 20 {
            ("daemon", DAEMON_MIB)
        } else {
            return Ok(());
        };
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
