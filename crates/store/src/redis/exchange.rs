//! The daemon's side of `exchange.lua`: one round trip that settles several groups.
//!
//! The arguments are a plan, and the rules that its steps refer to. The plan is one string of packed numbers and
//! values, which the store takes in faster than many arguments. Some stores also cap how many a command may have.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use limiter_core::clock::RIDE_OUT;
use limiter_core::policy::Label;
use limiter_core::step::IdDigest;
use limiter_core::{Clock, Micros};
use redis::Cmd;
use tokio::time::Instant;

use super::link::{Connection, Purpose, Replied, Script};
use super::reply::{self, RawReply};
use super::steps::{self, ScriptRules};
use super::{Redis, names};
use crate::remote::{
    AssumedState, Attempt, CasWrite, Down, Exchanged, Expected, HEADER, Job, LANE_LIFETIME,
    LARGE_BYTES, LaneId, Outcome, PartitionId, RemoteStore, Report, StoreView, Terms, Turn,
    TurnResult, Write,
};

static EXCHANGE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&(steps::source() + include_str!("exchange.lua"))));

/// What it costs the store to run one call's steps, beyond reading its key twice.
const STEPS_TIME: Duration = Duration::from_micros(12);
/// A backlog that is too small for that to matter.
const SMALL_BACKLOG: u32 = 32;

/// How long a claim lasts beyond its daemon's way there and back. Others wait that long for one that has died.
const CLAIM_TIME: Duration = Duration::from_millis(100);

impl StoreView for Redis {
    fn usage_name(&self, namespace: &str, label: Label, key: &str) -> Arc<str> {
        self.names.usage(namespace, label, key)
    }

    fn id_name(&self, key: &str, digest: IdDigest) -> Arc<str> {
        self.names.request_id(key, digest)
    }

    fn is_erased(&self, name: &str) -> bool {
        let Some((address, _)) = self.names.parse_usage(name) else { return false };
        !self.limiter.memory().keeps_namespace(&address.namespace)
    }

    fn is_partitioned(&self) -> bool {
        self.link.is_partitioned()
    }

    fn partition_of(&self, name: &str) -> PartitionId {
        if self.is_partitioned() { names::slot(name) as PartitionId } else { 0 }
    }

    fn is_up(&self, partition: PartitionId) -> bool {
        self.link.is_up_in(partition.into())
    }

    fn breaks(&self) -> u64 {
        self.link.breaks()
    }

    fn fleet_size(&self) -> u64 {
        self.heartbeat.fleet_size.load(Relaxed).max(1)
    }
}

#[async_trait]
impl RemoteStore for Redis {
    async fn exchange(
        &self,
        turn: &Turn,
        attempts: &[Attempt],
        terms: &Terms,
        backlog: u32,
    ) -> Result<Exchanged, Down> {
        let lane_keys = self.names.lane_and_epoch(self.id, turn.lane, self.is_partitioned());
        let keys =
            keys_of(attempts).chain(lane_keys.iter().map(String::as_str)).collect::<Vec<_>>();
        let arguments = |command: &mut Cmd, server: &Connection| {
            add_arguments(command, server, turn, attempts, terms, backlog)
        };
        let asked = Instant::now();
        let replied = match attempts {
            [] => Some(self.link.run(Purpose::Decisions, &EXCHANGE, &keys, arguments).await?),
            _ => {
                self.link.run_unless_moving(Purpose::Decisions, &EXCHANGE, &keys, arguments).await?
            }
        };
        match replied {
            Some(replied) => self.read_reply(replied, attempts, asked),
            None => self.exchange_without_lane(turn, attempts, terms).await,
        }
    }

    fn announce_reset(&self, name: Arc<str>, time: Micros) {
        self.heartbeat.announce_reset(&name, time);
    }

    async fn remove_lanes(&self, lanes: Vec<LaneId>) {
        let reachable = lanes.into_iter().filter(|it| self.is_up(it.partition));
        let commands = reachable.map(|lane| {
            let [name, _] = self.names.lane_and_epoch(self.id, lane, self.is_partitioned());
            (Arc::from(&*name), redis::cmd("DEL").arg(name).take())
        });
        // Any that stay expire by themselves.
        _ = self.link.ask_each::<()>(commands.collect()).await;
    }
}

impl Redis {
    /// While a cluster has a slot half moved, it runs no script whose keys are on both servers. So each attempt goes by
    /// itself, and leaves no record.
    async fn exchange_without_lane(
        &self,
        turn: &Turn,
        attempts: &[Attempt],
        terms: &Terms,
    ) -> Result<Exchanged, Down> {
        let alone = attempts.chunks(1).map(async |attempt| {
            let (keys, asked) = (keys_of(attempt).collect::<Vec<_>>(), Instant::now());
            let arguments = |command: &mut Cmd, server: &Connection| {
                add_arguments(command, server, turn, attempt, terms, 0)
            };
            let replied = self.link.run(Purpose::Decisions, &EXCHANGE, &keys, arguments).await?;
            match self.read_reply(replied, attempt, asked)?.result {
                TurnResult::Ran(report) => Ok(report),
                TurnResult::OutOfTurn(_) => Err(self.not_understood()),
            }
        });
        let reports = try_join_all(alone.collect::<Vec<_>>()).await?;
        let time = reports.iter().map(|it| it.time).min().unwrap_or_default();
        let report = Report {
            number: 0,
            time,
            outcomes: reports.into_iter().flat_map(|it| it.outcomes).collect(),
        };
        Ok(Exchanged { result: TurnResult::Ran(report), epoch: None, queued_for: Duration::ZERO })
    }

