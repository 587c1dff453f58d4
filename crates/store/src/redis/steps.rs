//! The daemon's side of `steps.lua`: putting the strategies' scripts together, and writing out a
//! group's calls for them.
//!
//! Where the script cannot count, the daemon writes by compare-and-set, oldest ticket first. That is as exact, but the
//! wait on a busy key grows with the fleet. It happens for:
//!
//! - a strategy with no script, and a large value;
//! - a reset, a credit, a refund under a sliding log, a repeated request id, and usage from an outage;
//! - a key's first count in a calendar period, and a bucket's first count at another rate;
//! - a call with an id that crosses a threshold, and with thresholds any such call under `lockout` or `concurrency`;
//! - a key of which only some calls bring their own time;
//! - undoing an item that has an id, in a batch across a cluster's slots;
//! - numbers that Lua cannot hold exactly. For a rate of n tokens in d seconds, that starts at 9·10⁹ ÷ d tokens in use.

use std::fmt::Write;

use foldhash::HashMap;
use itertools::Itertools;
use limiter_core::pipeline::Prepared;
use limiter_core::rule::Rule;
use limiter_core::step::{self, Action, Ask, BatchRole, IdUse};
use limiter_core::strategy::{self, Algorithm, AlgorithmList, LeaseId, Micros};

use crate::remote::{Item, Job};

/// Lua that defines `load_steps`. Each file becomes a function, and none is run until it is needed.
pub(super) fn source() -> String {
    struct Scripts(String);

    impl AlgorithmList for Scripts {
        fn add<A: Algorithm>(&mut self) {
            if let Some(script) = A::SCRIPT {
                _ = writeln!(self.0, "['{}'] = function(...)\n{}end,", A::NAME, script.source);
            }
        }
    }

    let mut scripts = Scripts(String::new());
    strategy::add_built_in(&mut scripts);
    format!(
        "local function load_steps(terms)
           local numbers = (function()\n{}end)()
           return (function(...)\n{}end)(numbers, {{\n{}}}, terms)
         end\n",
        include_str!("numbers.lua"),
        include_str!("steps.lua"),
        scripts.0
    )
}

/// The rules that one exchange's steps refer to. Each is sent once, as an argument of its own.
pub(super) struct ScriptRules<'a> {
    /// The place in ARGV of the first.
    first_argument: usize,
    /// The time of the calls that bring none.
    now: Micros,
    /// The latest that was asked for, with its time and place. Most calls are under the same one.
    latest: Option<(&'a Rule, Micros, usize)>,
    places: HashMap<Vec<u8>, usize>,
    pub(super) arguments: Vec<Vec<u8>>,
}

impl<'a> ScriptRules<'a> {
    pub(super) fn new(first_argument: usize, now: Micros) -> Self {
        Self {
            first_argument,
            now,
            latest: None,
            places: HashMap::default(),
            arguments: Vec::new(),
        }
    }

    /// The place in ARGV of the call's rule, if that has a script.
    fn place_of(&mut self, Prepared { rule, ask, .. }: &'a Prepared) -> Option<usize> {
        let time = ask.op.caller_time.unwrap_or(self.now);
        if let Some((latest, at, place)) = self.latest
            && latest.is_clone_of(rule)
            && at == time
        {
            return Some(place);
        }
        let numbers = rule.script_numbers(time)?.into_iter().flat_map(f64::to_le_bytes);
        let argument = rule.name().bytes().chain([0, rule.paces().into()]).chain(numbers).collect();
        let place = *self.places.entry(argument).or_insert_with_key(|argument| {
            self.arguments.push(argument.clone());
            self.first_argument + self.arguments.len() - 1
        });
        self.latest = Some((&**rule, time, place));
        Some(place)
    }
}

