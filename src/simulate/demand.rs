//! How many keys one limit would deny at each number, and the least number that spares enough of them.

use std::ops::Range;

use anyhow::Context;
use itertools::Itertools;
use limiter_core::rule::Rule;

use super::history::{History, Retrial};
use super::probe::{Dial, UNMEETABLE};
use super::{Percent, Scenario};

/// Under `lockout`, a higher limit can deny a key that a lower one spares. So every limit up to this is tried in
/// turn, and only past it is the rest halved.
const TRIED_IN_TURN: u64 = 1000;
const CURVE_POINTS: u32 = 48;

pub(super) struct Demand {
    /// The place of its limit in the check.
    pub(super) place: usize,
    pub(super) dial: Dial,
    /// For each key whose need is known, the least limit that never denies it. The lowest is first.
    pub(super) needs: Vec<u64>,
    /// The other keys.
    pub(super) histories: Vec<History>,
}

pub(crate) struct Suggestion {
    pub(crate) spared: Percent,
    /// `limit` or `capacity`.
    pub(crate) name: &'static str,
    pub(crate) rule: Rule,
    pub(crate) keys: u64,
    pub(crate) keys_denied: u64,
}

/// The keys that one limit would deny by itself, at numbers from 1 up.
pub(crate) struct Curve {
    /// The place of its limit in the check.
    pub(crate) place: usize,
    pub(crate) name: &'static str,
    pub(crate) keys: u64,
    /// The number that was tried.
    pub(crate) tried: u64,
    /// Each number, with the keys that it denies.
    pub(crate) points: Vec<(u64, u64)>,
    /// The least number that spares each usual share of the keys, if any does.
    pub(crate) least: Vec<(Percent, Option<u64>)>,
}

impl Demand {
    pub(super) fn suggest(&mut self, spared: Percent) -> anyhow::Result<Suggestion> {
        let (name, keys) = (self.dial.name, self.keys() as u64);
        anyhow::ensure!(keys > 0, "--suggest: no request had a key under this limit");
        let limit = self.least(spared).with_context(|| {
            format!(
                "--suggest: no {name} spares {spared} of the keys; some are denied whatever it is, such as by a \
                 block, an override or a tier"
            )
        })?;
        let keys_denied = self.denied_at(limit, usize::MAX) as u64;
        Ok(Suggestion { spared, name, rule: self.dial.rule_at(limit)?, keys, keys_denied })
    }

    /// None if no request matched the limit.
    pub(super) fn curve(&mut self, scenario: &Scenario) -> Option<Curve> {
        let (_, file) = scenario.limits().nth(self.place).filter(|_| self.keys() > 0)?;
        let least = Percent::USUAL.map(|spared| (spared, self.least(spared)));
        let (tried, enough) = (file.policy.rule.limit(), least[least.len() - 1].1);
        let highest = enough.unwrap_or_else(|| self.ample()).max(1) as f64;
        let spread = (0..=CURVE_POINTS)
            .map(|it| highest.powf(f64::from(it) / f64::from(CURVE_POINTS)).round() as u64);
        let limits = spread
            .chain([tried.max(1)])
            .chain(least.iter().filter_map(|it| it.1).flat_map(|it| [it.saturating_sub(1), it]))
            .filter(|it| *it > 0);
        let points =
            limits.sorted().dedup().map(|it| (it, self.denied_at(it, usize::MAX) as u64)).collect();
        let (place, name, keys) = (self.place, self.dial.name, self.keys() as u64);
        Some(Curve { place, name, keys, tried, points, least: least.into() })
    }

    fn keys(&self) -> usize {
        self.needs.len() + self.histories.len()
    }

    /// A limit beyond which nothing is to be gained.
    fn ample(&self) -> u64 {
        let totals = self
            .histories
            .iter()
            .map(|it| it.iter().map(|it| it.cost).fold(0, u64::saturating_add));
        totals.chain(self.needs.iter().copied()).filter(|it| *it != UNMEETABLE).max().unwrap_or(0)
    }

    fn least(&mut self, spared: Percent) -> Option<u64> {
        let (allowance, ample) = (spared.rest_of(self.keys()), self.ample());
        let mut is_enough = |limit| self.denied_at(limit, allowance) <= allowance;
        (0..=ample.min(TRIED_IN_TURN))
            .find(|limit| is_enough(*limit))
            .or_else(|| is_enough(ample).then(|| first_where(TRIED_IN_TURN + 1..ample, is_enough)))
    }

    /// The keys that `limit` denies. It may stop counting once they are more than `allowance`.
    fn denied_at(&mut self, limit: u64, allowance: usize) -> usize {
        let Ok(rules) = self.dial.rules_at(limit) else { return self.keys() };
        let known = self.needs.len() - self.needs.partition_point(|need| *need <= limit);
        let (retrial, mut found) = (Retrial::new(rules), 0);
        for at in 0..self.histories.len() {
            if known + found > allowance {
                break;
            }
            // Those go to the front, where they will soon rule out the next limit too.
            if retrial.denies_any(&self.histories[at]) {
                self.histories.swap(found, at);
                found += 1;
            }
        }
        known + found
    }
}

/// By halving, a number that `holds` while the one before it does not. It is the range's end if none does.
pub(super) fn first_where(mut range: Range<u64>, mut holds: impl FnMut(u64) -> bool) -> u64 {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.end
}
