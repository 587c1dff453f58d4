//! What became of each descriptor, given the service's answers for its limits.

use std::cmp::Reverse;

use limiter_core::Error;
use limiter_core::step::{Answer, Reason};

use super::Behaviour;
use super::check::MatchedDescriptor;
use super::decide::is_quota;
use super::limit::Limit;

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are verdicts, and a box would slow those"
)]
pub(super) enum Outcome<'a> {
    /// It matched no rule, or one that has no limit or was replaced.
    NoLimit,
    Unlimited(&'a MatchedDescriptor<'a>),
    Decided(Verdict<'a>),
}

/// The decision of the limit that speaks for a descriptor.
pub(super) struct Verdict<'a> {
    pub(super) check: &'a MatchedDescriptor<'a>,
    pub(super) limit: &'a Limit,
    pub(super) decision: Answer,
    /// Whether the limit denied it, even if a shadow mode lets it pass.
    pub(super) is_over: bool,
    pub(super) reset_secs: u64,
}

pub(super) fn outcomes<'a>(
    checks: &'a [Option<MatchedDescriptor>],
    answers: &[Result<Answer, Error>],
    behaviour: &Behaviour,
) -> Result<Vec<Outcome<'a>>, Error> {
    if behaviour.on_store_error.is_none() && answers.iter().any(lacks_the_store) {
        return Err(Error::Unavailable("the shared store gave no verdict".into()));
    }
    let mut answers = answers.iter();
    let outcomes = checks.iter().map(|check| match check {
        None => Outcome::NoLimit,
        Some(check) if check.is_unlimited() => Outcome::Unlimited(check),
        Some(check) => {
            // One can fail only if a reload has just removed its rule, or for a refund in an outage.
            let answered = check.limits().zip(&mut answers);
            let verdicts = answered
                .filter_map(|(limit, it)| Some(Verdict::new(check, limit, it.as_ref().ok()?)));
            verdicts.max_by_key(Verdict::urgency).map_or(Outcome::NoLimit, Outcome::Decided)
        }
    });
    Ok(outcomes.collect())
}

fn lacks_the_store(answer: &Result<Answer, Error>) -> bool {
    match answer {
        Ok(answer) => matches!(answer.reason, Some(Reason::StoreDown | Reason::Overloaded)),
        Err(error) => matches!(error, Error::Unavailable(_)),
    }
}

impl<'a> Outcome<'a> {
    pub(super) fn verdict(&self) -> Option<&Verdict<'a>> {
        if let Self::Decided(verdict) = self { Some(verdict) } else { None }
    }

    /// Its verdict, if its status is `OVER_LIMIT`.
    pub(super) fn denial(&self) -> Option<&Verdict<'a>> {
        self.verdict().filter(|it| it.is_over && !it.check.rule().is_shadow)
    }

    pub(super) fn is_quota(&self, behaviour: &Behaviour) -> bool {
        match self {
            Self::NoLimit => is_quota(None, behaviour),
            Self::Unlimited(check) | Self::Decided(Verdict { check, .. }) => {
                is_quota(Some(check), behaviour)
            }
        }
    }
}

impl<'a> Verdict<'a> {
    fn new(check: &'a MatchedDescriptor, limit: &'a Limit, answer: &Answer) -> Self {
        let decision = answer.without_shadow();
        let is_over = !decision.allowed && decision.reason != Some(Reason::BatchDenied);
        let reset_secs = limit.reset_after(&decision).whole_secs();
        Self { check, limit, decision, is_over, reset_secs }
    }

    /// Greatest for the limit that is denied longest, or else has least left.
    fn urgency(&self) -> impl Ord + use<> {
        let left = if self.is_over { 0 } else { self.decision.remaining };
        (self.is_over, Reverse(left), self.reset_secs)
    }
}
