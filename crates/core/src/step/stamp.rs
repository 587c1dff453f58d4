//! What every key has beside its algorithm's state, packed into two words so that a bucket's entry is one cache line.

use crate::strategy::Micros;
use crate::tier_name::TierName;

/// Enough for the microseconds until the year 2255. Any later time is never.
const TIME_BITS: u32 = 53;
const LATEST: u64 = (1 << TIME_BITS) - 1;
const SPARE_BITS: u32 = u64::BITS - TIME_BITS;
const _: () = assert!(TierName::BITS < 2 * SPARE_BITS);

/// Each word has a time. The bits above those hold `by_clock` and the tier between them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp([u64; 2]);

impl Stamp {
    pub(super) fn new(forget_at: Micros, last: Micros, by_clock: bool, tier: TierName) -> Self {
        let rest = u64::from(tier.number()) << 1 | u64::from(by_clock);
        let word = |time: Micros, above: u64| time.get().min(LATEST) | above << TIME_BITS;
        Self([word(forget_at, rest >> SPARE_BITS), word(last, rest)])
    }

    /// From this time on the storage's clock, the key counts as new whether or not it was swept.
    pub(crate) fn forget_at(self) -> Micros {
        match self.0[0] & LATEST {
            LATEST => Micros::NEVER,
            time => Micros::new(time),
        }
    }

    /// The time of the key's last counted request.
    pub(crate) fn last(self) -> Micros {
        Micros::new(self.0[1] & LATEST)
    }

    /// Whether that came from the storage's clock, and not from a caller.
    pub(super) fn is_by_clock(self) -> bool {
        self.0[1] >> TIME_BITS & 1 == 1
    }

    /// That of its last counted request.
    pub(super) fn tier(self) -> TierName {
        let [high, low] = self.0.map(|it| (it >> TIME_BITS) as u32);
        TierName::from_number((high << SPARE_BITS | low) >> 1)
    }

    pub(crate) fn set_forget_at(&mut self, time: Micros) {
        *self = Self::new(time, self.last(), self.is_by_clock(), self.tier());
    }

    pub(super) fn set_last(&mut self, time: Micros, by_clock: bool) {
        *self = Self::new(self.forget_at(), time, by_clock, self.tier());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_spills_into_another() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let [time, last] = [(); 2].map(|()| Micros::new(random.u64(..LATEST)));
            let forget_at = if random.bool() { time } else { Micros::NEVER };
            let (by_clock, tier) =
                (random.bool(), TierName::from_number(random.u32(..1 << TierName::BITS)));
            let it = Stamp::new(forget_at, last, by_clock, tier);
            assert_eq!(
                (it.forget_at(), it.last(), it.is_by_clock(), it.tier()),
                (forget_at, last, by_clock, tier)
            );
        }
    }
}
