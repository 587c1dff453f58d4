//! Counting bytes against `--max-memory`, and sharing them out so that no policy can take them all.
//!
//! A policy may take more only while it holds less than some multiple of what is still free, as a network switch
//! shares its buffers among ports. One policy can then have most of the cap, and a second most of the rest.
//! A team's policies together have a like bound, or a flood under a few of them would leave nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that all keys and request ids take, and the most that they may.
#[derive(Debug)]
pub(crate) struct Budget {
    used: AtomicUsize,
    cap: usize,
}

/// The bytes of one policy's keys and request ids, without their share of any spare room.
#[derive(Debug, Default)]
pub(crate) struct Holding {
    bytes: AtomicUsize,
    /// Those of all the policies of its team.
    team: Option<Arc<Holding>>,
}

/// A policy may take a new key only while it holds less than this multiple of the free bytes.
pub const NEW_KEY_MULTIPLE: usize = Purpose::NewKey as usize;

/// What room is wanted for, as the multiple of the free bytes that its policy may hold.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    NewKey = 7,
    /// This stops later, so that a flood of new keys leaves room for the known ones, and for their request ids.
    KnownKey = 15,
}

impl Holding {
    pub(crate) fn new(team: Option<Arc<Self>>) -> Self {
        Self { bytes: AtomicUsize::new(0), team }
    }

    /// A team gets twice the room, so that a flood under one of its policies leaves some for its others.
    fn is_within(&self, most: usize) -> bool {
        self.bytes.load(Relaxed) <= most
            && self.team.as_ref().is_none_or(|it| it.is_within(most.saturating_mul(2)))
    }

    /// Records that something which held `before` bytes now holds `after`.
    pub(crate) fn record(&self, before: usize, after: usize) {
        if before != after {
            self.bytes.fetch_add(after.wrapping_sub(before), Relaxed);
            self.team.iter().for_each(|team| team.record(before, after));
        }
    }
}

impl Budget {
    pub(crate) fn new(cap: usize) -> Self {
        Self { used: AtomicUsize::new(0), cap }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn is_past_cap(&self) -> bool {
        self.used() > self.cap
    }

    pub(crate) fn account(&self) -> Account<'_> {
        Account { budget: self, unsettled: 0 }
    }

    /// What is then used, if `holding` may have these `bytes` on top of those that are `used`.
    fn with_more(
        &self,
        used: usize,
        bytes: usize,
        holding: &Holding,
        purpose: Purpose,
    ) -> Option<usize> {
        let free = self.cap.checked_sub(used)?.checked_sub(bytes)?;
        holding.is_within(free.saturating_mul(purpose as usize)).then_some(used + bytes)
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
    /// Sets `bytes` aside, unless `holding` has had its share. A dry run only checks.
    pub(crate) fn reserve(
        &mut self,
        bytes: usize,
        holding: &Holding,
        purpose: Purpose,
        dry_run: bool,
    ) -> bool {
        let more = |used| self.budget.with_more(used, bytes, holding, purpose);
        if dry_run || bytes == 0 {
            return more(self.budget.used()).is_some();
        }
        let reserved = self.budget.used.fetch_update(Relaxed, Relaxed, more).is_ok();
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
    pub(crate) fn record(&mut self, before: usize, after: usize) {
        self.unsettled = self.unsettled.wrapping_add(after).wrapping_sub(before);
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.settle();
    }
}