    fn read_reply(
        &self,
        replied: Replied<RawReply>,
        attempts: &[Attempt],
        asked: Instant,
    ) -> Result<Exchanged, Down> {
        let Replied { reply: (head, record, refusal), queued_for, server } = replied;
        let reply = reply::read(&head, &record).ok_or_else(|| self.not_understood())?;
        let fits = |(outcome, attempt): (&Outcome, &Attempt)| match outcome {
            Outcome::Confirmed => true,
            Outcome::Lost { found }
            | Outcome::Stepped { found, .. }
            | Outcome::Refused { found } => found.len() == attempt.writes.len(),
        };
        if let TurnResult::Ran(Report { outcomes, .. }) = &reply.result
            && !(outcomes.len() == attempts.len() && outcomes.iter().zip(attempts).all(fits))
        {
            return Err(self.not_understood());
        }
        server.clock.correct(reply.time, asked);
        if !refusal.is_empty() {
            self.link.note_writing(&refusal);
        }
        Ok(Exchanged { result: reply.result, epoch: reply.epoch, queued_for })
    }

    fn not_understood(&self) -> Down {
        let cause = "its reply to a script cannot be understood";
        self.health.store_errors.report(format_args!("the store failed: {cause}"));
        Down(cause.into())
    }
}

fn keys_of(attempts: &[Attempt]) -> impl Iterator<Item = &str> {
    attempts.iter().flat_map(|it| &it.assumed.group.keys).map(|key| &**key)
}

fn add_arguments(
    command: &mut Cmd,
    server: &Connection,
    turn: &Turn,
    attempts: &[Attempt],
    terms: &Terms,
    backlog: u32,
) {
    let mut plan = start_plan(server, turn, terms, keys_of(attempts).count());
    let mut rules = ScriptRules::new(2, terms.now.time);
    // With a backlog and a near store, a second trip is quicker than steps. A key with one caller
    // is then only looked at on its first trip, by sending none.
    let looks_first = backlog > SMALL_BACKLOG && STEPS_TIME * backlog > server.round_trip();
    for attempt in attempts {
        let AssumedState { group, is_retry, .. } = &attempt.assumed;
        let only_looks = looks_first && !is_retry && group.jobs.len() == 1;
        add_group(&mut plan, attempt, if only_looks { &[] } else { &group.jobs[..] }, &mut rules);
    }
    command.arg(&plan[..]);
    rules.arguments.iter().for_each(|rule| _ = command.arg(&rule[..]));
}

fn start_plan(server: &Connection, turn: &Turn, terms: &Terms, key_count: usize) -> Vec<u8> {
    let Terms { now, slack, token, decided } = *terms;
    let deadline = server.clock.now() + slack.into() - decided.elapsed().into();
    let claim_length = Micros::from(CLAIM_TIME) + server.round_trip().min(slack).into();
    let double = |number: u64| (number as f64).to_le_bytes();
    let times = [deadline, claim_length, now.time, slack.into(), now.replay_grace, RIDE_OUT];
    let mut plan = Vec::with_capacity(128 + 160 * key_count);
    plan.extend(times.map(|time| double(time.get())).as_flattened());
    plan.extend(token);
    plan.extend([LARGE_BYTES, key_count].map(|it| (it as u32).to_le_bytes()).as_flattened());
    plan.extend(
        [turn.last, turn.number, turn.epoch.map_or(0, Micros::get)].map(double).as_flattened(),
    );
    plan.push(turn.is_fence.into());
    plan.extend(LANE_LIFETIME.as_millis().to_string().bytes().chain([0]));
    plan
}

/// Adds the group's ticket, its size and the length of its steps; then for each key what it is expected
/// to hold, its new lifetime and its new value; and then the steps.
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
        let (expects, token, length) = match *expected {
            Expected::New => (0, [0; 8], None),
            Expected::Token(token) => (1, token, None),
            Expected::Anything => (2, [0; 8], None),
            Expected::Large { token, length } => (3, token, Some(length)),
        };
        let (lifetime, value): (f64, [&[u8]; 2]) = match write {
            Write::Nothing => (0.0, Default::default()),
            Write::Delete => (-1.0, Default::default()),
            Write::Append { value } => {
                (-2.0, [&value.0[..HEADER], &value.0[length.unwrap_or(HEADER)..]])
            }
            Write::Put { value, lifetime } => {
                (lifetime.map_or(-3.0, |it| it.as_millis() as f64), [&value.0, &[]])
            }
        };
        plan.push(expects);
        plan.extend(token);
        plan.extend(lifetime.to_le_bytes());
        plan.extend(((value[0].len() + value[1].len()) as u32).to_le_bytes());
        value.iter().for_each(|part| plan.extend_from_slice(part));
        plan.extend(length.into_iter().flat_map(|it| (it as u32).to_le_bytes()));
    }
    plan.extend(steps.unwrap_or_default());
}
