//! Batches: their limits, and their answers.

use super::{Mode, Request};
use crate::error::Error;
use crate::step::Answer;
use crate::strategy::Micros;

pub const MAX_BATCH: usize = 1000;

pub fn check_batch_size(requests: usize) -> Result<(), Error> {
    Error::at_most("requests", MAX_BATCH, requests)
}

/// The faults that fail a whole batch, and not only one of its requests.
pub(super) fn check(requests: &[Request], mode: Mode) -> Result<(), Error> {
    check_batch_size(requests.len())?;
    match mode == Mode::Each || requests.iter().all(|it| it.ask.dry_run == requests[0].ask.dry_run)
    {
        true => Ok(()),
        false => {
            Err(Error::invalid("dry_run", "must be the same throughout an all_or_nothing batch"))
        }
    }
}

/// The answers to several requests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// One for each request, in order. A bad request gets an error, and the others go on.
    pub answers: Vec<Result<Answer, Error>>,
    /// How long a daemon held it before it was decided.
    #[doc(hidden)]
    pub waited: Micros,
}

impl Batch {
    /// The answer in a batch of one.
    #[doc(hidden)]
    pub fn into_only(mut self) -> Result<Answer, Error> {
        self.answers.swap_remove(0)
    }

    /// Whether every request was allowed.
    pub fn allowed(&self) -> bool {
        self.answers.iter().all(|it| it.as_ref().is_ok_and(|answer| answer.allowed))
    }

    /// How long to wait before going ahead, under pacing strategies: the longest of its requests' delays.
    pub fn delay(&self) -> Micros {
        self.answers.iter().flatten().map(|it| it.delay).max().unwrap_or_default()
    }

    /// The longest wait of the denied requests, if there are any and waiting would help them all.
    pub fn retry_after(&self) -> Option<Micros> {
        let mut at_fault =
            self.answers.iter().filter(|it| it.as_ref().map_or(true, Answer::is_at_fault));
        at_fault
            .try_fold(None, |longest, it| Some(longest.max(Some(it.as_ref().ok()?.retry_after?))))?
    }
}
