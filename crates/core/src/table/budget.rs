//! Counting bytes against `--max-memory`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that all tables hold, and the most that they may.
#[derive(Debug)]
pub(crate) struct Budget {
    used: AtomicUsize,
    cap: usize,
}

impl Budget {
    pub(crate) fn new(cap: usize) -> Self {
        Self { used: AtomicUsize::new(0), cap }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn cap(&self) -> usize {
        self.cap
    }

    pub(crate) fn account(&self) -> Account<'_> {
        Account { budget: self, unsettled: 0 }
    }

    fn with_more(&self, used: usize, bytes: usize) -> Option<usize> {
        used.checked_add(bytes).filter(|sum| *sum <= self.cap)
    }
}

/// One piece of work's dealings with the budget. The work reserves what it may need and records
/// what it really takes or frees; the difference is settled at the latest when the account is dropped.
pub(crate) struct Account<'a> {
    budget: &'a Budget,
    /// What was taken less what was reserved. It wraps, since it is often below zero.
    unsettled: usize,
}

impl Account<'_> {
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        bytes == 0 || self.budget.with_more(self.budget.used(), bytes).is_some()
    }

    /// Sets `bytes` aside, unless that would pass the cap.
    pub(super) fn reserve(&mut self, bytes: usize) -> bool {
        let more = |used| self.budget.with_more(used, bytes);
        let reserved = bytes == 0 || self.budget.used.fetch_update(Relaxed, Relaxed, more).is_ok();
        if reserved {
            self.unsettled = self.unsettled.wrapping_sub(bytes);
        }
        reserved
    }

    pub(crate) fn settle(&mut self) {
        if self.unsettled != 0 {
            self.budget.used.fetch_add(std::mem::take(&mut self.unsettled), Relaxed);
        }
    }

    /// Records that something which held `before` bytes now holds `after`, whatever the cap.
    pub(super) fn record(&mut self, before: usize, after: usize) {
        self.unsettled = self.unsettled.wrapping_add(after).wrapping_sub(before);
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.settle();
    }
}
