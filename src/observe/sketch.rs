//! The most denied keys, in fixed memory.
//!
//! A key can live in one of a few slots. When others hold them all, its denial wears down the
//! weakest of those instead, so keys that are denied often outlast a flood of keys denied once.
//! A team wears down its own slots first, so that its flood does not hide another team's keys.

use std::hash::BuildHasher;

use limiter_core::policy::team_of;
use limiter_core::strategy::Micros;

const SETS: usize = 256;
const WAYS: usize = 4;
/// Counts cover the present period and the one before it.
const PERIOD: Micros = Micros::from_secs(60);

/// Daemons report these to each other, so its tags must stay as they are.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Denied {
    #[prost(string, tag = 1)]
    pub(crate) policy: String,
    #[prost(string, tag = 2)]
    pub(crate) key: String,
    #[prost(uint64, tag = 3)]
    pub(crate) count: u64,
}

pub(super) struct Sketch {
    sets: Box<[[Slot; WAYS]]>,
    period: u64,
    hasher: foldhash::quality::RandomState,
}

#[derive(Clone, Default)]
struct Slot {
    hash: u64,
    previous: u64,
    current: u64,
    policy: String,
    key: String,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { sets: vec![Default::default(); SETS].into(), period: 0, hasher: Default::default() }
    }
}

impl Sketch {
    pub(super) fn add(&mut self, policy: &str, key: &str, now: Micros) {
        self.age(now);
        let hash = self.hasher.hash_one((policy, key));
        let set = &mut self.sets[hash as usize % SETS];
        if let Some(slot) = set.iter_mut().find(|slot| slot.hash == hash) {
            slot.current += 1;
        } else if let Some(weakest) = weakest(set, team_of(policy)) {
            match (weakest.previous, weakest.current) {
                (0, 0) => {
                    (weakest.hash, weakest.current) = (hash, 1);
                    policy.clone_into(&mut weakest.policy);
                    key.clone_into(&mut weakest.key);
                }
                (0, _) => weakest.current -= 1,
                _ => weakest.previous -= 1,
            }
        }
    }

    pub(super) fn recent(&mut self, now: Micros) -> impl Iterator<Item = Denied> {
        self.age(now);
        let held = self.sets.iter().flatten().filter(|it| it.previous + it.current > 0);
        held.map(|it| Denied {
            policy: it.policy.clone(),
            key: it.key.clone(),
            count: it.previous + it.current,
        })
    }

    fn age(&mut self, now: Micros) {
        let period = now.get() / PERIOD.get();
        // A step back that is ridden out can reach only the period before.
        if period > self.period || period + 1 < self.period {
            for slot in self.sets.iter_mut().flatten() {
                slot.previous = if period == self.period + 1 { slot.current } else { 0 };
                slot.current = 0;
            }
            self.period = period;
        }
    }
}

/// The slot that a new key of `team` takes if it is empty, and else wears down.
fn weakest<'a>(set: &'a mut [Slot; WAYS], team: Option<&str>) -> Option<&'a mut Slot> {
    let (teams, counts) = (
        set.each_ref().map(|it| team_of(&it.policy)),
        set.each_ref().map(|it| it.previous + it.current),
    );
    let slots_of = |team| teams.iter().filter(|it| **it == team).count();
    // A team that has two slots more than this one gives one up at once.
    let gives_way =
        |at: usize| teams[at] != team && counts[at] > 0 && slots_of(teams[at]) > slots_of(team) + 1;
    let at = (0..WAYS)
        .min_by_key(|&at| (counts[at] > 0, !gives_way(at), teams[at] != team, counts[at]))?;
    if gives_way(at) {
        (set[at].previous, set[at].current) = (0, 0);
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
            sketch.add("web/api", &(number / 10).to_string(), Micros::ZERO);
            if number == 100_000 {
                sketch.add("ml/api", "ann", Micros::ZERO);
            }
        }
        assert!(sketch.recent(PERIOD).any(|it| it.key == "ann"));
    }

    #[test]
    fn an_abuser_stands_out_of_a_flood_and_then_ages_away() {
        let mut sketch = Sketch::default();
        for number in 0..200_000 {
            sketch.add("api", &number.to_string(), Micros::ZERO);
            if number % 100 == 0 {
                sketch.add("api", "abuser", Micros::ZERO);
            }
        }
        let top = sketch.recent(PERIOD).max_by_key(|it| it.count).unwrap();
        assert_eq!(top.key, "abuser");
        assert!((1800..=2000).contains(&top.count), "{}", top.count);
        assert_eq!(sketch.recent(PERIOD + PERIOD).count(), 0);
    }

    #[test]
    fn denials_still_age_after_the_clock_has_stepped_back() {
        let mut sketch = Sketch::default();
        sketch.add("api", "tomorrow", Micros::from_secs(86_400));
        sketch.add("api", "today", Micros::ZERO);
        assert_eq!(sketch.recent(PERIOD).map(|it| it.key).collect::<Vec<_>>(), ["today"]);
        assert_eq!(sketch.recent(PERIOD + PERIOD).count(), 0);
    }
}
