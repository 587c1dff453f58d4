//! The daemon's side of `exchange.lua`: one round trip that settles several groups.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::time::Instant;

use super::attempt::{Attempt, Belief, Expected, Swap, Terms, Write};
use super::steps::{self, Rules};
use super::value::Stored;
use crate::clock::{Clock, RIDE_OUT};
use crate::store::redis::link::{Connection, Down, Link, Purpose, Replied, Script};
use crate::strategy::Micros;

static EXCHANGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&(steps::source() + include_str!("exchange.lua"))));

/// What became of one attempt.
pub(super) enum Outcome {
    /// Its keys were as believed, and it was written.
    Confirmed,
    /// They were not, so the script ran its calls on what it found.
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
        belief
    }
}

/// The server's time, whether that was before the deadline, and for each group that was not simply
/// confirmed: the place of its first key, its outcome, and what was found.
type Reply = (u64, bool, Vec<Value>);

/// Sends `attempts`, which were decided on these `terms` at the moment `decided`.
pub(super) async fn exchange(
    link: &Link,
    terms: &Terms,
    decided: Instant,
    attempts: &[Attempt],
) -> Result<Replied<Vec<Outcome>>, Down> {
    let keys = attempts.iter().flat_map(|it| &it.belief.group.keys);
    let keys: Vec<&str> = keys.map(|key| &**key).collect();
    let add_arguments = |command: &mut Cmd, server: &Connection| {
        let deadline = server.clock.now() + terms.slack.into() - decided.elapsed().into();
        // A claimant is back within one round trip, or else has given up.
        add_terms(command, terms, deadline, link.timeout);
        let mut rules = Rules::new(2 + 3 * keys.len());
        let mut heading = Vec::new();
        attempts.iter().for_each(|attempt| add_keys(command, attempt, &mut rules, &mut heading));
        rules.arguments.iter().for_each(|rule| _ = command.arg(&rule[..]));
    };
    let ran = link.run::<Reply>(Purpose::Decisions, &EXCHANGE, &keys, add_arguments).await?;
    let Replied { reply: (time, in_time, surprises), queued_for, server } = ran;
    if !in_time {
        server.clock.correct(Micros::new(time), Instant::now());
    }

    let surprises: Result<Vec<(usize, u8, Vec<Value>)>, _> =
        surprises.into_iter().map(redis::from_redis_value).collect();
    let surprises = surprises.map_err(|error| Down(error.to_string()))?;
    let (mut surprises, mut place) = (surprises.into_iter().peekable(), 0);
    let outcomes = attempts.iter().map(|attempt| {
        let surprise = surprises.next_if(|(first, ..)| *first == place);
        place += attempt.swaps.len();
        match surprise {
            None if in_time => Outcome::Confirmed,
            None => Outcome::Lost { found: Found::default() },
            Some((_, 0, found)) => Outcome::Lost { found: Found(found) },
            Some((_, outcome, found)) => {
                Outcome::Stepped { found: Found(found), wrote: outcome == 2 }
            }
        }
    });
    Ok(Replied { reply: outcomes.collect(), queued_for, server })
}

fn add_terms(command: &mut Cmd, terms: &Terms, deadline: Micros, claim_length: Duration) {
    let Terms { now, slack, token } = *terms;
    let times = [deadline, claim_length.into(), now.time, slack.into(), now.replay_grace, RIDE_OUT];
    let times = times.into_iter().flat_map(|time| (time.get() as f64).to_le_bytes());
    command.arg(&times.chain(token).collect::<Vec<u8>>()[..]);
}

/// Adds three arguments for each key: a heading, the new value, and its lifetime in milliseconds. The
/// heading says what the key is expected to hold, and the first one goes on to describe the group.
fn add_keys<'a>(
    command: &mut Cmd,
    Attempt { belief, swaps, .. }: &'a Attempt,
    rules: &mut Rules<'a>,
    heading: &mut Vec<u8>,
) {
    for (number, Swap { expected, write }) in swaps.iter().enumerate() {
        let (expects, token) = match expected {
            Expected::New => (0, [0; 8]),
            Expected::Token(token) => (1, *token),
            Expected::Anything => (2, [0; 8]),
        };
        heading.clear();
        heading.push(expects);
        heading.extend(token);
        if number == 0 {
            heading.extend((belief.ticket.get() as f64).to_le_bytes());
            heading.extend((swaps.len() as u32).to_le_bytes());
            let has_steps = heading.len();
            heading.push(1);
            if steps::encode(&belief.group.jobs, rules, heading).is_none() {
                heading.truncate(has_steps);
                heading.push(0);
            }
        }
        command.arg(&heading[..]);
        match write {
            Write::Nothing => command.arg("").arg(0),
            Write::Delete => command.arg("").arg(-1),
            Write::Put { value, lifetime } => {
                command.arg(&value.0[..]).arg(lifetime.as_millis() as u64)
            }
        };
    }
}
