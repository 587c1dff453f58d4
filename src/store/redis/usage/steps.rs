//! The daemon's side of `steps.lua`: putting the strategies' scripts together, and writing out a
//! group's calls for them.

use std::fmt::Write;

use super::job::{Item, Job, Kind};
use crate::rule::Rule;
use crate::step::{Action, Ask, BatchRole};
use crate::strategy::{self, Algorithm, AlgorithmList, Micros};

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
pub(super) struct Rules<'a> {
    /// The place in ARGV of the first.
    first_argument: usize,
    rules: Vec<&'a Rule>,
    pub(super) arguments: Vec<Vec<u8>>,
}

impl<'a> Rules<'a> {
    pub(super) fn new(first_argument: usize) -> Self {
        Self { first_argument, rules: Vec::new(), arguments: Vec::new() }
    }

    /// The rule's place in ARGV, if it has a script.
    fn place_of(&mut self, rule: &'a Rule) -> Option<usize> {
        if let Some(number) = self.rules.iter().rposition(|it| it.is_clone_of(rule)) {
            return Some(self.first_argument + number);
        }
        let numbers = rule.script_numbers()?.into_iter().flat_map(f64::to_le_bytes);
        self.arguments.push(rule.name().bytes().chain([0]).chain(numbers).collect());
        self.rules.push(rule);
        Some(self.first_argument + self.rules.len() - 1)
    }
}

/// The steps for `jobs`. There are none if one of them needs the daemon to decide.
///
/// Jobs that cannot change a key are left out, so those take one round trip under any strategy.
pub(super) fn encode<'a>(jobs: &'a [Job], rules: &mut Rules<'a>) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    for repeats in jobs.chunk_by(|earlier, job| job.repeats(earlier)) {
        let Job { items, kind, .. } = repeats.first()?;
        if *kind == (Kind::AllOrNothing { vetoed: true }) || !items.iter().any(may_change_its_key) {
            continue;
        }
        out.extend(u32::try_from(repeats.len()).ok()?.to_le_bytes());
        out.extend(u16::try_from(items.len()).ok()?.to_le_bytes());
        for item in items {
            out.extend(u32::try_from(item.key_number).ok()?.to_le_bytes());
            out.extend(u32::try_from(rules.place_of(&item.rule)?).ok()?.to_le_bytes());
            encode_ask(item.ask, *kind, &mut out)?;
        }
    }
    Some(out)
}

fn may_change_its_key(Item { ask, rule, .. }: &Item) -> bool {
    !ask.dry_run
        && match ask.op.action {
            Action::Allow => (1..=rule.limit()).contains(&ask.op.cost),
            Action::Hit | Action::Charge => ask.op.cost > 0,
            Action::Refund { .. } | Action::Reset => true,
        }
}

fn encode_ask(ask: Ask, kind: Kind, out: &mut Vec<u8>) -> Option<()> {
    let op = ask.op;
    let (is_judged, role) = match kind {
        // A hit that stands alone counts whatever its verdict is.
        Kind::Single => (op.action == Action::Allow, BatchRole::Ignored),
        Kind::AllOrNothing { .. } => (op.is_judged(), ask.role),
    };
    let role = match role {
        BatchRole::Ignored => 0,
        BatchRole::Alternative => 1,
        BatchRole::Required => 2,
    };
    let (effect, charged_at) = match op.action {
        _ if ask.dry_run => (0, None),
        Action::Allow | Action::Charge => (1, None),
        Action::Refund { charged_at } => (2, charged_at),
        Action::Hit => (3, None),
        Action::Reset => return None,
    };
    out.extend([u8::from(is_judged), role, effect]);
    let time = |time: Option<Micros>| time.map_or(-1.0, |it| it.get() as f64);
    let numbers = [op.cost as f64, time(op.caller_time), time(charged_at)];
    out.extend(numbers.into_iter().flat_map(f64::to_le_bytes));
    Some(())
}

#[cfg(test)]
mod tests;
