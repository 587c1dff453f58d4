//! One call that has a request id, as the step sees it.

use super::Memory;
use crate::error::Error;
use crate::step::{
    self, Answer, Ask, Decision, Effect, IdStorage, Op, Receipt, RequestId, Storage,
};
use crate::strategy::Micros;
use crate::table::{Context, KeyCall, Table};

/// The call's key with its shard locked, and its id.
pub(super) struct LockedKey<'a, 'b> {
    pub(super) memory: &'a Memory,
    pub(super) table: &'a mut dyn Table,
    pub(super) call: &'a KeyCall<'a>,
    pub(super) cx: &'a mut Context<'b>,
    pub(super) id: RequestId,
}

impl LockedKey<'_, '_> {
    /// Writes the outcome into `answer`, which has its terms already.
    #[inline(never)]
    pub(super) fn run_once(mut self, ask: &Ask, answer: &mut Answer) -> Result<(), Error> {
        let decided = step::run_once(&mut self, ask)?;
        (answer.decision, answer.duplicate) = (decided.decision, decided.duplicate);
        Ok(())
    }
}

impl Storage for LockedKey<'_, '_> {
    fn step(&mut self, _: usize, op: Op) -> (Decision, Effect) {
        self.table.step(self.call, op, self.cx)
    }

    fn apply(&mut self, _: usize, effect: Effect) {
        self.table.apply(self.call, effect, self.cx);
    }
}

impl IdStorage for LockedKey<'_, '_> {
    fn now(&self) -> Micros {
        self.cx.now.time
    }

    fn recall(&mut self, _: usize) -> Option<Receipt> {
        self.memory.recall(self.id, self.now())
    }

    fn remember(&mut self, _: usize, receipt: Option<Receipt>) {
        self.memory.remember(self.id, receipt, self.now());
    }
}
