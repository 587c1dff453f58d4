//! What follows from the result of an exchange.

use std::time::Duration;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::partition::{Lane, State, Unanswered};
use super::{Engine, Exchange, Time, weight_of};
use crate::remote::last_seen::Seen;
use crate::remote::outage::{Change, Delta, Source};
use crate::remote::queue::Group;
use crate::remote::{
    Attempt, Down, Exchanged, Job, LaneId, Outcome, Report, StoredValue, Terms, TurnResult,
};

/// How long after a refused write the next write-back waits.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(200);

/// The exchange that an outcome belongs to.
#[derive(Clone, Copy)]
struct Landing<'a> {
    lane: LaneId,
    report: &'a Report,
    /// Whether it had got no answer, so that its calls have been answered and its keys released.
    is_late: bool,
}

impl Engine {
    pub(in crate::remote) fn settle(
        &mut self,
        exchange: Exchange,
        result: Result<Exchanged, Down>,
        now: Time,
    ) {
        let Exchange { turn, attempts, terms, mut lane } = exchange;
        let (id, is_check) = (lane.id.partition, attempts.is_empty());
        self.checks.in_flight -= usize::from(is_check);
        match result {
            Ok(Exchanged { result: TurnResult::Ran(report), epoch, queued_for })
                if report.outcomes.len() == attempts.len() =>
            {
                let partition = self.partition(id);
                partition.epoch = partition.epoch.or(epoch);
                if report.number == turn.number {
                    (lane.last, lane.written_at) = (report.number, report.time);
                }
                let weight = attempts.iter().map(weight_of).sum();
                self.throttle.note_answer(weight, terms.decided, queued_for, now.moment);
                self.end_fence(&mut lane, report.number == turn.number, &terms, now);
                self.conclude(attempts, &terms, (lane.id, report), false, now);
            }
            Ok(Exchanged { result: TurnResult::OutOfTurn(record), epoch, .. }) => {
                attempts.into_iter().for_each(|it| self.take_back(it.assumed.group));
                self.follow_record(&mut lane, record, epoch, now);
            }
            _ if is_check => self.fail_check(id, now),
            _ => {
                for group in attempts.iter().map(|it| &it.assumed.group) {
                    self.queue.release(group);
                    group.jobs.iter().for_each(|job| self.decide_alone(job, now));
                }
                lane.unanswered = Some(Unanswered { number: turn.number, attempts, terms }.into());
                self.partition(id).state = State::Suspect;
            }
        }
        self.return_lane(lane, now);
    }

    /// Acts on what became of each attempt.
    pub(super) fn conclude(
        &mut self,
        attempts: Vec<Attempt>,
        terms: &Terms,
        (lane, mut report): (LaneId, Report),
        is_late: bool,
        now: Time,
    ) {
        let outcomes = std::mem::take(&mut report.outcomes);
        let landing = Landing { lane, report: &report, is_late };
        for (attempt, outcome) in attempts.into_iter().zip(outcomes) {
            let mut to_retry = match outcome {
                Outcome::Confirmed => {
                    self.accept(attempt, landing);
                    continue;
                }
                Outcome::Lost { found } => attempt.assumed.corrected(found),
                Outcome::Stepped { found, wrote } => {
                    let replay = self.decide(attempt.assumed.corrected(found), terms);
                    // The store may only have looked. That settles a denial, but not a count.
                    if wrote || !replay.changes_anything() {
                        self.accept(replay, landing);
                        continue;
                    }
                    replay.assumed
                }
                Outcome::Refused { found } => {
                    let replay = self.decide(attempt.assumed.corrected(found), terms);
                    self.partition(lane.partition).refuses_until =
                        Some(now.moment + PAUSE_AFTER_REFUSAL);
                    match replay.changes_anything() {
                        true => self.decide_refused(replay, landing, now),
                        false => self.accept(replay, landing),
                    }
                    continue;
                }
            };
            if is_late {
                self.cancel_write_backs(&to_retry.group);
            } else {
                to_retry.group.jobs.retain(|job| !job.is_answered());
                self.to_send.push(to_retry);
            }
        }
    }

