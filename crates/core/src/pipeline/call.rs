//! A call: a request that has been checked and given its rule, as a storage gets it.

use std::borrow::Cow;
use std::sync::Arc;

use crate::policy::{CatalogEntry, Label, Priority, UsageAddress};
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, IdDigest, IdSlot, IdUse, Op, Reason};
use crate::strategy::Micros;

/// How long the request id of a credit is remembered, which is longer than payment services go on retrying.
pub const CREDIT_ID_TTL: Micros = Micros::from_secs(35 * 86_400);

/// A call with all that a storage needs to decide it.
#[derive(Clone)]
pub struct Prepared<'a> {
    pub policy: Cow<'a, Arc<CatalogEntry>>,
    /// For an address, this is its group.
    pub key: Cow<'a, str>,
    pub rule: Cow<'a, Rule>,
    /// That of the key's usage under the rule.
    pub label: Label,
    /// Whether the key has an override, which keeps it a place in memory.
    pub has_override: bool,
    /// The rule's limit has been lowered to its ceiling.
    pub priority: Priority,
    /// If its policy has thresholds: the limit that they are percentages of, which no ceiling lowers.
    pub threshold_base: Option<u64>,
    /// For a refund with a request id: the digests of the calls that it could undo.
    pub refunded: Option<Box<[IdDigest; 2]>>,
    pub ask: Ask,
}

impl<'a> Prepared<'a> {
    /// The call that reports a stored `key` as it stands under `rule`.
    pub fn look(policy: &'a Arc<CatalogEntry>, key: &'a str, rule: Cow<'a, Rule>) -> Self {
        Self {
            policy: Cow::Borrowed(policy),
            key: key.into(),
            label: policy.label_under(&rule, key),
            rule,
            has_override: false,
            priority: Priority::FULL,
            threshold_base: None,
            refunded: None,
            ask: Ask { op: Ask::allow(0).op.look(), ..Ask::allow(0) },
        }
    }

    /// A copy that can outlive its request.
    pub fn to_static(&self) -> Prepared<'static> {
        Prepared {
            policy: Cow::Owned(Arc::clone(&self.policy)),
            key: Cow::Owned(self.key.to_string()),
            rule: Cow::Owned(Rule::clone(&self.rule)),
            label: self.label,
            has_override: self.has_override,
            priority: self.priority,
            threshold_base: self.threshold_base,
            refunded: self.refunded.clone(),
            ask: self.ask,
        }
    }

    /// The call that gives back what this one has counted, and forgets its id, if its `answer` counted anything.
    pub fn undoing(&self, answer: &Answer) -> Option<Self> {
        // An outage may allow a call that has a reason, and that is counted too.
        let has_counted =
            answer.fits() || answer.allowed && answer.reason == Some(Reason::StoreDown);
        let action = match answer.lease {
            _ if !has_counted || answer.duplicate || self.ask.op.cost == 0 => return None,
            Some(_) => Action::Release,
            None => Action::Refund { charged_at: Some(answer.decided_at) },
        };
        let (op, id) = (Op { action, lease: answer.lease, ..self.ask.op }, self.ask.id.digest());
        Some(Self {
            ask: Ask { op, id: id.map_or(IdUse::None, IdUse::Undo), ..self.ask },
            ..self.clone()
        })
    }

    /// Where its key's usage is kept.
    pub fn address(&self) -> UsageAddress {
        self.policy.address(self.label)
    }

    /// Whether it is the kind of call that changes its key, and does not only look.
    pub fn may_change_its_key(&self) -> bool {
        let Self { ask, rule, .. } = self;
        !ask.dry_run
            && match ask.op.action {
                _ if matches!(ask.id, IdUse::Undo(_)) => true,
                Action::Look | Action::Inspect => false,
                Action::Renew | Action::Release => rule.leases() && ask.op.lease.is_some(),
                Action::Allow | Action::Hit | Action::Charge => ask.op.cost > 0,
                Action::Refund { .. } | Action::Credit { .. } | Action::Reset => true,
            }
    }

    /// Whether it may count on its key or give back, so that its time must agree with the key's. A credit has no
    /// bearing on that.
    pub fn may_count(&self) -> bool {
        self.may_change_its_key() && !self.is_credit()
    }

    pub fn is_credit(&self) -> bool {
        matches!(self.ask.op.action, Action::Credit { .. })
    }

    /// The digest of one of the receipts under its request id, if it has such a one.
    pub fn digest(&self, slot: IdSlot) -> Option<IdDigest> {
        match slot {
            IdSlot::Own => self.ask.id.digest(),
            IdSlot::Refunded(place) => Some(self.refunded.as_ref()?[place]),
        }
    }

    /// How long its request id is remembered.
    pub fn id_ttl(&self) -> Micros {
        if self.is_credit() { CREDIT_ID_TTL } else { self.policy.settings().id_ttl }
    }

    /// A verdict that was reached without the key's usage. `now` is the clock's time.
    pub fn answer_without_usage(
        &self,
        allowed: bool,
        reason: Option<Reason>,
        now: Micros,
    ) -> Answer {
        let (limit, window) = (self.rule.limit(), self.rule.window());
        let decided_at = self.ask.op.caller_time.unwrap_or(now);
        Answer { allowed, reason, limit, window, decided_at, ..Answer::default() }
    }
}
