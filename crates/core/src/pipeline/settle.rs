//! Charges and refunds that are applied together, or not at all.

use super::{Batch, MAX_BATCH, Request};
use crate::error::Error;
use crate::step::{Action, Answer, BatchRole};

/// The requests of an all-or-nothing batch that has no verdicts.
pub struct Settlement<'a> {
    /// The refunds come first, so that an estimate which is being replaced never adds to the true cost.
    pub requests: Vec<Request<'a>>,
    refunds: usize,
}

/// How the keys of some charges and refunds stand once all of them are applied.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settled {
    /// One for each charge, in order.
    pub charges: Vec<Answer>,
    /// One for each refund, in order.
    pub refunds: Vec<Answer>,
}

impl<'a> Settlement<'a> {
    /// Each of the `refunds` must have its action already.
    pub fn new(charges: Vec<Request<'a>>, refunds: Vec<Request<'a>>) -> Result<Self, Error> {
        check_settlement_size(charges.len() + refunds.len())?;
        let (count, charges) =
            (refunds.len(), charges.into_iter().map(|it| it.action(Action::Charge)));
        // A lockout counts no charge during its block, which must not hold up the others.
        let requests = refunds.into_iter().chain(charges).map(|it| it.role(BatchRole::Ignored));
        Ok(Self { requests: requests.collect(), refunds: count })
    }

    /// It fails if any of them did, in which case none was applied.
    pub fn finish(&self, batch: Batch) -> Result<Settled, Error> {
        let mut refunds: Vec<_> = batch.answers.into_iter().collect::<Result<_, _>>()?;
        Ok(Settled { charges: refunds.split_off(self.refunds), refunds })
    }
}

pub fn check_settlement_size(items: usize) -> Result<(), Error> {
    Error::at_most("charges and refunds", MAX_BATCH, items)
}
