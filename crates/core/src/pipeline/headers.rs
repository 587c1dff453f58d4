//! The HTTP headers that tell an end user about their limits.
//!
//! `ratelimit-policy` and `ratelimit` follow revision 11 of the IETF's draft-ietf-httpapi-ratelimit-headers.

use std::cmp::Reverse;
use std::iter::once;

use itertools::Itertools;

use super::{Batch, Request};
use crate::step::{Answer, Reason};
use crate::strategy::Micros;

/// The largest number that a structured header can hold, which is one less than the largest limit.
const MAX_STRUCTURED: u64 = 999_999_999_999_999;

type Headers = Vec<(&'static str, String)>;

impl Answer {
    /// The headers for an HTTP response, given the `request` that this answers. A shadow has none, and
    /// nor has a key that is exempt. A policy without [`headers`](crate::Policy::headers) has only `retry-after`.
    pub fn headers(&self, request: &Request) -> Vec<(&'static str, String)> {
        headers(once((request, self)), self.retry_after)
    }

    /// A verdict that was reached without the key's usage says nothing about what is left.
    fn has_headers(&self) -> bool {
        let is_blind = matches!(
            self.reason,
            Some(Reason::StoreDown | Reason::Overloaded | Reason::MemoryFull)
        );
        !self.shadow && !self.exempt && !is_blind
    }

    /// The time until there is more to spend.
    fn reset_secs(&self) -> u64 {
        self.retry_after.or(self.available_after()).unwrap_or(self.reset_after).whole_secs()
    }

    /// Least for the answer that is denied longest, or else has least left.
    fn slack(&self) -> impl Ord + use<> {
        let denied_for = self.is_at_fault().then(|| self.retry_after.unwrap_or(Micros::NEVER));
        (Reverse(denied_for), self.remaining, Reverse(self.reset_secs()))
    }
}

impl Batch {
    /// The headers for an HTTP response, with an item for each policy of the `requests` that this answers.
    pub fn headers(&self, requests: &[Request]) -> Vec<(&'static str, String)> {
        let answers = requests.iter().zip(&self.answers);
        headers(
            answers.filter_map(|(request, it)| Some((request, it.as_ref().ok()?))),
            self.retry_after(),
        )
    }
}

fn headers<'a>(
    answers: impl Iterator<Item = (&'a Request<'a>, &'a Answer)>,
    retry_after: Option<Micros>,
) -> Headers {
    // Of several keys under one policy, the tightest speaks for it.
    let (mut policies, mut retry) = (Vec::<(&str, &Answer)>::new(), None);
    for (request, answer) in answers.filter(|(_, answer)| answer.has_headers()) {
        retry = retry_after;
        if answer.hides_numbers {
            continue;
        }
        match policies.iter_mut().find(|(name, _)| *name == request.policy) {
            None => policies.push((request.policy, answer)),
            Some((_, tightest)) => {
                *tightest = std::cmp::min_by_key(*tightest, answer, |it| it.slack())
            }
        }
    }
    let retry = retry.map(|wait| ("retry-after", wait.whole_secs().to_string()));
    let Some((_, tightest)) = policies.iter().min_by_key(|(_, it)| it.slack()) else {
        return Vec::from_iter(retry);
    };
    // A value such as `"api";r=9;t=60, "login";r=2;t=900`.
    let list = |[first, second]: [char; 2], numbers: fn(&Answer) -> [u64; 2]| {
        let item = |(name, answer): &(&str, &Answer)| {
            let [one, other] = numbers(answer).map(|it| it.min(MAX_STRUCTURED));
            format!("\"{name}\";{first}={one};{second}={other}")
        };
        policies.iter().map(item).join(", ")
    };
    let mut headers = vec![
        ("ratelimit-policy", list(['q', 'w'], |it| [it.limit, it.window.whole_secs().max(1)])),
        ("ratelimit", list(['r', 't'], |it| [it.remaining, it.reset_secs()])),
        ("x-ratelimit-limit", tightest.limit.to_string()),
        ("x-ratelimit-remaining", tightest.remaining.to_string()),
        ("x-ratelimit-reset", tightest.reset_secs().to_string()),
    ];
    headers.extend(retry);
    headers
}
