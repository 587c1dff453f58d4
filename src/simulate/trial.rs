//! One scenario, tried on each request in turn.

use std::slice;

use limiter_core::Error;
use limiter_core::rule::Registry;

use super::log::Logged;
use super::replay::Replay;
use super::{Scenario, Tally};
use crate::check::Refusal;

pub(crate) struct Trial {
    pub(crate) scenario: Scenario,
    pub(crate) tally: Tally,
    replay: Replay,
}

impl Trial {
    pub(super) fn new(scenario: Scenario, registry: &Registry) -> Result<Self, Error> {
        Ok(Self {
            tally: Tally::new(scenario.check.limits.len()),
            replay: Replay::new(&scenario, registry)?,
            scenario,
        })
    }

    pub(super) fn take(&mut self, request: Logged) {
        let is_allowed = self.decide(request).unwrap_or_else(|refusal| {
            *self.tally.refusals.entry(refusal).or_default() += 1;
            false
        });
        self.tally.add_verdict(request.entry.time, is_allowed);
    }

    fn decide(&mut self, request: Logged) -> Result<bool, Refusal> {
        let time = self.replay.reach(request.entry.time).caller_time();
        let (limiter, matched) =
            (&self.replay.limiter, self.scenario.check.matching(slice::from_ref(&request))?);
        if matched.is_empty() {
            return Ok(true);
        }
        let requests: Vec<_> = matched
            .iter()
            .map(|it| it.request().cost(it.cost(request.entry.cost)).at(time))
            .collect();
        let answers = limiter.decide_all_or_nothing(&requests)?.answers;
        let answers = answers
            .iter()
            .map(|it| it.as_ref().map_err(Error::clone))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(self.tally.add_answers(&matched, &answers))
    }
}
