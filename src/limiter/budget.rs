//! Counting keys and bytes against `--max-memory` and a policy's `max_keys`.

use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub(crate) keys: usize,
    pub(crate) bytes: usize,
}

impl Footprint {
    pub(crate) const NONE: Self = Self { keys: 0, bytes: 0 };

    #[inline]
    pub(crate) fn bytes(bytes: usize) -> Self {
        Self { keys: 0, bytes }
    }
}

impl Add for Footprint {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { keys: self.keys + other.keys, bytes: self.bytes + other.bytes }
    }
}

/// A count that all shards share, with a cap.
#[derive(Debug)]
pub(crate) struct Budget {
    used: AtomicUsize,
    cap: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(cap: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), cap: AtomicUsize::new(cap) })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn cap(&self) -> usize {
        self.cap.load(Relaxed)
    }

    pub(crate) fn set_cap(&self, cap: usize) {
        self.cap.store(cap, Relaxed);
    }

    fn take(&self, amount: usize) -> bool {
        let within = |used: usize| used.checked_add(amount).filter(|sum| *sum <= self.cap());
        amount == 0 || self.used.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    fn replace(&self, old: usize, new: usize) {
        if old != new {
            self.used.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }
}

/// What one policy holds in one shard. Dropping it gives all of that back.
#[derive(Debug)]
pub(crate) struct Account {
    memory: Arc<Budget>,
    keys: Arc<Budget>,
    held: Footprint,
}

impl Account {
    pub(crate) fn new(memory: Arc<Budget>, keys: Arc<Budget>) -> Self {
        Self { memory, keys, held: Footprint::NONE }
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(Budget::new(usize::MAX), Budget::new(usize::MAX))
    }

    /// Takes all of `more`, or none of it.
    pub(crate) fn take(&mut self, more: Footprint) -> bool {
        if !self.memory.take(more.bytes) {
            return false;
        }
        if !self.keys.take(more.keys) {
            self.memory.replace(more.bytes, 0);
            return false;
        }
        self.held = self.held + more;
        true
    }

    /// Records that what held `old` now holds `new`, whatever the caps.
    pub(crate) fn replace(&mut self, old: Footprint, new: Footprint) {
        self.memory.replace(old.bytes, new.bytes);
        self.keys.replace(old.keys, new.keys);
        self.held.bytes = self.held.bytes + new.bytes - old.bytes;
        self.held.keys = self.held.keys + new.keys - old.keys;
    }

    pub(crate) fn close(&mut self) {
        self.replace(self.held, Footprint::NONE);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.close();
    }
}
