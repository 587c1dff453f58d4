//! The HTTP headers that tell an end user about their limits.
//!
//! `ratelimit-policy` and `ratelimit` follow the IETF's draft-ietf-httpapi-ratelimit-headers.

use std::cmp::Reverse;
use std::iter::once;

use smallvec::SmallVec;

use super::{Batch, Request};
use crate::step::{Answer, Reason};
use crate::strategy::Micros;

/// The largest number that a structured header can hold, which is one less than the largest limit.
const MAX_STRUCTURED: u64 = 999_999_999_999_999;

/// The values of the first so many of `NAMES`. They are in one buffer, and are written without `format!`,
/// since a proxy's check would else spend longer on them than on its decision.
#[derive(Default)]
pub(crate) struct Headers {
    values: String,
    ends: SmallVec<[usize; 6]>,
}

impl Answer {
    /// The headers for an HTTP response, given the `request` that this answers. A shadow has none, and
    /// nor has a key that is exempt.
    pub fn headers(&self, request: &Request) -> Vec<(&'static str, String)> {
        Headers::of_answer(request, self).to_vec()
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
        Headers::of_batch(requests, self).to_vec()
    }
}

impl Headers {
    pub(crate) const NAMES: [&str; 6] = [
        "ratelimit-policy",
        "ratelimit",
        "x-ratelimit-limit",
        "x-ratelimit-remaining",
        "x-ratelimit-reset",
        "retry-after",
    ];

    pub(crate) fn of_answer(request: &Request, answer: &Answer) -> Self {
        Self::new(once((request, answer)), answer.retry_after)
    }

    pub(crate) fn of_batch(requests: &[Request], batch: &Batch) -> Self {
        let answers = requests.iter().zip(&batch.answers);
        let answers = answers.filter_map(|(request, it)| Some((request, it.as_ref().ok()?)));
        Self::new(answers, batch.retry_after())
    }

    fn new<'a>(
        answers: impl Iterator<Item = (&'a Request<'a>, &'a Answer)>,
        retry_after: Option<Micros>,
    ) -> Self {
        // Of several keys under one policy, the tightest speaks for it.
        let mut policies = SmallVec::<[(&str, &Answer); 4]>::new();
        for (request, answer) in answers.filter(|(_, answer)| answer.has_headers()) {
            let (policy, _) = request.policy_and_key();
            match policies.iter_mut().find(|(name, _)| *name == policy) {
                None => policies.push((policy, answer)),
                Some((_, tightest)) => {
                    *tightest = std::cmp::min_by_key(*tightest, answer, |it| it.slack())
                }
            }
        }
        let Some((_, tightest)) = policies.iter().min_by_key(|(_, it)| it.slack()) else {
            return Self::default();
        };
        let mut headers = Self { values: String::with_capacity(256), ends: SmallVec::new() };
        headers
            .add_list(&policies, |it| [(";q=", it.limit), (";w=", it.window.whole_secs().max(1))]);
        headers.add_list(&policies, |it| [(";r=", it.remaining), (";t=", it.reset_secs())]);
        let numbers = [tightest.limit, tightest.remaining, tightest.reset_secs()];
        for number in numbers.into_iter().chain(retry_after.map(Micros::whole_secs)) {
            headers.values.push_str(itoa::Buffer::new().format(number));
            headers.ends.push(headers.values.len());
        }
        headers
    }

    /// Adds a value such as `"api";r=9;t=60, "login";r=2;t=900`.
    fn add_list(
        &mut self,
        policies: &[(&str, &Answer)],
        parameters: impl Fn(&Answer) -> [(&'static str, u64); 2],
    ) {
        for (place, (name, answer)) in policies.iter().enumerate() {
            self.values.extend([if place == 0 { "\"" } else { ", \"" }, name, "\""]);
            for (label, number) in parameters(answer) {
                self.values.extend([label, itoa::Buffer::new().format(number.min(MAX_STRUCTURED))]);
            }
        }
        self.ends.push(self.values.len());
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &str> {
        once(&0).chain(&self.ends).zip(&self.ends).map(|(start, end)| &self.values[*start..*end])
    }

    fn to_vec(&self) -> Vec<(&'static str, String)> {
        Self::NAMES.into_iter().zip(self.values().map(String::from)).collect()
    }
}
