//! The usage of one key whose name is kept elsewhere: an override's, or one fetched from Redis.

use super::{Footprint, Hashed, Keys, Micros, Usage};

#[derive(Default)]
pub(crate) struct Single<S> {
    usage: Usage<S>,
    held: bool,
}

impl<S: Default + Send + 'static> Keys<S> for Single<S> {
    #[inline]
    fn find(&self, _: Hashed) -> Option<usize> {
        self.held.then_some(0)
    }

    #[inline]
    fn get(&self, _: usize) -> &Usage<S> {
        &self.usage
    }

    #[inline]
    fn update(&mut self, _: usize, forget_at: Micros) -> &mut Usage<S> {
        self.usage.forget_at = forget_at;
        &mut self.usage
    }

    /// Its place is already there, so a flood of other keys cannot shut out an overridden one.
    fn need(&self, _: Hashed) -> Footprint {
        Footprint::NONE
    }

    fn insert(&mut self, _: Hashed) -> usize {
        self.held = true;
        0
    }

    fn remove(&mut self, _: usize) -> Usage<S> {
        std::mem::take(self).usage
    }

    fn sweep(&mut self, now: Micros, _: &mut usize, mut removed: impl FnMut(Usage<S>)) -> Micros {
        if self.held && self.usage.forget_at <= now {
            removed(self.remove(0));
        }
        if self.held { self.usage.forget_at } else { Micros::NEVER }
    }

    fn walk(&self, _: usize, _: usize, mut show: impl FnMut(&[u8], &Usage<S>)) -> usize {
        if self.held {
            show(&[], &self.usage);
        }
        0
    }

    fn footprint(&self) -> Footprint {
        Footprint { keys: self.held.into(), bytes: 0 }
    }
}
