//! A waiter's attempt on its way to a store. If the caller goes meanwhile, what it was granted is given back.

use std::sync::Arc;

use itertools::Itertools;
use limiter_core::pipeline::{Answers, Mode, PendingAnswers, Prepared};
use limiter_core::step;
use tokio::runtime::Handle;

use super::Waiting;

pub(crate) struct Attempt {
    waiting: Arc<Waiting>,
    calls: Vec<Prepared<'static>>,
    /// There are none once they have come.
    pending: Option<PendingAnswers>,
    can_count: bool,
}

impl Attempt {
    pub(super) fn new(
        waiting: &Arc<Waiting>,
        calls: &[Prepared],
        answers: PendingAnswers,
        can_count: bool,
    ) -> Self {
        let calls = calls.iter().map(Prepared::to_static).collect();
        Self { waiting: waiting.clone(), calls, pending: Some(answers), can_count }
    }

    pub(crate) async fn answers(mut self) -> Answers {
        let Some(pending) = &mut self.pending else { return Answers::new() };
        let answers = pending.await;
        self.pending = None;
        answers
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let pending = self.pending.take().filter(|_| self.can_count);
        let (Some(pending), Ok(runtime)) = (pending, Handle::try_current()) else { return };
        let (waiting, calls) = (self.waiting.clone(), std::mem::take(&mut self.calls));
        let give_back = async move {
            let answers = pending.await;
            if step::passes(calls.iter().map(|it| it.ask.role).zip(&answers)) {
                let undoing = calls
                    .iter()
                    .zip(answers.iter().flatten())
                    .filter_map(|(call, it)| call.undoing(it));
                waiting.execute(&undoing.collect_vec(), Mode::Each, None).await;
            }
        };
        self.waiting.giving_back.spawn_on(give_back, &runtime);
    }
}
