//! An all-or-nothing batch whose keys lie in several partitions of the store, as on a cluster.
//!
//! It is built from ordinary calls: a dry run of the whole batch, then each user key's part as a batch of its
//! own, and refunds or releases if another caller got in between. Nobody can get in the way of charges and refunds, so
//! once their dry run has passed, every part is counted.

use foldhash::HashMap;
use futures_util::future::join_all;
use itertools::Itertools;
use limiter_core::pipeline::{Answers, Mode, Prepared};
use limiter_core::step::{self, Ask, BatchRole, IdUse};
use limiter_core::{Error, Reason};

use super::calls::Admitted;
use super::job::{Calls, Wishes};

struct BatchInParts {
    store: Admitted,
    calls: Calls,
    is_vetoed: bool,
}

/// Runs the batch in a task of its own, so that a caller who hangs up cannot leave it half counted.
pub(super) fn start(store: Admitted, calls: Calls, mode: Mode) -> impl Future<Output = Answers> {
    let (tracker, count) = (store.usage.0.batches_in_parts.clone(), calls.len());
    let task = tracker.spawn(BatchInParts { store, calls, is_vetoed: mode == Mode::Vetoed }.run());
    async move { task.await.unwrap_or_else(|cause| vec![Err(Error::cut_short(cause)); count]) }
}

impl BatchInParts {
    async fn run(self) -> Answers {
        let (calls, mut counted) = (&self.calls, vec![false; self.calls.len()]);
        let mut answers = self.try_all().await;
        // What counts even in a denied batch has been counted by now.
        let is_settled =
            |place: &usize| calls[*place].ask.dry_run || calls[*place].ask.counts_if_denied();
        let unsettled = (0..calls.len()).filter(|place| !is_settled(place));
        let parts = unsettled.into_group_map_by(|place| &*calls[*place].key).into_values();
        if !self.is_vetoed && !self.passes(&answers) {
            // A try that lacks room starts a lockout's block only if it is made for real.
            let lacks_room = |place: usize| {
                answers[place].as_ref().is_ok_and(|it| it.reason == Some(Reason::OverLimit))
            };
            let mut keys = self.keys();
            keys.retain(|key| {
                !is_settled(&key[0])
                    && calls[key[0]].rule.blocks()
                    && key.iter().any(|it| lacks_room(*it))
            });
            join_all(keys.iter().map(|places| self.execute(places, |ask| ask))).await;
        }
        // A paced slot cannot be given back, so those are taken last.
        let (paced, plain): (Vec<_>, Vec<_>) =
            parts.partition(|part| part.iter().any(|it| calls[*it].rule.paces()));
        for parts in [plain, paced] {
            if !self.passes(&answers) {
                break;
            }
            let counting = parts.iter().map(|part| self.execute(part, within_part));
            for (part, counts) in parts.iter().zip(join_all(counting).await) {
                let roles = part.iter().map(|place| within_part(calls[*place].ask).role);
                let part_passed = step::passes(roles.zip(&counts));
                for (&place, answer) in part.iter().zip(counts) {
                    counted[place] = part_passed;
                    answers[place] = answer;
                }
            }
        }
        if !self.passes(&answers) && calls.iter().any(|it| it.ask.op.action.has_verdict()) {
            self.undo(&counted, &mut answers).await;
        }
        answers
    }

    /// The places of the calls for each policy and key.
    fn keys(&self) -> Vec<Vec<usize>> {
        step::items_by_key(self.calls.iter().map(|call| call.ask))
    }

    fn passes(&self, answers: &Answers) -> bool {
        !self.is_vetoed && step::passes(self.calls.iter().map(|it| it.ask.role).zip(answers))
    }

    /// Decides the calls at these `places` as one batch, each with the ask that `adjust` makes of its own.
    fn execute<F: Fn(Ask) -> Ask>(
        &self,
        places: &[usize],
        adjust: F,
    ) -> impl Future<Output = Answers> + use<F> {
        let calls = places
            .iter()
            .map(|it| Prepared { ask: adjust(self.calls[*it].ask), ..self.calls[*it].clone() });
        let calls: Calls = calls.collect();
        let must_count = calls.iter().all(|it| !it.ask.op.action.has_verdict() && !it.ask.dry_run);
        self.store.execute(calls, Wishes { must_count, ..Wishes::new(Mode::AllOrNothing) })
    }

    /// A dry run of each policy and key by itself.
    async fn try_all(&self) -> Answers {
        let dry_run = |ask: Ask| Ask {
            dry_run: ask.dry_run || self.is_vetoed || !ask.counts_if_denied(),
            ..ask
        };
        let keys = self.keys();
        let tried = join_all(keys.iter().map(|places| self.execute(places, dry_run))).await;
        let placed = keys.iter().flatten().zip(tried.into_iter().flatten());
        placed.sorted_by_key(|(place, _)| **place).map(|(_, answer)| answer).collect()
    }

    /// Gives back what the calls whose parts were `counted` have counted, and forgets its ids. A refund also lifts any
    /// block that its try started. Each item that fitted reports its key as it then stands.
    async fn undo(&self, counted: &[bool], answers: &mut Answers) {
        let undoing = itertools::izip!(&*self.calls, &*answers, counted).filter_map(
            |(call, answer, counted)| {
                let answer = answer.as_ref().ok()?;
                let mut undoing = call.undoing(answer).filter(|_| *counted);
                // A paced slot stays booked, and only its id is forgotten.
                undoing
                    .iter_mut()
                    .filter(|it| it.rule.paces())
                    .for_each(|it| it.ask.op = it.ask.op.look());
                let look = Ask { op: call.ask.op.look(), id: IdUse::None, ..call.ask };
                Some(undoing.unwrap_or_else(|| Prepared { ask: look, ..call.clone() }))
            },
        );
        let undoing: Calls = undoing.collect();
        let wishes = Wishes { must_count: true, ..Wishes::new(Mode::Each) };
        let standings = self.store.execute(undoing.clone(), wishes).await;
        // A key stands as its last refund left it.
        let by_key = undoing
            .iter()
            .zip(standings)
            .filter_map(|(call, it)| Some((call.ask.key_number, it.ok()?)));
        let by_key: HashMap<_, _> = by_key.collect();
        for (call, answer) in self.calls.iter().zip(answers) {
            if let (Ok(answer), Some(standing)) = (answer, by_key.get(&call.ask.key_number))
                && answer.fits()
            {
                answer.report_as(standing);
            }
        }
    }
}

/// Whether any one of several alternatives is allowed is for the whole batch to say, not for one part.
fn within_part(ask: Ask) -> Ask {
    Ask {
        role: if ask.role == BatchRole::Alternative { BatchRole::Ignored } else { ask.role },
        ..ask
    }
}
