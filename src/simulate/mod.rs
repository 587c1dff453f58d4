//! Trying limits on access logs: who would have been denied, and what limit would have spared them.
//!
//! Each request goes through the same check and [`Limiter`](crate::Limiter) as in a daemon, with the log's time as
//! the clock. `cli/simulate` makes the reports.

mod demand;
mod history;
mod log;
mod percent;
mod probe;
mod replay;
mod scenario;
mod tally;
mod timeline;
mod trial;

use anyhow::{Context, bail, ensure};
pub(crate) use demand::{Curve, Suggestion};
use itertools::Itertools;
use limiter_core::rule::Registry;
pub(crate) use log::{Field, Format, Input, Logs, Places, ProxyFormat, Remarks, Zone};
use log::{Logged, Tape};
pub(crate) use percent::Percent;
use probe::Probe;
pub(crate) use scenario::Scenario;
pub(crate) use tally::{Count, Tally};
pub(crate) use timeline::Timeline;
pub(crate) use trial::Trial;

use crate::check::Part;

pub(crate) struct Job {
    pub(crate) scenario: Scenario,
    /// A second scenario, to try on the same requests.
    pub(crate) compared: Option<Scenario>,
    pub(crate) goal: Option<Goal>,
    pub(crate) wants_curves: bool,
}

/// What `--suggest` asks for.
pub(crate) struct Goal {
    /// The share of the keys that must never be denied.
    pub(crate) spared: Percent,
    /// Whether the scenario's limit is only a stand-in, so that it is to be tried with the suggested one.
    pub(crate) sets_the_limit: bool,
}

pub(crate) struct Outcome {
    pub(crate) remarks: Remarks,
    pub(crate) trial: Trial,
    pub(crate) compared: Option<Trial>,
    pub(crate) suggestion: Option<Suggestion>,
    pub(crate) curves: Vec<Curve>,
}

impl Job {
    /// Runs the simulation. It calls `after_reading` once, when the logs have been read and the rest of the
    /// work begins.
    pub(crate) fn run(
        self,
        logs: Logs,
        registry: &Registry,
        after_reading: impl FnOnce(),
    ) -> anyhow::Result<Outcome> {
        let (parts, mut probes) = (self.parts(), self.probes(registry)?);
        let Self { scenario, compared, goal, wants_curves } = self;
        let mut trial = Trial::new(scenario, registry)?;
        let mut compared = compared.map(|scenario| Trial::new(scenario, registry)).transpose()?;
        let mut tape = goal.as_ref().is_some_and(|it| it.sets_the_limit).then(Tape::default);
        let remarks = logs.read(&parts, |entry| {
            let request = Logged { entry, parts: &parts };
            match &mut tape {
                Some(tape) => tape.push(entry),
                None => trial.take(request),
            }
            compared.iter_mut().for_each(|it| it.take(request));
            probes.iter_mut().for_each(|it| it.take(&trial.scenario.check, request));
        })?;
        after_reading();
        match (remarks.requests, &*remarks.named_skips) {
            (0, []) => bail!("there is no request in the input"),
            (0, skips) => bail!("no line could be read\n{}", skips.join("\n")),
            _ => {}
        }

        let mut demands = probes.into_iter().map(Probe::finish).collect_vec();
        let suggestion =
            goal.zip(demands.first_mut()).map(|(goal, it)| it.suggest(goal.spared)).transpose()?;
        if let Some((tape, suggestion)) = tape.zip(suggestion.as_ref()) {
            trial = Trial::new(trial.scenario.with_only(suggestion.rule.clone()), registry)?;
            tape.entries().for_each(|entry| trial.take(Logged { entry: &entry, parts: &parts }));
        }
        let curves = demands
            .iter_mut()
            .filter(|_| wants_curves)
            .filter_map(|it| it.curve(&trial.scenario))
            .collect();
        Ok(Outcome { remarks, trial, compared, suggestion, curves })
    }

    /// What either scenario reads of a request.
    fn parts(&self) -> Vec<Part> {
        let scenarios = [&self.scenario].into_iter().chain(&self.compared);
        scenarios.flat_map(|scenario| scenario.check.parts()).unique_by(Part::to_string).collect()
    }

    /// One for each of the scenario's limits whose number is to be varied.
    fn probes(&self, registry: &Registry) -> anyhow::Result<Vec<Probe>> {
        let limits = self.scenario.check.limits.len();
        let probes = (0..limits).map(|place| Probe::new(&self.scenario, place, registry));
        if self.goal.is_some() {
            ensure!(
                limits == 1,
                "--suggest finds one number, and this check has {limits} limits; pick one with --policy and --key"
            );
            return probes.try_collect().context("--suggest");
        }
        // A limit with no number to vary has no curve.
        Ok(if self.wants_curves { probes.flatten().collect() } else { Vec::new() })
    }
}

impl Outcome {
    pub(crate) fn trials(&self) -> impl Iterator<Item = &Trial> {
        [&self.trial].into_iter().chain(&self.compared)
    }
}
