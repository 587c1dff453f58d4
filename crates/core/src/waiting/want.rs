//! What a denied call wants of each of its keys, which is all that the queue knows about it.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::MAX_WAIT;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::pipeline::{Batch, Mode, Prepared, Request};
use crate::policy::Priority;
use crate::step::{Action, Answer, Reason, Source};
use crate::strategy::Micros;

/// Names a line. It has no label, so waiters keep their places through a switch of strategy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyName {
    pub namespace: SmolStr,
    pub key: SmolStr,
}

#[derive(Clone, Debug)]
pub struct Want {
    pub(super) key: KeyName,
    pub(super) policy: SmolStr,
    /// The first of the call's requests for this key.
    pub(super) item: usize,
    pub(super) priority: Priority,
    pub(super) cost: u64,
    pub(super) limit: u64,
    pub(super) window: Micros,
    pub(super) paces: bool,
    pub(super) is_overridden: bool,
    /// Set if this key denied the call.
    pub(super) lack: Option<Lack>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lack {
    /// Until the cost fits, whatever waits ahead of it. There is none if it never will.
    pub(super) wait: Option<Micros>,
    /// From then until the key is the same as a new one.
    pub(super) slack: Micros,
    /// Whether a release may make room sooner.
    pub(super) awaits_release: bool,
}

impl KeyName {
    pub fn of(call: &Prepared) -> Self {
        Self { namespace: call.policy.namespace().clone(), key: call.key.as_ref().into() }
    }
}

impl Want {
    fn new(item: usize, call: &Prepared, answer: &Answer) -> Self {
        let lack = answer.is_at_fault().then(|| {
            let wait = answer.retry_after.map(|it| it - answer.behind_waiters.unwrap_or_default());
            let awaits_release = call.rule.leases() && answer.reason == Some(Reason::OverLimit);
            Lack { wait, slack: answer.reset_after - wait.unwrap_or_default(), awaits_release }
        });
        Self {
            key: KeyName::of(call),
            policy: call.policy.name.clone(),
            item,
            priority: call.priority,
            cost: call.ask.op.cost,
            limit: call.rule.limit(),
            window: call.rule.window(),
            paces: call.rule.paces(),
            is_overridden: answer.source == Source::Override,
            lack,
        }
    }

    pub(super) fn wait(&self) -> Micros {
        self.lack.and_then(|it| it.wait).unwrap_or_default()
    }

    pub(super) fn can_fit_within(&self, time: Micros) -> bool {
        self.lack.is_none_or(|it| it.wait.is_some_and(|wait| wait <= time || it.awaits_release))
    }
}

#[doc(hidden)]
impl Limiter {
    /// One for each key that a `denied` batch of these `requests` has to get past. There are none if one of them is bad.
    pub fn wants(&self, requests: &[Request], denied: &Batch) -> Vec<Want> {
        // No access list answers a look, so a blocked key has its call too.
        let looks: Vec<_> = requests.iter().map(|it| it.clone().action(Action::Look)).collect();
        let wants = self.start(&looks, Mode::Each, |calls, _| {
            let answers: Vec<_> = denied.answers.iter().flatten().collect();
            let is_sound = calls.len() == requests.len() && answers.len() == requests.len();
            let items = calls.iter().zip(answers).enumerate().filter(|_| is_sound);
            let limited = items.filter(|(_, (_, answer))| !answer.shadow && !answer.exempt);
            by_key(limited.map(|(item, (call, answer))| Want::new(item, call, answer)))
        });
        wants.map(|(_, wants)| wants).unwrap_or_default()
    }
}

fn by_key(wants: impl Iterator<Item = Want>) -> Vec<Want> {
    let (mut merged, mut places) = (Vec::<Want>::new(), HashMap::default());
    for want in wants {
        let place = *places.entry(want.key.clone()).or_insert(merged.len());
        match merged.get_mut(place) {
            None => merged.push(want),
            Some(sum) => {
                (sum.cost, sum.limit) =
                    (sum.cost.saturating_add(want.cost), sum.limit.min(want.limit));
                sum.lack = sum.lack.or(want.lack);
            }
        }
    }
    merged
}

/// The wait that `requests` ask for with this `max_wait_sec`. There is none for 0.
pub fn check_max_wait(max_wait_sec: f64, requests: &[Request]) -> Result<Option<Micros>, Error> {
    let refusal = |problem| Err(Error::invalid("max_wait_sec", problem));
    match Micros::try_from_secs(max_wait_sec).ok().filter(|it| *it <= MAX_WAIT) {
        None => refusal(format!("must be from 0 to 600 (ten minutes), got {max_wait_sec:?}")),
        Some(Micros::ZERO) => Ok(None),
        wait => match requests.iter().find_map(Request::obstacle_to_waiting) {
            Some(field) => refusal(format!("cannot be used with {field}")),
            None => Ok(wait),
        },
    }
}
