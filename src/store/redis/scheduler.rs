//! The one task that takes jobs to the store.
//!
//! A key has at most one exchange in flight. Jobs that arrive meanwhile are folded into its next
//! one, so contention on a key grows with the daemons and not with the requests.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Shared;
use super::attempt::{Attempt, Decider};
use super::fallback::Failure;
use super::job::Job;
use super::link::Down;
use super::remembered::Remembered;
use super::swap::{self, Found};
use crate::step::Now;
use crate::strategy::Micros;
use crate::text::Quoted;

/// The groups in one script call: enough to spread its cost, and a fraction of a millisecond's work.
const GROUPS_AT_ONCE: usize = 128;
/// The keys of one group, which must fit on Lua's stack.
const MAX_GROUP_KEYS: usize = 4000;

/// The least wait for a key after which a daemon rests it, and the longest rest.
const RESTS: RangeInclusive<Duration> = Duration::from_micros(300)..=Duration::from_millis(2);

/// Something that the scheduler was waiting for has ended.
enum Landed {
    /// An attempt with a ticket before `late` was kept waiting by another daemon.
    Exchange { attempts: Vec<Attempt>, result: Result<Vec<Option<Vec<Found>>>, Down>, late: Micros },
    /// These keys were left alone for a moment, to give another daemon its turn.
    Rested(Vec<Arc<str>>),
}

type Flights<'a> = FuturesUnordered<BoxFuture<'a, Landed>>;

#[derive(Default)]
struct Scheduler {
    remembered: Remembered,
    in_flight: HashSet<Arc<str>>,
    /// Jobs that wait for a key, oldest first, and all of their keys: no later job may pass them.
    parked: Vec<Job>,
    parked_keys: HashSet<Arc<str>>,
}

pub(super) async fn run(shared: &Shared, mut inbox: UnboundedReceiver<Vec<Job>>) {
    let (mut scheduler, mut flights) = (Scheduler::default(), Flights::new());
    loop {
        let (mut jobs, mut arrived) = (Vec::new(), Vec::new());
        tokio::select! {
            biased;
            Some(landed) = flights.next() => {
                scheduler.land(landed, &mut jobs, &flights);
                while let Some(Some(landed)) = flights.next().now_or_never() {
                    scheduler.land(landed, &mut jobs, &flights);
                }
                jobs.append(&mut scheduler.parked);
                scheduler.parked_keys.clear();
            }
            first = inbox.recv() => match first {
                Some(first) => arrived = first,
                None => return,
            },
        }
        let later = std::iter::from_fn(|| inbox.try_recv().ok()).flatten();
        let groups = scheduler.group(shared, jobs.into_iter().chain(arrived).chain(later));

        let (started, now) = (Instant::now(), shared.clock.now());
        let mut attempts = scheduler.decide(shared, groups, now).into_iter().peekable();
        // A cluster takes one slot in a call, and one key in a call can move without disturbing others.
        let at_once = if shared.link.is_cluster() { 1 } else { GROUPS_AT_ONCE };
        while attempts.peek().is_some() {
            flights
                .push(fly(shared, attempts.by_ref().take(at_once).collect(), started, now).boxed());
        }
    }
}

fn slack(shared: &Shared) -> Duration {
    shared.link.timeout + Duration::from_secs(1)
}

/// Sends `attempts`, which were decided at the store's time `now`, in one script call.
async fn fly(shared: &Shared, attempts: Vec<Attempt>, started: Instant, now: Micros) -> Landed {
    let groups: Vec<_> = attempts.iter().map(|it| (it.ticket, &it.swaps[..])).collect();
    let result = swap::exchange(&shared.link, now, &groups).await;
    // Any later, and a key that was live at `now` may have expired before the script saw it.
    let in_time = started.elapsed() < slack(shared);
    let result = result.and_then(|verdicts| in_time.then_some(verdicts).ok_or(Down));
    // One exchange to learn a key's value is usual; a ticket older than that was kept waiting.
    Landed::Exchange { attempts, result, late: now - (started.elapsed() * 2).into() }
}

