//! The daemon's side of `exchange.lua`: one round trip that settles several groups.
//!
//! The arguments are a plan, each key's new value, and the rules that the plan's steps refer to. The plan
//! is one string of packed numbers, which the store takes in faster than many arguments.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::time::Instant;

use super::attempt::{Attempt, Belief, Expected, Swap, Terms, Write};
use super::job::Job;
use super::steps::{self, Rules};
use super::value::Stored;
use crate::clock::{Clock, RIDE_OUT};
use crate::store::redis::link::{Connection, Down, Link, Purpose, Replied, Script};
use crate::strategy::Micros;

static EXCHANGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&(steps::source() + include_str!("exchange.lua"))));

/// What it costs the store to run one call's steps, beyond reading its key twice.
const STEPS_TIME: Duration = Duration::from_micros(12);
/// A backlog that is too small for that to matter.
const SMALL_BACKLOG: u32 = 32;

/// The script's numbers for a group whose calls it ran.
const READ: i64 = 1;
const WRITTEN: i64 = 2;

/// What became of one attempt.
pub(super) enum Outcome {
    /// Its keys were as believed, and it was written.
    Confirmed,
    /// They were not, so the script ran the steps that it was sent on what it found.
    Stepped { found: Found, wrote: bool },
    /// Nothing was written, and it must be sent again.
    Lost { found: Found },
}

/// What a group's keys held: for each, 1 if it was as believed, 0 if nothing, or else the value.
#[derive(Default)]
pub(super) struct Found(Vec<Value>);

impl Found {
    pub(super) fn correct(self, mut belief: Belief) -> Belief {
        for (believed, found) in belief.values.iter_mut().zip(self.0) {
            match found {
                Value::Int(1) => {}
                Value::BulkString(bytes) => *believed = Some(Stored(bytes.into())),
                _ => *believed = None,
            }
        }
        Belief { is_retry: true, ..belief }
    }
}

/// The server's time, whether that was before the deadline, and a flat list that has, for each group
/// that was not simply confirmed, the place of its first key, its outcome, and what was [`Found`].
type Reply = (u64, bool, Vec<Value>);

/// Sends `attempts`, which were decided on these `terms` at the moment `decided`. The `backlog` is how
/// many calls wait on the store in all.
pub(super) async fn exchange(
    link: &Link,
    terms: &Terms,
    decided: Instant,
    attempts: &[Attempt],
    backlog: u32,
) -> Result<Replied<Vec<Outcome>>, Down> {
    let keys = attempts.iter().flat_map(|it| &it.belief.group.keys);
    let keys: Vec<&str> = keys.map(|key| &**key).collect();
    let add_arguments = |command: &mut Cmd, server: &Connection| {
        let deadline = server.clock.now() + terms.slack.into() - decided.elapsed().into();
        // A claimant is back within one round trip, or else has given up.
        let mut plan = start_plan(terms, deadline, link.timeout);
        let mut rules = Rules::new(2 + keys.len(), terms.now.time);
        // With a backlog and a near store, a second trip is quicker than steps. A key with one caller
        // is then only looked at on its first trip, by sending none.
        let looks_first = backlog > SMALL_BACKLOG && STEPS_TIME * backlog > server.round_trip();
        for attempt in attempts {
            let Belief { group, is_retry, .. } = &attempt.belief;
            let only_looks = looks_first && !is_retry && group.jobs.len() == 1;
            let jobs = if only_looks { &[] } else { &group.jobs[..] };
            add_group(&mut plan, attempt, jobs, &mut rules);
        }
        command.arg(&plan[..]);
        for swap in attempts.iter().flat_map(|it| &it.swaps) {
            command.arg(if let Write::Put { value, .. } = &swap.write {
                &value.0[..]
            } else {
                &[]
            });
        }
        rules.arguments.iter().for_each(|rule| _ = command.arg(&rule[..]));
    };
    let ran =
        link.run::<Reply>(Purpose::Decisions { backlog }, &EXCHANGE, &keys, add_arguments).await?;
    let Replied { reply: (time, in_time, surprises), queued_for, server } = ran;
    if !in_time {
        server.clock.correct(Micros::new(time), Instant::now());
    }

    let (mut surprises, mut place) = (surprises.into_iter().peekable(), 0);
    let outcomes = attempts.iter().map(|attempt| {
        let is_surprise = surprises.next_if_eq(&Value::Int(place)).is_some();
        place += attempt.swaps.len() as i64;
        if !is_surprise {
            return if in_time {
                Outcome::Confirmed
            } else {
                Outcome::Lost { found: Found::default() }
            };
        }
        let outcome = surprises.next();
        let found = Found(surprises.by_ref().take(attempt.swaps.len()).collect());
        match outcome {
            Some(Value::Int(READ)) => Outcome::Stepped { found, wrote: false },
            Some(Value::Int(WRITTEN)) => Outcome::Stepped { found, wrote: true },
            _ => Outcome::Lost { found },
        }
    });
    Ok(Replied { reply: outcomes.collect(), queued_for, server })
}

fn start_plan(terms: &Terms, deadline: Micros, claim_length: Duration) -> Vec<u8> {
    let Terms { now, slack, token } = *terms;
    let times = [deadline, claim_length.into(), now.time, slack.into(), now.replay_grace, RIDE_OUT];
    times.into_iter().flat_map(|time| (time.get() as f64).to_le_bytes()).chain(token).collect()
}

/// Adds the group's ticket, its size and the length of its steps; then for each key what it is expected
/// to hold and its new lifetime; and then the steps.
fn add_group<'a>(
    plan: &mut Vec<u8>,
    Attempt { belief, swaps, .. }: &Attempt,
    jobs_to_step: &'a [Job],
    rules: &mut Rules<'a>,
) {
    let steps = steps::encode(jobs_to_step, rules);
    plan.extend((belief.ticket.get() as f64).to_le_bytes());
    plan.extend((swaps.len() as u32).to_le_bytes());
    plan.extend(steps.as_ref().map_or(-1, |steps| steps.len() as i32).to_le_bytes());
    for Swap { expected, write, .. } in swaps {
        let (expects, token) = match expected {
            Expected::New => (0, [0; 8]),
            Expected::Token(token) => (1, *token),
            Expected::Anything => (2, [0; 8]),
        };
        let lifetime = match write {
            Write::Nothing => 0.0,
            Write::Delete => -1.0,
            Write::Put { lifetime, .. } => lifetime.as_millis() as f64,
        };
        plan.push(expects);
        plan.extend(token);
        plan.extend(lifetime.to_le_bytes());
    }
    plan.extend(steps.unwrap_or_default());
}
