//! The one task that takes jobs to the store, and answers them from what comes back.

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use itertools::Itertools;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::attempt::{Attempt, Belief, Terms};
use super::exchange::{Outcome, exchange};
use super::fallback::Failure;
use super::job::Job;
use super::queue::Queue;
use super::throttle::Throttle;
use crate::clock::Clock;
use crate::step::Now;
use crate::store::redis::Shared;
use crate::store::redis::link::{Down, Replied};
use crate::strategy::Micros;
use crate::text::Quoted;

/// The weight of one exchange: enough to spread a script's own cost, and about a millisecond's work.
const EXCHANGE_WEIGHT: usize = 512;
/// The bytes of a value that weigh as much as a call. Only a sliding log has that many.
const BYTES_PER_WEIGHT: usize = 128;

/// An exchange that has ended.
struct Ended {
    attempts: Vec<Attempt>,
    terms: Terms,
    sent: Instant,
    result: Result<Replied<Vec<Outcome>>, Down>,
}

struct Scheduler<'a> {
    shared: &'a Shared,
    queue: Queue,
    throttle: Throttle,
    /// Groups that are in flight as far as the queue knows, and are yet to be decided and sent.
    to_send: Vec<Belief>,
}

pub(in crate::store::redis) async fn run(shared: &Shared, mut inbox: UnboundedReceiver<Vec<Job>>) {
    let throttle = Throttle::new(shared.link.timeout, Instant::now());
    let mut scheduler =
        Scheduler { shared, queue: Queue::default(), throttle, to_send: Vec::new() };
    let mut exchanges = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = exchanges.next() => scheduler.settle(ended),
            jobs = inbox.recv() => match jobs {
                Some(jobs) => scheduler.queue.add(jobs),
                None => return,
            },
        }
        while let Some(Some(ended)) = exchanges.next().now_or_never() {
            scheduler.settle(ended);
        }
        std::iter::from_fn(|| inbox.try_recv().ok()).for_each(|jobs| scheduler.queue.add(jobs));

        let (sent, terms) = (Instant::now(), scheduler.terms());
        for attempts in scheduler.next_exchanges(&terms, sent) {
            exchanges.push(async move {
                let result =
                    exchange(&shared.link, &terms, sent, &attempts, shared.backlog()).await;
                Ended { attempts, terms, sent, result }
            });
        }
    }
}

impl Scheduler<'_> {
    fn terms(&self) -> Terms {
        let Shared { clock, limiter, link, .. } = self.shared;
        let replay_grace = limiter.options().replay_grace;
        Terms {
            now: Now { time: clock.now(), replay_grace, last_step_back: Micros::ZERO },
            slack: link.slack(),
            token: fastrand::u64(..).to_le_bytes(),
        }
    }

    /// Decides all that may go to the store now, and divides it into exchanges.
    fn next_exchanges(&mut self, terms: &Terms, now: Instant) -> Vec<Vec<Attempt>> {
        let shared = self.shared;
        let groups = self.queue.take(self.throttle.limit(now), |key| shared.is_up_for(key));
        self.throttle.note_in_flight(self.queue.weight_in_flight(), now);
        let last_seen = shared.last_seen.lock();
        self.to_send.extend(groups.into_iter().map(|group| {
            let values = group.keys.iter().map(|key| last_seen.get(key)).collect();
            Belief { group, values, ticket: terms.now.time, is_retry: false }
        }));
        drop(last_seen);

        // A cluster takes only one slot's keys in a script.
        let most = if shared.link.is_cluster() { 0 } else { EXCHANGE_WEIGHT };
        let (mut exchanges, mut weight) = (Vec::<Vec<Attempt>>::new(), 0);
        for belief in self.to_send.drain(..) {
            let attempt = decide(shared, belief, terms);
            let own_weight = weight_of(&attempt);
            weight += own_weight;
            match exchanges.last_mut() {
                Some(attempts) if weight <= most => attempts.push(attempt),
                _ => {
                    exchanges.push(vec![attempt]);
                    weight = own_weight;
                }
            }
        }
        exchanges
    }

    fn settle(&mut self, Ended { attempts, terms, sent, result }: Ended) {
        let Ok(Replied { reply: outcomes, queued_for, .. }) = result else {
            let jobs = attempts.into_iter().flat_map(|it| self.queue.release(it.belief.group));
            return jobs.for_each(|job| job.fail(Failure::Down));
        };
        let weight = attempts.iter().map(weight_of).sum();
        self.throttle.note_answer(weight, sent, queued_for, Instant::now());
        for (attempt, outcome) in attempts.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Confirmed => self.answer(attempt),
                Outcome::Lost { found } => self.to_send.push(found.correct(attempt.belief)),
                Outcome::Stepped { found, wrote } => {
                    let replay = decide(self.shared, found.correct(attempt.belief), &terms);
                    // The script may only have looked. That settles a denial, but not a count.
                    match replay.writes() && !wrote {
                        true => self.to_send.push(replay.belief),
                        false => self.answer(replay),
                    }
                }
            }
        }
    }

    /// The store holds what `attempt` wrote, so its verdicts stand.
    fn answer(&mut self, attempt: Attempt) {
        let mut last_seen = self.shared.last_seen.lock();
        let keys = attempt.belief.group.keys.iter().zip(attempt.values_after());
        // Nearly all ids are seen once, so keeping them would only push usage out.
        for ((key, value), _) in keys.zip(&attempt.swaps).filter(|(_, swap)| !swap.is_id) {
            last_seen.set(key, value);
        }
        drop(last_seen);
        let mut answers = attempt.answers.into_iter().map(Ok);
        for job in self.queue.release(attempt.belief.group) {
            let count = job.items.len();
            job.reply(answers.by_ref().take(count));
        }
    }
}

fn decide(shared: &Shared, belief: Belief, terms: &Terms) -> Attempt {
    belief.decide(terms, |job| {
        shared.health.unreadable_values.report(format_args!(
            "the store holds a value that cannot be read at {}; ResetKey removes it",
            job.keys().take(3).map(|key| Quoted(key)).join(" or ")
        ));
        job.fail(Failure::Unreadable);
    })
}

fn weight_of(attempt: &Attempt) -> usize {
    let bytes: usize = attempt.values_after().flatten().map(|value| value.0.len()).sum();
    attempt.belief.group.weight + bytes / BYTES_PER_WEIGHT
}