impl Scheduler {
    /// Gathers the jobs that can go now into groups that share no key, and parks the rest.
    fn group(&mut self, shared: &Shared, jobs: impl Iterator<Item = Job>) -> Vec<Vec<Job>> {
        let (mut groups, mut group_of) =
            (Vec::<Vec<Job>>::new(), HashMap::<Arc<str>, usize>::default());
        let mut joint_keys = 0;
        for job in jobs {
            let names = || job.items.iter().map(|item| &item.redis_key);
            let too_large = job.items.len() > 1 && joint_keys + job.items.len() > MAX_GROUP_KEYS;
            if too_large
                || names().any(|it| self.in_flight.contains(it) || self.parked_keys.contains(it))
            {
                self.parked_keys.extend(names().cloned());
                self.parked.push(job);
                continue;
            }
            let in_use = names().find_map(|name| group_of.get(name).copied());
            if in_use.is_none() && !names().take(1).all(|name| shared.is_up_for(name)) {
                job.fail(Failure::Down);
                continue;
            }
            let home = in_use.unwrap_or(groups.len());
            groups.resize_with(groups.len().max(home + 1), Vec::new);
            for name in names() {
                match group_of.insert(name.clone(), home) {
                    Some(other) if other != home => {
                        let joining = std::mem::take(&mut groups[other]);
                        let moved = joining.iter().flat_map(|job| &job.items);
                        group_of.extend(moved.map(|item| (item.redis_key.clone(), home)));
                        groups[home].extend(joining);
                    }
                    _ => {}
                }
            }
            joint_keys += if job.items.len() > 1 { job.items.len() } else { 0 };
            groups[home].push(job);
        }
        groups
    }

    fn decide(&mut self, shared: &Shared, groups: Vec<Vec<Job>>, now: Micros) -> Vec<Attempt> {
        let replay_grace = shared.limiter.options().replay_grace;
        let mut decider = Decider {
            remembered: &mut self.remembered,
            now: Now { time: now, replay_grace, last_step_back: Micros::ZERO },
            slack: slack(shared),
            unreadable: Vec::new(),
        };
        let attempts: Vec<_> =
            groups.into_iter().filter_map(|group| decider.decide(group)).collect();
        for job in decider.unreadable {
            let names: Vec<_> =
                job.items.iter().take(3).map(|it| Quoted(&it.redis_key).to_string()).collect();
            shared.health.unreadable_values.report(format_args!(
                "the store holds a value that cannot be read at {}; ResetKey removes it",
                names.join(" or ")
            ));
            job.fail(Failure::Unreadable);
        }
        self.in_flight.extend(attempts.iter().flat_map(|it| &it.swaps).map(|it| it.name.clone()));
        if self.in_flight.is_empty() {
            // No landing is coming that would wake them.
            let parked = std::mem::take(&mut self.parked);
            self.parked_keys.clear();
            if !parked.is_empty() {
                let groups = self.group(shared, parked.into_iter());
                return self.decide(shared, groups, now);
            }
        }
        attempts
    }

    /// Replies to the jobs that won or failed, and puts those that lost in `again`.
    fn land(&mut self, landed: Landed, again: &mut Vec<Job>, flights: &Flights) {
        let (attempts, mut verdicts, late) = match landed {
            Landed::Exchange { attempts, result, late } => {
                (attempts, result.ok().map(Vec::into_iter), late)
            }
            Landed::Rested(names) => {
                return names.iter().for_each(|name| _ = self.in_flight.remove(name));
            }
        };
        for attempt in attempts {
            let verdict = verdicts.as_mut().and_then(Iterator::next);
            let (names, waited) =
                (attempt.swaps.iter().map(|it| &it.name), Duration::from(late - attempt.ticket));
            if matches!(verdict, Some(None)) && waited >= *RESTS.start() {
                // Whoever it waited for is further away, and would else get fewer turns.
                let names = names.cloned().collect();
                flights.push(
                    tokio::time::sleep(waited.min(*RESTS.end()))
                        .map(|()| Landed::Rested(names))
                        .boxed(),
                );
            } else {
                names.for_each(|name| _ = self.in_flight.remove(name));
            }
            match verdict {
                Some(None) => attempt.won(&mut self.remembered),
                Some(Some(found)) => again.extend(attempt.lost(found, &mut self.remembered)),
                None => attempt.jobs.into_iter().for_each(|job| job.fail(Failure::Down)),
            }
        }
    }
}
