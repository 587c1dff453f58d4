//! Keeping calls from overtaking those who wait. Every call passes here on its way to the storage.
//!
//! A call that must not go yet is still decided, as a dry run. That tells how its key stands, and whether it only
//! repeats a request id.

use std::borrow::Cow;

use foldhash::HashMap;

use super::line::Turn;
use super::{MAX_WAIT, Queue, Ticket};
use crate::pipeline::{Answers, Mode, Prepared};
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, BatchRole, Reason};
use crate::strategy::Micros;

/// A call that does not wait comes after all that do.
const NEWCOMER: Ticket = Ticket(u64::MAX);
const SHORTEST_GUESS: Micros = Micros::new(1000);

/// Calls as the storage is to decide them.
pub struct Admitted<'a> {
    pub calls: Vec<Prepared<'a>>,
    pub mode: Mode,
    pub corrections: Corrections,
}

/// What turns the storage's answers into those for the calls as they were made.
pub struct Corrections {
    by_call: Vec<(usize, Correction)>,
    /// In an all-or-nothing batch, the calls that have something to count.
    together: Vec<usize>,
}

enum Correction {
    /// Those ahead may take about this long.
    Behind(Micros),
    /// The rule was lowered from this limit, and from the first of these windows to the second.
    Lowered(u64, [Micros; 2]),
}

impl<A> Queue<A> {
    /// Holds `calls` to their turns, given their `ticket` if they are a waiter's. It gives nothing if they may go as they are.
    pub fn admit<'a>(
        &self,
        calls: &[Prepared<'a>],
        mode: Mode,
        ticket: Option<Ticket>,
    ) -> Option<Admitted<'a>> {
        let (mut adjusted, mut by_call) = (Cow::Borrowed(calls), Vec::new());
        let slots =
            if ticket.is_some() { ceilings_with_no_delay(calls) } else { HashMap::default() };
        for (place, call) in calls.iter().enumerate() {
            let rule = &call.rule;
            match self.turn_of(call, ticket.unwrap_or(NEWCOMER)) {
                Turn::Go { reserved } => {
                    let slot = slots.get(&call.ask.key_number).copied();
                    let left_over = (reserved > 0).then(|| rule.limit() - reserved);
                    let ceiling =
                        slot.into_iter().chain(left_over).min().filter(|it| *it < rule.limit());
                    if let Some(lowered) = ceiling.and_then(|it| rule.with_ceiling(it)) {
                        by_call.push((
                            place,
                            Correction::Lowered(rule.limit(), [rule.window(), lowered.window()]),
                        ));
                        adjusted.to_mut()[place].rule = Cow::Owned(lowered);
                    }
                }
                Turn::Behind { cost_ahead } => {
                    by_call.push((place, Correction::Behind(time_to_refill(rule, cost_ahead))));
                    adjusted.to_mut()[place].ask.dry_run |= mode == Mode::Each;
                }
            }
        }
        let Cow::Owned(adjusted) = adjusted else { return None };
        let together =
            (0..calls.len()).filter(|it| mode != Mode::Each && spends(&calls[*it])).collect();
        let corrections = Corrections { by_call, together };
        let mode = if mode != Mode::Each && corrections.holds_back() { Mode::Vetoed } else { mode };
        Some(Admitted { calls: adjusted, mode, corrections })
    }

    fn turn_of(&self, call: &Prepared, ticket: Ticket) -> Turn {
        let free = Turn::Go { reserved: 0 };
        let Some(line) = self.line(call.policy.namespace(), &call.key) else { return free };
        let (rank, Ask { op, role, dry_run, .. }) = (self.rank(ticket, call.priority), call.ask);
        let takes_turns = spends(call) && role != BatchRole::Ignored;
        let turn = if takes_turns { line.turn(rank, op.cost, call.rule.limit()) } else { free };
        if op.action.spends() && !dry_run && matches!(turn, Turn::Go { .. }) {
            line.note_passing(rank, op.cost);
        }
        turn
    }
}

/// At the rule's average rate. No waiter stays for longer than the longest wait.
fn time_to_refill(rule: &Rule, cost: u64) -> Micros {
    let micros =
        u128::from(cost) * u128::from(rule.window().get()) / u128::from(rule.limit().max(1));
    Micros::new(micros.try_into().unwrap_or(u64::MAX)).clamp(SHORTEST_GUESS, MAX_WAIT)
}

fn spends(call: &Prepared) -> bool {
    call.ask.op.action == Action::Allow && call.ask.op.cost > 0
}

/// For a batch over several keys: by number, each paced key with a ceiling that is just the batch's cost. It then fits
/// only once it needs no delay. With one, it would go ahead later than its other keys had counted it.
fn ceilings_with_no_delay(calls: &[Prepared]) -> HashMap<u16, u64> {
    let (mut ceilings, has_several_keys) =
        (HashMap::default(), calls.iter().any(|it| it.ask.key_number > 0));
    for call in calls
        .iter()
        .filter(|it| has_several_keys && it.rule.paces() && it.ask.role != BatchRole::Ignored)
    {
        let sum: &mut u64 = ceilings.entry(call.ask.key_number).or_default();
        *sum = sum.saturating_add(call.ask.op.cost);
    }
    ceilings
}

impl Corrections {
    /// Whether it is not yet the turn of some call.
    pub fn holds_back(&self) -> bool {
        self.by_call.iter().any(|(_, it)| matches!(it, Correction::Behind(_)))
    }

    pub fn apply(&self, mut answers: Answers) -> Answers {
        // A repeat takes nothing, so it need not wait. But its batch must not pass with other calls uncounted.
        let are_repeats =
            self.together.iter().all(|it| answers[*it].as_ref().is_ok_and(|it| it.duplicate));
        for (place, correction) in &self.by_call {
            let Ok(answer) = &mut answers[*place] else { continue };
            match *correction {
                Correction::Behind(_) if answer.duplicate && are_repeats => {}
                Correction::Behind(guess) => put_behind(answer, guess),
                Correction::Lowered(limit, [window, lowered]) => {
                    answer.limit = limit;
                    answer.window = if answer.window == lowered { window } else { answer.window };
                }
            }
        }
        answers
    }
}

fn put_behind(answer: &mut Answer, guess: Micros) {
    // A denial that waiting cannot help stays as it is.
    if answer.allowed || answer.retry_after.is_some() {
        let retry_after = answer.retry_after.unwrap_or_default() + guess;
        (answer.allowed, answer.reason) = (false, Some(Reason::OverLimit));
        (answer.remaining, answer.delay) = (0, Micros::ZERO);
        (answer.retry_after, answer.behind_waiters) = (Some(retry_after), Some(guess));
        answer.available_after = answer.available_after + guess;
    }
}
