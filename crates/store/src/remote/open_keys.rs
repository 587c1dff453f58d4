//! A group's keys while it is being decided: decoded from their values, and then encoded again.

use std::time::Duration;

use limiter_core::rule::DecodedUsage;
use limiter_core::step::{Ask, Effect, HeldKeys, Now, Op, Receipt, StoredUsage};
use limiter_core::{Answer, Micros, Rule};
use prost::Message;

use super::{Contents, Expected, Job, StoredValue, Terms, Write};
use crate::migration::upgrade_value;

pub(super) struct OpenKey {
    held: Held,
    /// What the store must hold for the verdicts to stand.
    pub(super) expected: Expected,
}

enum Held {
    Usage(Box<dyn DecodedUsage>),
    /// A request id: its receipt and when that is forgotten, if it is remembered.
    Id(Option<(Receipt, Micros)>),
}

/// One job's view of its group's keys, which are all open.
pub(super) struct JobKeys<'a> {
    pub(super) job: &'a Job,
    pub(super) keys: &'a mut [Option<OpenKey>],
    pub(super) now: Now,
}

impl OpenKey {
    /// Decodes a key's usage. It fails if the `value` is live and cannot be read.
    pub(super) fn usage(value: &mut Option<StoredValue>, rule: &Rule, now: Micros) -> Option<Self> {
        let (expected, found) = read::<StoredUsage>(value, Some(rule), now)?;
        let usage = rule.decode_usage(found.as_ref().map(|(usage, _)| usage)).ok()?;
        Some(Self { held: Held::Usage(usage), expected })
    }

    /// A key that is to be reset, whatever it holds.
    pub(super) fn to_reset(rule: &Rule) -> Option<Self> {
        Some(Self {
            held: Held::Usage(rule.decode_usage(None).ok()?),
            expected: Expected::Anything,
        })
    }

    /// An id that cannot be read is as good as forgotten.
    pub(super) fn id(value: &mut Option<StoredValue>, now: Micros) -> Self {
        let (expected, receipt) = read(value, None, now).unwrap_or((Expected::Anything, None));
        Self { held: Held::Id(receipt), expected }
    }

    pub(super) fn is_id(&self) -> bool {
        matches!(self.held, Held::Id(_))
    }

    /// What turns the value `before` into one that holds this.
    pub(super) fn write(&self, before: Option<&StoredValue>, terms: &Terms) -> Write {
        let held = match &self.held {
            Held::Usage(usage) => usage.to_stored().map(|it| (it.encode_to_vec(), it.forget_at())),
            Held::Id(id) => id.map(|(receipt, forget_at)| (receipt.encode_to_vec(), forget_at)),
        };
        let Some((record, forget_at)) = held else {
            return if before.is_some() { Write::Delete } else { Write::Nothing };
        };
        if before
            .and_then(StoredValue::contents)
            .is_some_and(|it| it.record == record && it.forget_at == forget_at)
        {
            return Write::Nothing;
        }
        Write::Put {
            value: StoredValue::new(Contents { token: terms.token, forget_at, record: &record }),
            lifetime: Duration::from(forget_at - terms.now.time) + terms.slack,
        }
    }
}

/// What the store must hold for `value` to be right, and its record with when that is forgotten, if it is live.
/// There is nothing if it cannot be read.
fn read<M: Message + Default>(
    value: &mut Option<StoredValue>,
    rule: Option<&Rule>,
    now: Micros,
) -> Option<(Expected, Option<(M, Micros)>)> {
    let Some(value) = value else { return Some((Expected::New, None)) };
    upgrade_value(value, rule);
    match value.contents()? {
        held if held.forget_at <= now => Some((Expected::New, None)),
        held => Some((
            Expected::Token(held.token),
            Some((M::decode(held.record).ok()?, held.forget_at)),
        )),
    }
}

impl JobKeys<'_> {
    fn usage(&mut self, item: usize) -> Option<&mut dyn DecodedUsage> {
        match &mut self.keys[self.job.items[item].usage.number].as_mut()?.held {
            Held::Usage(usage) => Some(&mut **usage),
            Held::Id(_) => None,
        }
    }

    fn id(&mut self, item: usize) -> Option<&mut Option<(Receipt, Micros)>> {
        match &mut self.keys[self.job.items[item].id.as_ref()?.number].as_mut()?.held {
            Held::Id(id) => Some(id),
            Held::Usage(_) => None,
        }
    }
}

impl HeldKeys for JobKeys<'_> {
    fn item_count(&self) -> usize {
        self.job.items.len()
    }

    fn ask(&self, item: usize) -> &Ask {
        &self.job.calls()[item].ask
    }

    fn now(&self) -> Micros {
        self.now.time
    }

    fn step(&mut self, item: usize, op: Op) -> (Answer, Effect) {
        let (call, now) = (&self.job.calls()[item], self.now);
        let counts = call.may_change_its_key() && !self.job.is_vetoed;
        self.usage(item).map_or_else(
            || (Answer::default(), Effect::None),
            |it| it.step(&call.rule, op, counts, now),
        )
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        let rule = &self.job.calls()[item].rule;
        self.usage(item).into_iter().for_each(|it| it.apply(rule, effect));
    }

    fn is_vetoed(&self) -> bool {
        self.job.is_vetoed
    }

    fn receipt(&mut self, item: usize) -> Option<Receipt> {
        self.id(item)?.map(|(receipt, _)| receipt)
    }

    fn set_receipt(&mut self, item: usize, receipt: Option<Receipt>) {
        let forget_at = self.now() + self.job.calls()[item].policy.settings().id_ttl;
        self.id(item).into_iter().for_each(|it| *it = receipt.map(|receipt| (receipt, forget_at)));
    }
}