    /// The store holds what `attempt` wrote, so its verdicts stand, unless others have been given in the meantime.
    fn accept(&mut self, mut attempt: Attempt, landing: Landing) {
        let Landing { lane, report, is_late } = landing;
        self.note_seen(&attempt, attempt.values_after(), report);
        if !is_late {
            self.queue.release(&attempt.assumed.group);
        }
        let has_written = attempt.changes_anything();
        let is_gone: SmallVec<[_; 4]> = attempt.values_after().map(|it| it.is_none()).collect();
        let (mut answers, mut deltas) =
            (attempt.answers.drain(..), attempt.deltas.drain(..).peekable());
        let Group { jobs, keys, .. } = &attempt.assumed.group;
        let remember = |engine: &mut Self, name, delta: Delta| {
            if has_written && report.number > 0 {
                engine.history.add(
                    lane,
                    report.number,
                    name,
                    Delta { source: Source::Landed(report.time), ..delta },
                );
            }
        };
        for (number, job) in jobs.iter().enumerate() {
            if let Some(sent) = job.deltas() {
                sent.iter()
                    .for_each(|delta| remember(self, &job.items[0].usage.name, delta.clone()));
                self.end_write_back(job, true);
                self.start_writing_back();
            }
            let stands = job.answer(answers.by_ref());
            while let Some((_, key, delta)) = deltas.next_if(|(it, ..)| *it == number) {
                // Other daemons would forget the credit and the past periods that such a key keeps.
                if matches!(delta.change, Change::Reset) && is_gone[key] {
                    self.resets.push((keys[key].clone(), report.time));
                }
                if stands {
                    self.shares.note_ids(&delta);
                } else if let Some(inverse) = delta.clone().inverse()
                    // Several jobs may have cancelled each other out.
                    && (has_written || jobs.len() > 1)
                    && !job.caller().is_some_and(|it| it.wishes.stay_counted)
                {
                    self.journal.add_earlier((lane.partition, keys[key].clone()), [inverse]);
                } else if !matches!(delta.change, Change::Credit { .. }) {
                    continue;
                }
                remember(self, &keys[key], delta);
            }
        }
    }

    /// The store has shown what it holds but takes no writes, so the calls get shares of that.
    fn decide_refused(&mut self, replay: Attempt, landing: Landing, now: Time) {
        self.note_seen(&replay, replay.assumed.values.iter().map(Option::as_ref), landing.report);
        let group = &replay.assumed.group;
        if !landing.is_late {
            self.queue.release(group);
        }
        self.cancel_write_backs(group);
        let (mut answers, mut ids) = (&replay.answers[..], HashSet::default());
        for (number, job) in group.jobs.iter().enumerate() {
            // A repeat of an earlier job here is no repeat, since that one was not written.
            let is_first = job
                .items
                .iter()
                .flat_map(|it| &it.beside)
                .filter(|id| !ids.insert(id.number))
                .count()
                == 0;
            match (job.calls(), answers.split_off(..job.calls().len()).unwrap_or_default()) {
                // What the store's own values deny, or show to be a repeat, needs no share.
                ([call], [Ok(answer)])
                    if answer.duplicate && is_first
                        || !(answer.allowed || call.ask.counts_if_denied()) =>
                {
                    let mut answer = answer.clone();
                    answer.degraded = true;
                    if job.answer([Ok(answer)].into_iter())
                        && self.journal.has_room_for(&call.policy.name)
                    {
                        let repeat = replay
                            .deltas
                            .iter()
                            .find(|(it, _, delta)| *it == number && delta.is_repeat);
                        repeat
                            .into_iter()
                            .for_each(|(.., delta)| self.record(job, 0, delta.clone()));
                    }
                }
                _ => self.decide_alone(job, now),
            }
        }
    }

    fn note_seen<'a>(
        &mut self,
        attempt: &Attempt,
        values: impl Iterator<Item = Option<&'a StoredValue>>,
        report: &Report,
    ) {
        let was_reset = attempt.deltas.iter().any(|(.., it)| matches!(it.change, Change::Reset));
        for ((name, write), value) in
            attempt.assumed.group.keys.iter().zip(&attempt.writes).zip(values)
        {
            // Nearly all ids are seen once, so keeping them would only push usage out.
            let Some(rule) = write.rule.clone() else { continue };
            self.last_seen.set(
                name,
                Seen { value: value.cloned(), at: report.time, rule },
                was_reset,
            );
            self.shares.forget(name);
        }
    }

    /// A group was not run. Its calls go back to the head of the queue.
    pub(super) fn take_back(&mut self, group: Group) {
        self.queue.release(&group);
        self.cancel_write_backs(&group);
        self.queue.put_back(group.jobs.into_iter().filter(|job| job.deltas().is_none()));
    }

    pub(super) fn cancel_write_backs(&mut self, group: &Group) {
        group
            .jobs
            .iter()
            .filter(|job| job.deltas().is_some())
            .for_each(|job| self.end_write_back(job, false));
    }

    fn end_write_back(&mut self, job: &Job, taken: bool) {
        self.journal.end_sending(job.place(0), taken);
    }

    /// A check has found the lane's record as it was before the exchange that got no answer, if there is one.
    fn end_fence(&mut self, lane: &mut Lane, is_written: bool, terms: &Terms, now: Time) {
        // A store that takes no writes takes no fence, but an exchange is void once it is old enough.
        let cannot_land = |it: &mut Box<Unanswered>| {
            is_written || terms.decided > it.terms.decided + 2 * it.terms.slack
        };
        if let Some(unanswered) = lane.unanswered.take_if(cannot_land) {
            unanswered.attempts.iter().for_each(|it| self.cancel_write_backs(&it.assumed.group));
        } else if lane.unanswered.is_some() {
            self.fail_check(lane.id.partition, now);
        }
    }
}
