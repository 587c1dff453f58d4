//! Learning what each key asks of one limit, so that its number can be varied afterwards.
//!
//! Where the number only caps usage, the requests are decided under the largest one that there can be, and the most
//! that a key ever used is what it needs. Under other strategies, each key's requests are kept to be tried again.

use std::slice;

use anyhow::Context;
use limiter_core::pipeline::group_of;
use limiter_core::rule::{Registry, Rule, Values};
use limiter_core::step::{Reason, Source};
use limiter_core::strategy::{ConfigError, MAX_COUNT};
use smol_str::SmolStr;

use super::Scenario;
use super::demand::{Demand, first_where};
use super::history::{History, Request};
use super::log::Logged;
use super::replay::{Replay, When};
use super::tally::ByKey;
use crate::check::{Check, MatchedLimit};

/// The need of a key that no number would spare, such as one that is blocked.
pub(super) const UNMEETABLE: u64 = u64::MAX;

/// A policy whose limit can be turned up and down.
pub(super) struct Dial {
    /// `limit` or `capacity`.
    pub(super) name: &'static str,
    rule: Rule,
    tiers: Vec<(SmolStr, Values)>,
}

pub(super) struct Probe {
    /// The place of its limit in the check.
    place: usize,
    dial: Dial,
    /// The number that requests are decided under, if needs can be read from the answers.
    largest: Option<u64>,
    replay: Replay,
    keys: ByKey<(u64, History)>,
}

impl Dial {
    pub(super) fn rule_at(&self, limit: u64) -> Result<Rule, ConfigError> {
        self.rule.varied(&Values::new([(self.name, limit as f64)], []))
    }

    /// The policy's rule, and then each tier's.
    pub(super) fn rules_at(&self, limit: u64) -> Result<Vec<Rule>, ConfigError> {
        let rule = self.rule_at(limit)?;
        let tiers = self.tiers.iter().map(|(_, values)| rule.varied(values));
        [Ok(rule.clone())].into_iter().chain(tiers).collect()
    }

    fn place_of(&self, tier: &str) -> usize {
        self.tiers.iter().position(|(name, _)| name == tier).map_or(0, |at| at + 1)
    }

    fn largest(&self) -> u64 {
        let higher = self.rule.limit() + 1..MAX_COUNT as u64 + 1;
        first_where(higher, |limit| self.rules_at(limit).is_err()) - 1
    }
}

impl Probe {
    pub(super) fn new(
        scenario: &Scenario,
        place: usize,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let (limit, file) = scenario.limits().nth(place).context("there is no such limit")?;
        let (rule, strategy) = (&file.policy.rule, file.policy.rule.name());
        let name = registry
            .limit_name(strategy)
            .with_context(|| format!("{strategy} has no limit or capacity"))?;
        let dial =
            Dial { name, rule: rule.clone(), tiers: file.tiers.clone().into_iter().collect() };
        let (largest, replay) =
            (rule.limit_only_caps().then(|| dial.largest()), Replay::new(scenario, registry)?);
        let rule = largest.map_or(Ok(rule.clone()), |it| dial.rule_at(it))?;
        let mut policy = file.policy.clone();
        (policy.rule, policy.shadow, policy.max_keys) = (rule, false, None);
        replay.limiter.set_policy(&limit.policy, policy)?;
        Ok(Self { place, dial, largest, replay, keys: ByKey::default() })
    }

    /// A request that cannot be decided has no key, and so no need.
    pub(super) fn take(&mut self, check: &Check, request: Logged) {
        let when = self.replay.reach(request.entry.time);
        for matched in check.matching(slice::from_ref(&request)).iter().flatten() {
            if matched.place == self.place {
                self.count(matched, matched.cost(request.entry.cost), when);
            }
        }
    }

    fn count(&mut self, matched: &MatchedLimit, cost: u64, when: When) {
        let Ok(answer) =
            self.replay.limiter.decide(matched.request().cost(cost).at(when.caller_time()))
        else {
            return;
        };
        let is_settled = answer.exempt
            || answer.reason == Some(Reason::Blocked)
            || answer.source == Source::Override;
        let group = group_of(&matched.key, &answer);
        self.keys.update(group.as_deref().unwrap_or(&matched.key), |(need, history)| {
            match self.largest {
                None if !is_settled => {
                    history.push(Request { when, cost, rule: self.dial.place_of(&matched.tier) })
                }
                _ if !answer.allowed => *need = UNMEETABLE,
                // A tier with a number of its own does not follow the policy's.
                Some(largest) if !is_settled && answer.limit == largest => {
                    *need = (*need).max(largest - answer.remaining)
                }
                _ => {}
            }
        });
    }

    pub(super) fn finish(self) -> Demand {
        let (mut needs, mut histories) = (Vec::new(), Vec::new());
        for (need, history) in self.keys.0.into_values() {
            match history.is_empty() || need == UNMEETABLE {
                true => needs.push(need),
                false => histories.push(history),
            }
        }
        needs.sort_unstable();
        Demand { place: self.place, dial: self.dial, needs, histories }
    }
}
