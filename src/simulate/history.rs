//! One key's requests, tried again under other rules with the same step that the limiter takes.

use limiter_core::limiter::Options;
use limiter_core::rule::Rule;
use limiter_core::step::{Ask, Now, Op};
use limiter_core::strategy::Micros;

use super::replay::When;

pub(super) type History = Vec<Request>;

pub(super) struct Request {
    pub(super) when: When,
    pub(super) cost: u64,
    /// The place of its rule among a policy's own and its tiers'.
    pub(super) rule: usize,
}

/// A policy's rules under one limit.
pub(super) struct Retrial {
    rules: Vec<Rule>,
    replay_grace: Micros,
}

impl Retrial {
    pub(super) fn new(rules: Vec<Rule>) -> Self {
        Self { rules, replay_grace: Options::default().replay_grace }
    }

    pub(super) fn denies_any(&self, history: &History) -> bool {
        let Ok(mut usage) = self.rules[0].decode_usage(None) else { return false };
        history.iter().any(|Request { when, cost, rule }| {
            let op = Op { caller_time: when.caller_time(), ..Ask::allow(*cost).op };
            let now = Now { time: when.clock, replay_grace: self.replay_grace, ..Now::default() };
            let (answer, effect) = usage.step(&self.rules[*rule], op, true, now);
            usage.apply(&self.rules[*rule], effect);
            !answer.allowed
        })
    }
}
