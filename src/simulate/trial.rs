//! One plan, tried on each request in turn.

use super::log::Logged;
use super::replay::Replay;
use super::{Plan, Tally};
use crate::check::{Few, Refusal};
use crate::error::Error;
use crate::rule::Registry;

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
        let answers = match &*met {
            [] => return Ok(true),
            [one] => &[limiter.decide(one.request().at(time))][..],
            all => {
                let requests: Few<_> = all.iter().map(|it| it.request().at(time)).collect();
                &limiter.decide_all_or_nothing(&requests)?.answers
            }
        };
        let answers = answers
            .iter()
            .map(|it| it.as_ref().map_err(Error::clone))
            .collect::<Result<Few<_>, _>>()?;
        Ok(self.tally.add_answers(&met, &answers))
    }
}
