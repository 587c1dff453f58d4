//! One plan, tried on each request in turn.

use limiter_core::Error;
use limiter_core::rule::Registry;

use super::log::Logged;
use super::replay::Replay;
use super::{Plan, Tally};
use crate::check::Refusal;

pub(crate) struct Trial {
    pub(crate) plan: Plan,
    pub(crate) tally: Tally,
    replay: Replay,
}

impl Trial {
    pub(super) fn new(plan: Plan, registry: &Registry) -> Result<Self, Error> {
        Ok(Self {
            tally: Tally::new(plan.check.limits.len()),
            replay: Replay::new(&plan, registry)?,
            plan,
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
        let (limiter, met) = (&self.replay.limiter, self.plan.check.meet(&request)?);
        if met.is_empty() {
            return Ok(true);
        }
        let requests: Vec<_> = met.iter().map(|it| it.request().at(time)).collect();
        let answers = limiter.decide_all_or_nothing(&requests)?.answers;
        let answers = answers
            .iter()
            .map(|it| it.as_ref().map_err(Error::clone))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(self.tally.add_answers(&met, &answers))
    }
}
