//! Backing off: a caller blocks a key for a time, because the service that the key stands for has asked it to.
//!
//! A back-off is a timed block on the policy's access list. Storing that takes a moment, and fails while a store is
//! down, so a daemon first [holds](Limiter::hold_back_off) it in its own snapshot of the policies.

use std::sync::Arc;

use imbl::OrdMap;
use smol_str::SmolStr;

use super::Limiter;
use crate::error::Error;
use crate::pipeline::{check_key, check_policy};
use crate::policy::{AccessRule, BackOffs, Change, IpRange, MAX_BACK_OFFS, MOST_CLEARED};
use crate::strategy::Micros;

const LONGEST: Micros = Micros::from_secs(3600);

/// One caller's back-off.
#[derive(Clone)]
pub struct BackOff {
    pub policy: SmolStr,
    /// For an address, this is its group.
    key: SmolStr,
    block: AccessRule,
}

impl Limiter {
    /// Blocks a key for `time`, which is at most an hour, as when the service that it stands for has answered 429.
    /// If the key is blocked already, the later end wins.
    ///
    /// ```
    /// use limiter_core::{Limiter, Micros, Reason};
    ///
    /// let limiter = Limiter::new("token-bucket", [("capacity", 10.0), ("refillPerSec", 1.0)])?;
    /// limiter.back_off("default", "example.com", Micros::from_secs(30))?;
    /// assert_eq!(limiter.decide("example.com")?.reason, Some(Reason::Blocked));
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn back_off(&self, policy: &str, key: &str, time: Micros) -> Result<(), Error> {
        let Some(BackOff { policy, key, block }) =
            self.back_off_for(policy, key, time.as_secs_f64())?
        else {
            return Ok(());
        };
        self.change(&Change::BackOff(BackOffs { policy, blocks: vec![(key, block)] })).map(drop)
    }
}

#[doc(hidden)]
impl Limiter {
    /// Checks a caller's request. It needs no back-off if an access list blocks its key for as long already.
    pub fn back_off_for(
        &self,
        policy: &str,
        key: &str,
        for_sec: f64,
    ) -> Result<Option<BackOff>, Error> {
        let time = Micros::length(for_sec).filter(|it| *it <= LONGEST).ok_or_else(|| {
            Error::invalid(
                "for_sec",
                format!("must be above 0 and at most 3600 (an hour), got {for_sec:?}"),
            )
        })?;
        let snapshot = self.snapshot();
        let entry = snapshot.catalog.get(check_policy(policy)?)?;
        let key = entry.settings().key_type.locate(check_key(key)?, false)?.group.into();
        let block = AccessRule::back_off(self.now() + time);
        Ok(Some(BackOff { policy: entry.name.clone(), key, block })
            .filter(|it| !self.has_listed(it)))
    }

    /// Whether the access lists block its key for at least as long.
    pub fn has_listed(&self, BackOff { policy, key, block }: &BackOff) -> bool {
        let (snapshot, now) = (self.snapshot(), self.now());
        let listed = snapshot.catalog.get(policy).ok().and_then(|entry| {
            match entry.settings().key_type.prefixes() {
                Some(_) => snapshot.catalog.access_by_range(Some(entry), IpRange::parse(key)?, now),
                None => snapshot.catalog.access_by_text(entry, key, now),
            }
        });
        listed.is_some_and(|it| it.rule.blocks_as_long_as(block))
    }

    /// Puts it in force here alone, and at once.
    pub fn hold_back_off(&self, BackOff { policy, key, block }: BackOff) -> Result<(), Error> {
        self.edit_unsaved(|unsaved| {
            let name = (policy, key);
            match unsaved.get(&name) {
                Some(held) if held.blocks_as_long_as(&block) => {}
                None if unsaved.len() >= MAX_BACK_OFFS => {
                    return Err(Error::TooMany(MAX_BACK_OFFS, "back-offs waiting to be stored"));
                }
                _ => _ = unsaved.insert(name, block),
            }
            Ok(())
        })
    }

    /// As many of those that are held for `policy` as go into one change. A change removes only so many entries
    /// that have ended, and must not add more.
    pub fn held_back_offs(&self, policy: &SmolStr) -> Option<BackOffs> {
        let snapshot = self.snapshot();
        let held = snapshot.unsaved_back_offs.range((policy.clone(), SmolStr::default())..);
        let held = held.take_while(|((it, _), _)| it == policy).take(MOST_CLEARED);
        let blocks: Vec<_> = held.map(|((_, key), block)| (key.clone(), block.clone())).collect();
        (!blocks.is_empty()).then(|| BackOffs { policy: policy.clone(), blocks })
    }

    /// Stops holding these, but for any that has been made longer meanwhile.
    pub fn drop_back_offs(&self, BackOffs { policy, blocks }: BackOffs) {
        self.edit_unsaved(|unsaved| {
            for (key, block) in blocks {
                let name = (policy.clone(), key);
                if unsaved.get(&name) == Some(&block) {
                    unsaved.remove(&name);
                }
            }
        });
    }

    /// Stops holding those that have ended. Returns the policies of the rest.
    pub fn drop_ended_back_offs(&self) -> Vec<SmolStr> {
        let (now, mut policies) = (Some(self.now()), Vec::new());
        for ((policy, key), block) in &self.snapshot().unsaved_back_offs {
            if block.tenure.ends_at <= now {
                self.drop_back_offs(BackOffs {
                    policy: policy.clone(),
                    blocks: vec![(key.clone(), block.clone())],
                });
            } else if policies.last() != Some(policy) {
                policies.push(policy.clone());
            }
        }
        policies
    }

    /// This does not wait for a change that is being stored.
    fn edit_unsaved<T>(
        &self,
        edit: impl FnOnce(&mut OrdMap<(SmolStr, SmolStr), AccessRule>) -> T,
    ) -> T {
        edit(&mut Arc::make_mut(&mut self.catalog.write()).unsaved_back_offs)
    }
}
