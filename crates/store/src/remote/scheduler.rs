//! The one task that takes jobs to the store, and answers them from what comes back.

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use itertools::Itertools;
use limiter_core::step::Now;
use limiter_core::text::Quoted;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::fallback::Failure;
use super::queue::Queue;
use super::throttle::Throttle;
use super::{
    AssumedState, Attempt, Down, Engine, Exchanged, Job, MAX_WAITING, Outcome, Terms, slack,
};

/// The weight of one exchange: enough to spread a script's own cost, and about a millisecond's work.
const EXCHANGE_WEIGHT: usize = 512;
/// The bytes of a value that weigh as much as a call. Only a sliding log has that many.
const BYTES_PER_WEIGHT: usize = 128;

/// An exchange that has ended.
struct Ended {
    attempts: Vec<Attempt>,
    terms: Terms,
    result: Result<Exchanged, Down>,
}

struct Scheduler<'a> {
    engine: &'a Engine,
    queue: Queue,
    throttle: Throttle,
    /// Groups that are in flight as far as the queue knows, and are yet to be decided and sent.
    to_send: Vec<AssumedState>,
}

pub(super) async fn run(engine: &Engine, mut inbox: UnboundedReceiver<Vec<Job>>) {
    let throttle = Throttle::new(engine.store.timeout(), Instant::now());
    let mut scheduler =
        Scheduler { engine, queue: Queue::default(), throttle, to_send: Vec::new() };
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

        let terms = scheduler.terms();
        for attempts in scheduler.next_exchanges(&terms) {
            exchanges.push(async move {
                let backlog = (MAX_WAITING - engine.room.available_permits()) as u32;
                let result = engine.store.exchange(&attempts, &terms, backlog).await;
                Ended { attempts, terms, result }
            });
        }
    }
}

impl Scheduler<'_> {
    fn terms(&self) -> Terms {
        let Engine { clock, limiter, store, .. } = self.engine;
        let replay_grace = limiter.options().replay_grace;
        Terms {
            now: Now { time: clock.now(), replay_grace, ..Now::default() },
            decided: Instant::now(),
            slack: slack(store.timeout()),
            token: fastrand::u64(..).to_le_bytes(),
        }
    }

    /// Decides all that may go to the store now, and divides it into exchanges.
    fn next_exchanges(&mut self, terms: &Terms) -> Vec<Vec<Attempt>> {
        let (engine, now) = (self.engine, terms.decided);
        let groups = self.queue.take(self.throttle.limit(now), |key| engine.store.is_up_for(key));
        self.throttle.note_in_flight(self.queue.weight_in_flight(), now);
        let last_seen = engine.last_seen.lock();
        self.to_send.extend(groups.into_iter().map(|group| {
            let values = group.keys.iter().map(|key| last_seen.get(key)).collect();
            AssumedState { group, values, ticket: terms.now.time, is_retry: false }
        }));
        drop(last_seen);

        // One exchange can reach only one partition.
        let most = if engine.store.is_partitioned() { 0 } else { EXCHANGE_WEIGHT };
        let (mut exchanges, mut weight) = (Vec::<Vec<Attempt>>::new(), 0);
        for assumed in self.to_send.drain(..) {
            let attempt = decide(engine, assumed, terms);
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

    fn settle(&mut self, Ended { attempts, terms, result }: Ended) {
        let Ok(Exchanged { outcomes, queued_for }) = result else {
            let jobs = attempts.into_iter().flat_map(|it| self.queue.release(it.assumed.group));
            return jobs.for_each(|job| job.fail(Failure::Down));
        };
        let weight = attempts.iter().map(weight_of).sum();
        self.throttle.note_answer(weight, terms.decided, queued_for, Instant::now());
        for (attempt, outcome) in attempts.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Confirmed => self.answer(attempt),
                Outcome::Lost { found } => self.to_send.push(attempt.assumed.corrected(found)),
                Outcome::Stepped { found, wrote } => {
                    let replay = decide(self.engine, attempt.assumed.corrected(found), &terms);
                    // The store may only have looked. That settles a denial, but not a count.
                    match replay.changes_anything() && !wrote {
                        true => self.to_send.push(replay.assumed),
                        false => self.answer(replay),
                    }
                }
            }
        }
    }

    /// The store holds what `attempt` wrote, so its verdicts stand.
    fn answer(&mut self, attempt: Attempt) {
        let mut last_seen = self.engine.last_seen.lock();
        let keys = attempt.assumed.group.keys.iter().zip(attempt.values_after());
        // Nearly all ids are seen once, so keeping them would only push usage out.
        for ((key, value), _) in keys.zip(&attempt.writes).filter(|(_, it)| !it.is_id) {
            last_seen.set(key, value);
        }
        drop(last_seen);
        let mut answers = attempt.answers.into_iter().map(Ok);
        for job in self.queue.release(attempt.assumed.group) {
            let count = job.items.len();
            job.reply(answers.by_ref().take(count));
        }
    }
}

fn decide(engine: &Engine, assumed: AssumedState, terms: &Terms) -> Attempt {
    assumed.decide(terms, |job| {
        engine.health.unreadable_values.report(format_args!(
            "the store holds a value that cannot be read at {}; ResetKey removes it",
            job.keys().take(3).map(|key| Quoted(key)).join(" or ")
        ));
        job.fail(Failure::Unreadable);
    })
}

fn weight_of(attempt: &Attempt) -> usize {
    let bytes: usize = attempt.values_after().flatten().map(|value| value.0.len()).sum();
    attempt.assumed.group.weight + bytes / BYTES_PER_WEIGHT
}
