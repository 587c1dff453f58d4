//! The sentences of a report: what was read, what is suggested, and what could make its figures mislead.

use indicatif::HumanCount;
use limiter_core::rule::Rule;
use limiter_core::step::{Ask, Now};
use limiter_core::strategy::Micros;

use super::tables::{counted, share, time};
use crate::check::Refusal;
use crate::cli::wait::Wait;
use crate::simulate::{Outcome, Suggestion, Trial};

/// From this long a window up, a second is at most a twentieth of it.
const LONG_WINDOW_SECS: u64 = 20;

pub(super) fn headline(Outcome { remarks, .. }: &Outcome) -> String {
    let (requests, first, last) =
        (counted(remarks.requests, "request"), time(remarks.first), time(remarks.last));
    format!("{requests} from {first} to {last} UTC")
}

pub(super) fn suggestion(
    Suggestion { spared, name, rule, keys, keys_denied }: &Suggestion,
) -> String {
    format!(
        "{name}={} is the least at which {spared} of the keys are never denied. It denies {} of {} ({}).",
        rule.limit(),
        HumanCount(*keys_denied),
        counted(*keys, "key"),
        share(*keys_denied, *keys)
    )
}

pub(super) fn notes(outcome: &Outcome) -> Vec<String> {
    let (remarks, mut notes) = (&outcome.remarks, Vec::new());
    notes.extend(
        remarks
            .skips
            .iter()
            .map(|(reason, count)| format!("Skipped {}: {reason}.", counted(*count, "line"))),
    );
    if remarks.late > 0 {
        notes.push(format!(
            "{} came later than --reorder allows, and so went out of order. Raise it, or give each server's log as \
             a file of its own.",
            counted(remarks.late, "line")
        ));
    }
    if remarks.address_lists > 0 {
        notes.push(format!(
            "{} had several addresses. The client is taken to be the last that is neither private nor one of the \
             check's trusted_proxies.",
            counted(remarks.address_lists, "line")
        ));
    }
    if remarks.assumes_utc {
        notes.push("The log's times have no offset, and were read as UTC. For another zone, give --time-zone.".into());
    }
    notes.extend(
        remarks.absent.iter().map(|part| format!("No line has {part}, which the limits read.")),
    );
    for trial in outcome.trials() {
        let name = outcome
            .compared
            .as_ref()
            .map(|_| format!("{}: ", trial.scenario.name))
            .unwrap_or_default();
        notes.extend(about(trial).map(|note| format!("{name}{note}")));
    }
    let tried =
        outcome.trials().flat_map(|it| it.scenario.limits()).map(|(_, file)| &file.policy.rule);
    let mut rules = tried.chain(outcome.suggestion.iter().map(|it| &it.rule));
    if let Some(rule) = rules.find(|rule| remarks.has_whole_seconds && feels_fractions(rule)) {
        notes.push(format!(
            "The log's times are whole seconds, which makes traffic look burstier than it was. That matters to \
             {rule}, since it acts within {}. Log milliseconds for exact figures.",
            Wait(rule.window().into())
        ));
    }
    notes
}

fn about(Trial { scenario, tally, .. }: &Trial) -> impl Iterator<Item = String> {
    let refusals = tally.refusals.iter().map(|(refusal, count)| {
        let cause = match refusal {
            Refusal::MissingValue => "a value that the key needs is missing",
            Refusal::InvalidKey => "the key is not one that its policy takes",
            Refusal::AmbiguousPath => "servers could read the path in too many ways",
            other => other.label(),
        };
        format!(
            "Denied {} without deciding, as the daemon does: {cause}.",
            counted(*count, "request")
        )
    });
    let shadows = scenario.limits().zip(&tally.limits).filter(|((_, file), _)| file.policy.shadow);
    let shadows = shadows.map(|((limit, _), count)| {
        format!(
            "Policy {} is in shadow, so the totals allow the {} that it would deny.",
            limit.policy,
            counted(count.denied, "request")
        )
    });
    let delays = (tally.delayed > 0).then(|| {
        format!(
            "{} had to wait for a turn, for up to {}.",
            counted(tally.delayed, "allowed request"),
            Wait(tally.longest_delay.into())
        )
    });
    let waits = (scenario.check.max_wait > Micros::ZERO).then(|| {
        "The check has a max_wait. Requests that would have waited are shown as denied.".to_owned()
    });
    refusals.chain(shadows).chain(delays).chain(waits)
}

/// Whether its verdicts depend much on where in its second a request falls. They do if its window is short, and a
/// spent key gains room partway through some second, which it never does in fixed windows of whole seconds.
fn feels_fractions(rule: &Rule) -> bool {
    let Ok(mut usage) = rule.decode_usage(None) else { return false };
    let second = Micros::from_secs(1);
    let at = |time| Now { time, ..Now::default() };
    let spend_all = Ask::allow(rule.limit()).op;
    let (_, effect) = usage.step(rule, spend_all, true, at(Micros::new(second.get() / 2)));
    usage.apply(rule, effect);
    let mut room = |time| usage.step(rule, spend_all.look(), false, at(time)).0.remaining;
    let mut starts = (0..2 * LONG_WINDOW_SECS).map(Micros::from_secs);
    rule.window() < Micros::from_secs(LONG_WINDOW_SECS)
        && (rule.blocks()
            || starts.any(|start| room(start) != room(start + second - Micros::new(1))))
}
