//! The daemon's side of `exchange.lua`: one round trip that settles several groups.
//!
//! The arguments are a plan, each key's new value, and the rules that the plan's steps refer to. The plan
//! is one string of packed numbers, which the store takes in faster than many arguments.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use limiter_core::clock::RIDE_OUT;
use limiter_core::policy::Label;
use limiter_core::step::IdDigest;
use limiter_core::{Clock, Micros};
use redis::{Cmd, Value};
use tokio::time::Instant;

use super::Redis;
use super::link::{Connection, Purpose, Replied, Script};
use super::steps::{self, ScriptRules};
use crate::remote::{
    AssumedState, Attempt, CasWrite, Down, Exchanged, Expected, Found, Job, Outcome, RemoteStore,
    StoredValue, Terms, Write,
};

static EXCHANGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&(steps::source() + include_str!("exchange.lua"))));

/// What it costs the store to run one call's steps, beyond reading its key twice.
const STEPS_TIME: Duration = Duration::from_micros(12);
/// A backlog that is too small for that to matter.
const SMALL_BACKLOG: u32 = 32;

/// The script's numbers for a group whose calls it ran.
const READ: i64 = 1;
const WRITTEN: i64 = 2;

/// The server's time, whether that was before the deadline, and a flat list that has, for each group
/// that was not simply confirmed, the place of its first key, its outcome, and what each of its keys
/// held: 1 if that was as expected, 0 if nothing, or else the value.
type Reply = (u64, bool, Vec<Value>);

#[async_trait]
impl RemoteStore for Redis {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str> {
        self.names.usage(namespace, label, key)
    }

    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str> {
        self.names.request_id(key, digest)
    }

    fn is_partitioned(&self) -> bool {
        self.link.is_cluster()
    }

    fn is_up_for(&self, name: &str) -> bool {
        self.has_joined.load(Relaxed) && self.link.is_up_for(name)
    }

    fn timeout(&self) -> Duration {
        self.link.timeout
    }

    async fn exchange(
        &self,
        attempts: &[Attempt],
        terms: &Terms,
        backlog: u32,
    ) -> Result<Exchanged, Down> {
        let keys = attempts.iter().flat_map(|it| &it.assumed.group.keys);
        let keys: Vec<&str> = keys.map(|key| &**key).collect();
        let add_arguments = |command: &mut Cmd, server: &Connection| {
            let deadline = server.clock.now() + terms.slack.into() - terms.decided.elapsed().into();
            // A claimant is back within one round trip, or else has given up.
            let mut plan = start_plan(terms, deadline, self.link.timeout);
            let mut rules = ScriptRules::new(2 + keys.len(), terms.now.time);
            // With a backlog and a near store, a second trip is quicker than steps. A key with one caller
            // is then only looked at on its first trip, by sending none.
            let looks_first = backlog > SMALL_BACKLOG && STEPS_TIME * backlog > server.round_trip();
            for attempt in attempts {
                let AssumedState { group, is_retry, .. } = &attempt.assumed;
                let only_looks = looks_first && !is_retry && group.jobs.len() == 1;
                let jobs = if only_looks { &[] } else { &group.jobs[..] };
                add_group(&mut plan, attempt, jobs, &mut rules);
            }
            command.arg(&plan[..]);
            for it in attempts.iter().flat_map(|it| &it.writes) {
                command.arg(if let Write::Put { value, .. } = &it.write {
                    &value.0[..]
                } else {
                    &[]
                });
            }
            rules.arguments.iter().for_each(|rule| _ = command.arg(&rule[..]));
        };
        let ran = self
            .link
            .run::<Reply>(Purpose::Decisions { backlog }, &EXCHANGE, &keys, add_arguments)
            .await?;
        let Replied { reply: (time, in_time, surprises), queued_for, server } = ran;
        if !in_time {
            server.clock.correct(Micros::new(time), Instant::now());
        }

        let (mut surprises, mut place) = (surprises.into_iter().peekable(), 0);
        let outcomes = attempts.iter().map(|attempt| {
            let is_surprise = surprises.next_if_eq(&Value::Int(place)).is_some();
            place += attempt.writes.len() as i64;
            if !is_surprise {
                return if in_time {
                    Outcome::Confirmed
                } else {
                    Outcome::Lost { found: Vec::new() }
                };
            }
            let outcome = surprises.next();
            let found = surprises.by_ref().take(attempt.writes.len()).map(found).collect();
            match outcome {
                Some(Value::Int(READ)) => Outcome::Stepped { found, wrote: false },
                Some(Value::Int(WRITTEN)) => Outcome::Stepped { found, wrote: true },
                _ => Outcome::Lost { found },
            }
        });
        Ok(Exchanged { outcomes: outcomes.collect(), queued_for })
    }
}

fn found(reply: Value) -> Found {
    match reply {
        Value::Int(1) => Found::AsExpected,
        Value::BulkString(bytes) => Found::Other(Some(StoredValue(bytes.into()))),
        _ => Found::Other(None),
    }
}

fn start_plan(terms: &Terms, deadline: Micros, claim_length: Duration) -> Vec<u8> {
    let Terms { now, slack, token, .. } = *terms;
    let times = [deadline, claim_length.into(), now.time, slack.into(), now.replay_grace, RIDE_OUT];
    times.into_iter().flat_map(|time| (time.get() as f64).to_le_bytes()).chain(token).collect()
}

/// Adds the group's ticket, its size and the length of its steps; then for each key what it is expected
/// to hold and its new lifetime; and then the steps.
fn add_group<'a>(
    plan: &mut Vec<u8>,
    Attempt { assumed, writes, .. }: &Attempt,
    jobs_to_step: &'a [Job],
    rules: &mut ScriptRules<'a>,
) {
    let steps = steps::encode(jobs_to_step, rules);
    plan.extend((assumed.ticket.get() as f64).to_le_bytes());
    plan.extend((writes.len() as u32).to_le_bytes());
    plan.extend(steps.as_ref().map_or(-1, |steps| steps.len() as i32).to_le_bytes());
    for CasWrite { expected, write, .. } in writes {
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
