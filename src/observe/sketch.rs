//! The most denied keys, in fixed memory.
//!
//! A key can live in one of a few slots. When others hold them all, its denial wears down the
//! weakest of those instead, so keys that are denied often outlast a flood of keys denied once.
//! A team wears down its own slots first, so that its flood does not hide another team's keys.

use std::hash::BuildHasher;

use limiter_core::policy::team_of;
use limiter_core::{Answer, Micros, Reason};

use super::counts::reason_label;
use super::most_denied::Denied;

const SETS: usize = 256;
const WAYS: usize = 4;

pub(super) struct Sketch {
    sets: Box<[[Slot; WAYS]]>,
    hasher: foldhash::quality::RandomState,
}

#[derive(Clone, Default)]
struct Slot {
    hash: u64,
    count: u64,
    policy: String,
    key: String,
    latest: Denial,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Denial {
    at: Micros,
    reason: Option<Reason>,
    limit: u64,
    used: u64,
    shadow: bool,
}

impl Denial {
    pub(super) fn new(&Answer { reason, limit, used, shadow, .. }: &Answer, at: Micros) -> Self {
        Self { at, reason, limit, used, shadow }
    }
}

impl Default for Sketch {
    fn default() -> Self {
        Self { sets: vec![Default::default(); SETS].into(), hasher: Default::default() }
    }
}

impl Sketch {
    pub(super) fn add(&mut self, policy: &str, key: &str, denial: Denial) {
        let hash = self.hasher.hash_one((policy, key));
        let set = &mut self.sets[hash as usize % SETS];
        if let Some(slot) = set.iter_mut().find(|slot| slot.hash == hash) {
            (slot.count, slot.latest) = (slot.count + 1, denial);
        } else if let Some(weakest) = weakest(set, team_of(policy)) {
            if weakest.count == 0 {
                (weakest.hash, weakest.count, weakest.latest) = (hash, 1, denial);
                policy.clone_into(&mut weakest.policy);
                key.clone_into(&mut weakest.key);
            } else {
                weakest.count -= 1;
            }
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Denied> {
        self.sets.iter().flatten().filter(|it| it.count > 0).map(|it| Denied {
            policy: it.policy.clone(),
            key: it.key.clone(),
            by_minute: vec![it.count],
            at_micros: it.latest.at.get(),
            reason: reason_label(it.latest.reason).into(),
            limit: it.latest.limit,
            used: it.latest.used,
            shadow: it.latest.shadow,
        })
    }

    pub(super) fn clear(&mut self) {
        self.sets.iter_mut().flatten().for_each(|it| it.count = 0);
    }
}

/// The slot that a new key of `team` takes if it is empty, and else wears down.
fn weakest<'a>(set: &'a mut [Slot; WAYS], team: Option<&str>) -> Option<&'a mut Slot> {
    let (teams, counts) =
        (set.each_ref().map(|it| team_of(&it.policy)), set.each_ref().map(|it| it.count));
    let slots_of = |team| teams.iter().filter(|it| **it == team).count();
    // A team that has two slots more than this one gives one up at once.
    let gives_way =
        |at: usize| teams[at] != team && counts[at] > 0 && slots_of(teams[at]) > slots_of(team) + 1;
    let at = (0..WAYS)
        .min_by_key(|&at| (counts[at] > 0, !gives_way(at), teams[at] != team, counts[at]))?;
    if gives_way(at) {
        set[at].count = 0;
    }
    Some(&mut set[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_under_one_team_does_not_hide_the_key_of_another() {
        let mut sketch = Sketch::default();
        for number in 0..200_000 {
            sketch.add("web/api", &(number / 10).to_string(), Denial::default());
            if number == 100_000 {
                sketch.add("ml/api", "ann", Denial::default());
            }
        }
        assert!(sketch.keys().any(|it| it.key == "ann"));
    }

    #[test]
    fn an_abuser_stands_out_of_a_flood() {
        let mut sketch = Sketch::default();
        for number in 0..200_000 {
            sketch.add("api", &number.to_string(), Denial::default());
            if number % 100 == 0 {
                sketch.add("api", "abuser", Denial::default());
            }
        }
        let top = sketch.keys().max_by_key(Denied::count).unwrap();
        assert_eq!(top.key, "abuser");
        assert!((1800..=2000).contains(&top.count()), "{}", top.count());
    }
}
