//! A group's Redis keys while it is being decided: decoded from their values, and then encoded again.

use std::time::Duration;

use super::attempt::{Expected, Terms, Write};
use super::job::Item;
use super::value::{Contents, Stored};
use crate::rule::{Decoded, Rule};
use crate::step::{Decision, Effect, IdStorage, Now, Op, Receipt, Storage};
use crate::strategy::{Lease, Micros};

pub(super) struct OpenKey {
    held: Held,
    /// `None` if it holds usage that cannot be read, and no call has reset the key.
    pub(super) expected: Option<Expected>,
}

enum Held {
    Usage(Box<dyn Decoded>),
    /// A request id: its receipt and when that is forgotten, if it is remembered.
    Id(Option<(Receipt, Micros)>),
}

/// One job's view of its group's keys.
pub(super) struct JobKeys<'a> {
    pub(super) items: &'a [Item],
    pub(super) keys: &'a mut [Option<OpenKey>],
    pub(super) now: Now,
    pub(super) vetoed: bool,
}

impl OpenKey {
    pub(super) fn usage(value: Option<&Stored>, rule: &Rule, now: Micros) -> Self {
        let mut usage = rule.new_value();
        let expected = expect(value, now, |held| usage.decode(held.usage).ok());
        Self { held: Held::Usage(usage), expected }
    }

    /// An id that cannot be read is as good as forgotten.
    pub(super) fn id(value: Option<&Stored>, now: Micros) -> Self {
        let mut receipt = None;
        let expected = expect(value, now, |held| {
            receipt = Some((Receipt::decode(held.usage)?, held.forget_at));
            Some(())
        });
        Self { held: Held::Id(receipt), expected: expected.or(Some(Expected::Anything)) }
    }

    pub(super) fn is_id(&self) -> bool {
        matches!(self.held, Held::Id(_))
    }

    /// What turns the value `before` into one that holds this.
    pub(super) fn write(&self, before: Option<&Stored>, terms: &Terms) -> Write {
        let held_before = before.and_then(Stored::contents).map(|it| (it.usage, it.forget_at));
        let mut bytes = Vec::with_capacity(held_before.map_or(0, |(usage, _)| usage.len()) + 48);
        let forget_at = match &self.held {
            Held::Usage(usage) => usage.encode(&mut bytes),
            Held::Id(id) => id.map(|(receipt, forget_at)| {
                receipt.encode(&mut bytes);
                forget_at
            }),
        };
        match forget_at {
            None if before.is_none() => Write::Nothing,
            None => Write::Delete,
            Some(forget_at) if held_before == Some((&bytes, forget_at)) => Write::Nothing,
            Some(forget_at) => Write::Put {
                value: Stored::new(Contents { token: terms.token, forget_at, usage: &bytes }),
                lifetime: Duration::from(forget_at - terms.now.time) + terms.slack,
            },
        }
    }
}

/// What the store must hold for `value` to be right, unless it is live and `read` fails on it.
fn expect(
    value: Option<&Stored>,
    now: Micros,
    read: impl FnOnce(&Contents) -> Option<()>,
) -> Option<Expected> {
    let Some(value) = value else { return Some(Expected::New) };
    match value.contents()? {
        held if held.forget_at <= now => Some(Expected::New),
        held => read(&held).map(|()| Expected::Token(held.token)),
    }
}

impl JobKeys<'_> {
    /// The leases that an inspection of `item` shows, which was decided at the time `at`.
    pub(super) fn leases(&mut self, item: usize, at: Micros) -> Vec<Lease> {
        let (Item { usage, rule, .. }, now) = (&self.items[item], self.now);
        match self.held(usage.number) {
            Some(Held::Usage(usage)) => usage.leases(rule, at, now),
            _ => Vec::new(),
        }
    }

    fn held(&mut self, number: usize) -> Option<&mut Held> {
        self.keys[number].as_mut().map(|key| &mut key.held)
    }
}

impl Storage for JobKeys<'_> {
    fn step(&mut self, item: usize, op: Op) -> (Decision, Effect) {
        let (Item { usage, rule, .. }, now) = (&self.items[item], self.now);
        match self.held(usage.number) {
            Some(Held::Usage(usage)) => usage.step(rule, op, now),
            _ => (Decision::default(), Effect::None),
        }
    }

    fn apply(&mut self, item: usize, effect: Effect) {
        let Item { usage, rule, .. } = &self.items[item];
        if let Some(Held::Usage(usage)) = self.held(usage.number) {
            usage.apply(rule, effect);
        }
    }

    fn vetoes(&self) -> bool {
        self.vetoed
    }
}

impl IdStorage for JobKeys<'_> {
    fn now(&self) -> Micros {
        self.now.time
    }

    fn recall(&mut self, item: usize) -> Option<Receipt> {
        match self.held(self.items[item].id.as_ref()?.0.number)? {
            Held::Id(id) => id.map(|(receipt, _)| receipt),
            Held::Usage(_) => None,
        }
    }

    fn remember(&mut self, item: usize, receipt: Option<Receipt>) {
        let (Some((key, ttl)), now) = (self.items[item].id.as_deref(), self.now()) else { return };
        if let Some(held) = self.held(key.number) {
            *held = Held::Id(receipt.map(|receipt| (receipt, now + *ttl)));
        }
    }
}
