//! A rate as an exact fraction.

/// Only a bucket of capacity 0 can be slower, and for it all such rates act alike: ten years of
/// them make less than the millionth of a token that capacities are counted in.
const SLOWEST: f64 = 1e-15;
pub(super) const FASTEST: f64 = 1e12;

/// `tokens` every `seconds`. Both are from 1 to 2^55.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate {
    pub(super) tokens: u64,
    pub(super) seconds: u64,
}

impl Rate {
    /// The simplest fraction that rounds to `per_sec`, so that 0.1 is 1/10.
    pub(super) fn nearest(per_sec: f64) -> Self {
        let per_sec = if per_sec >= SLOWEST { per_sec.min(FASTEST) } else { SLOWEST };
        let bits = per_sec.to_bits();
        let mantissa = u128::from(bits & ((1 << 52) - 1) | (1 << 52));
        // per_sec is 4·mantissa ÷ scale, and what rounds to it lies within half a step either way.
        // Just below a power of two the step is half as long.
        let scale = 1u128 << (1077 - (bits >> 52));
        let below = if mantissa.is_power_of_two() { 1 } else { 2 };
        let (tokens, seconds) =
            simplest_between((4 * mantissa - below, scale), (4 * mantissa + 2, scale));
        Self { tokens: tokens as u64, seconds: seconds as u64 }
    }
}

/// `above ÷ below`, rounded only once. Dividing the doubles would not make 0.1 a minute one in 600 s.
pub(crate) fn quotient(above: f64, below: f64) -> f64 {
    if ![above, below].iter().all(|it| (SLOWEST..=FASTEST).contains(it)) {
        return above / below;
    }
    let [above, below] = [above, below].map(Rate::nearest);
    let product = |one: u64, other: u64| (u128::from(one) * u128::from(other)) as f64;
    product(above.tokens, below.seconds) / product(above.seconds, below.tokens)
}

/// Follows the continued fractions of both ends until they part. A denominator of 0 is infinity.
fn simplest_between(low: (u128, u128), high: (u128, u128)) -> (u128, u128) {
    let whole = low.0 / low.1;
    if (whole + 1) * high.1 < high.0 {
        return (whole + 1, 1);
    }
    let (numerator, denominator) =
        simplest_between((high.1, high.0 - whole * high.1), (low.1, low.0 - whole * low.1));
    (whole * numerator + denominator, numerator)
}

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::ToPrimitive;

    use super::*;

    #[test]
    fn everyday_rates_are_the_fractions_people_meant() {
        let meant = [(1, 10), (1, 3600), (1, 3), (5, 2), (100, 1), (7, 86_400), (1, 315_360_000)];
        for (tokens, seconds) in meant.into_iter().chain([(1_000_000_000_000, 1)]) {
            assert_eq!(Rate::nearest(tokens as f64 / seconds as f64), Rate { tokens, seconds });
        }
    }

    #[test]
    fn any_rate_rounds_back_and_stays_small() {
        let mut random = fastrand::Rng::with_seed(2);
        let anywhere = (0..2_000).map(|_| 10f64.powf(random.f64() * 26.0 - 14.5));
        let awkward = [1.0, 0.5, 1e-9, 1e11, 3e-15].map(|x: f64| [x.next_down(), x, x.next_up()]);
        for per_sec in anywhere.chain(awkward.into_iter().flatten()) {
            let Rate { tokens, seconds } = Rate::nearest(per_sec);
            assert_eq!(BigRational::new(tokens.into(), seconds.into()).to_f64(), Some(per_sec));
            assert!(tokens.max(seconds) < 1 << 55, "{per_sec}");
        }
    }
}