/// The steps for `jobs`. There are none if one of them needs the daemon to decide.
///
/// Jobs that cannot change a key are left out, so those take one round trip under any strategy.
pub(super) fn encode<'a>(jobs: &'a [Job], rules: &mut ScriptRules<'a>) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    for repeats in jobs.chunk_by(|earlier, job| job.repeats(earlier)) {
        let job = repeats.first()?;
        let calls = job.calls();
        if job.deltas().is_some() {
            return None;
        }
        if job.is_vetoed() || !calls.iter().any(Prepared::may_change_its_key) {
            continue;
        }
        let keys = step::items_by_key(calls.iter().map(|call| call.ask));
        // Charges and refunds cannot deny each other, and each must see those before it.
        let together =
            if calls.iter().any(|it| it.ask.op.action.has_verdict()) { keys.len() } else { 1 };
        // The daemon looks at a refund's key again at the end, which could bring it back from a later charge's time.
        let timing = |(item, call): (&Item, &Prepared)| {
            (item.usage.number, call.ask.op.caller_time.is_some())
        };
        if together < keys.len()
            && !job.items.iter().zip(calls).map(timing).unique().map(|(key, _)| key).all_unique()
        {
            return None;
        }
        for keys in keys.chunks(together) {
            out.extend(u32::try_from(repeats.len()).ok()?.to_le_bytes());
            out.extend(u16::try_from(keys.len()).ok()?.to_le_bytes());
            for places in keys {
                let items = places.iter().map(|place| (&job.items[*place], &calls[*place]));
                encode_key(items, calls.len() == 1, rules, &mut out)?;
            }
        }
    }
    Some(out)
}

/// One job's items for one key, as one call: with the cost that has no id, and then each id with its own.
fn encode_key<'a>(
    items: impl Iterator<Item = (&'a Item, &'a Prepared<'static>)> + Clone,
    is_alone: bool,
    rules: &mut ScriptRules<'a>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (Item { usage, refunded, .. }, first) = items.clone().next()?;
    let ids =
        items.clone().filter_map(|(item, call)| Some((item.beside.as_ref()?, call.ask.op.cost)));
    let cost = items
        .clone()
        .find(|(item, _)| item.beside.is_none())
        .map_or(0, |(_, call)| call.ask.op.cost);
    out.extend(u32::try_from(usage.number).ok()?.to_le_bytes());
    out.extend(u32::try_from(rules.place_of(first)?).ok()?.to_le_bytes());
    encode_ask(first.ask, cost, is_alone, out)?;
    let id_count = u16::try_from(ids.clone().count()).ok()?;
    out.extend(
        id_count.to_le_bytes().into_iter().chain(first.ask.op.tier.text().bytes()).chain([0]),
    );
    if first.rule.leases() {
        out.extend(first.ask.op.lease.map_or(0, LeaseId::bits).to_le_bytes());
    }
    let ttl = first.id_ttl();
    for (key, cost) in ids {
        out.extend(u32::try_from(key.number).ok()?.to_le_bytes());
        out.extend([cost as f64, ttl.get() as f64].into_iter().flat_map(f64::to_le_bytes));
    }
    if let Some(refunded) = refunded {
        for key in &**refunded {
            out.extend(u32::try_from(key.number).ok()?.to_le_bytes());
        }
    } else if id_count > 0 {
        let thresholds =
            first.policy.settings().thresholds.under(first.threshold_base.unwrap_or(0));
        out.push(thresholds.len().try_into().ok()?);
        out.extend(thresholds.flat_map(|(_, usage)| (usage as f64).to_le_bytes()));
    }
    Some(())
}

/// The `cost` is that of the key's item which has no id, or 0. The numbers are those of `steps.lua`.
fn encode_ask(ask: Ask, cost: u64, is_alone: bool, out: &mut Vec<u8>) -> Option<()> {
    let op = ask.op;
    let judged = match (op.action, is_alone) {
        // A hit that stands alone counts whatever its verdict is, unless its key is in a block.
        (Action::Charge, _) | (Action::Hit, true) => 1,
        (Action::Allow, _) => 2,
        (Action::Hit, _) => 3,
        _ => 0,
    };
    let role = match ask.role {
        BatchRole::Ignored => 0,
        BatchRole::Alternative => 1,
        BatchRole::Required => 2,
    };
    let (effect, charged_at) = match op.action {
        _ if matches!(ask.id, IdUse::Undo(_)) => return None,
        _ if ask.dry_run => (0, None),
        Action::Look | Action::Inspect => (0, None),
        Action::Allow | Action::Charge => (1, None),
        Action::Refund { charged_at } => (2, charged_at),
        Action::Hit => (3, None),
        Action::Renew => (4, None),
        Action::Release => (5, None),
        Action::Credit { .. } | Action::Reset => return None,
    };
    out.extend([judged, role, effect]);
    let time = |time: Option<Micros>| time.map_or(-1.0, |it| it.get() as f64);
    let numbers = [cost as f64, time(op.caller_time), time(charged_at)];
    out.extend(numbers.into_iter().flat_map(f64::to_le_bytes));
    Some(())
}

#[cfg(test)]
mod tests;
