//! The first stage: from a request to an answer that needs no usage, or to a call that a storage can decide.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use super::inspect::Subject;
use super::{Item, Request, Route, check_policy};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{
    Access, AccessRule, CatalogEntry, CatalogSnapshot, IpRange, Label, Priority, UsageAddress,
};
use crate::rule::Rule;
use crate::step::{Action, Answer, Ask, BatchRole, IdDigest, IdUse, Op, Reason, Source};
use crate::strategy::Micros;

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
    pub ask: Ask,
}

/// What `prepare` has found out about a request, for `finish`.
#[derive(Clone, Copy)]
pub(super) struct Labels {
    pub(super) role: BatchRole,
    pub(super) shadow: bool,
    pub(super) source: Source,
    pub(super) has_unknown_tier: bool,
    pub(super) group_prefix: Option<u8>,
}

/// Prepares requests under one version of the policies, at one time.
pub(super) struct Preparer<'a> {
    limiter: &'a Limiter,
    snapshot: &'a CatalogSnapshot,
    now: OnceCell<Micros>,
    /// The policy of the request before, which is most often that of the next too.
    last_policy: Option<&'a Arc<CatalogEntry>>,
}

impl Labels {
    pub(super) const PLAIN: Self = Self {
        role: BatchRole::Required,
        shadow: false,
        source: Source::Policy,
        has_unknown_tier: false,
        group_prefix: None,
    };
}

impl<'a> Preparer<'a> {
    pub(super) fn new(limiter: &'a Limiter, snapshot: &'a CatalogSnapshot) -> Self {
        Self { limiter, snapshot, now: OnceCell::new(), last_policy: None }
    }

    /// Access entries end by this, whatever a request's own time is. Most calls never need it.
    fn now(&self) -> Micros {
        *self.now.get_or_init(|| self.limiter.now())
    }

    /// Adds the request to `calls`, unless it can be answered without usage.
    #[inline(always)]
    pub(super) fn prepare(&mut self, request: &Request<'a>, calls: &mut Vec<Prepared<'a>>) -> Item {
        self.try_prepare(request, calls).unwrap_or_else(Item::refused)
    }

    fn try_prepare(
        &mut self,
        request: &Request<'a>,
        calls: &mut Vec<Prepared<'a>>,
    ) -> Result<Item, Error> {
        request.check(self.limiter.options().caller_time)?;
        let (policy, action) = (self.policy_of(request)?, request.ask.op.action);
        // A blocked key may still be inspected and reset, and may finish the work that it holds leases for.
        let is_subject_to_access = action.spends() || matches!(action, Action::Refund { .. });
        // Such a request is always one client's, but an operator may name a whole group.
        let located = policy.settings().key_type.locate(request.key, !is_subject_to_access)?;
        let (call, mut labels) = self.pick_rule(request, policy, located.group)?;
        labels.group_prefix = located.group_prefix;

        let catalog = &self.snapshot.catalog;
        let listed = match located.address {
            _ if !catalog.has_access_entries(policy) => None,
            _ if request.own_rule.is_some() => {
                request.listed_as.and_then(|it| catalog.access_by_range(None, *it, self.now()))
            }
            Some(address) => catalog.access_by_range(Some(policy), address, self.now()),
            None => catalog.access_by_text(policy, request.key, self.now()),
        };
        let listed = match self.snapshot.unsaved_back_offs.is_empty() {
            true => listed,
            false => {
                self.snapshot.with_unsaved_back_off((&policy.name, &call.key), listed, self.now())
            }
        };
        let subject =
            (action == Action::Inspect).then(|| Subject::new(&call, listed, self.now()).into());
        let route = match listed.filter(|_| is_subject_to_access) {
            Some(listed) => {
                let mut answer = call.answer_without_usage(true, None, self.now());
                apply_access(&mut answer, listed.rule, self.now());
                Route::Answered(Box::new(Ok(answer)))
            }
            None => {
                calls.push(call);
                Route::Storage { call: calls.len() - 1, is_repeat: false }
            }
        };
        Ok(Item { route, labels, subject })
    }

    fn policy_of(&mut self, request: &Request) -> Result<&'a Arc<CatalogEntry>, Error> {
        if request.own_rule.is_some() {
            return self.snapshot.get(request.policy);
        }
        match self.last_policy {
            Some(policy) if policy.name == request.policy => Ok(policy),
            _ => Ok(self.last_policy.insert(self.snapshot.get(check_policy(request.policy)?)?)),
        }
    }

    /// Takes the request's own rule, or else its tier's or the policy's. Any override of `key` is laid over that,
    /// then the request's options, and last the ceiling of its priority.
    fn pick_rule(
        &self,
        request: &Request<'a>,
        policy: &'a Arc<CatalogEntry>,
        key: Cow<'a, str>,
    ) -> Result<(Prepared<'a>, Labels), Error> {
        let (base, source) = match policy.tier(request.tier) {
            Some(tier) => (tier, Source::Tier),
            None => (request.own_rule.unwrap_or(&policy.settings().rule), Source::Policy),
        };
        let overridden =
            (!policy.overrides.is_empty()).then(|| policy.overridden(&key, base, || self.now()));
        let (label, rule, source) = match overridden.flatten() {
            Some(rule) => (policy.label_under(&rule, &key), rule, Source::Override),
            None => (policy.own_label(&key), Cow::Borrowed(base), source),
        };
        let rule = self.limiter.known_options().apply(request.options, rule)?;
        let priority = policy.settings().priorities.of(request.priority);
        let rule =
            if priority == Priority::FULL { rule } else { Cow::Owned(lowered(&rule, priority)?) };
        check_rule_takes(request, &rule)?;

        let (mut ask, is_shadow) = (request.ask, policy.settings().shadow);
        if is_shadow {
            ask.role = BatchRole::Ignored;
        }
        if rule.leases() {
            ask.op = ask.op.with_new_lease(ask.dry_run);
        }
        if !request.id.is_empty() {
            ask.id =
                IdUse::Once(IdDigest::new(policy.namespace(), &key, request.id, ask.op.action));
        }
        let labels = Labels {
            role: ask.role,
            shadow: is_shadow || request.shadow,
            source,
            has_unknown_tier: source == Source::Policy && !request.tier.is_empty(),
            group_prefix: None,
        };
        let has_override = source == Source::Override;
        Ok((
            Prepared {
                policy: Cow::Borrowed(policy),
                key,
                rule,
                label,
                has_override,
                priority,
                ask,
            },
            labels,
        ))
    }
}

fn lowered(rule: &Rule, priority: Priority) -> Result<Rule, Error> {
    rule.with_ceiling(priority.ceiling(rule.limit())).ok_or_else(|| {
        Error::invalid(
            "priority",
            format!("cannot be used with {}, which has no limit to lower", rule.name()),
        )
    })
}

/// Refuses a request that `rule` has no meaning for.
fn check_rule_takes(request: &Request, rule: &Rule) -> Result<(), Error> {
    let action = request.ask.op.action;
    let takes_no_lease =
        request.refuses_lease || matches!(action, Action::Charge | Action::Refund { .. });
    match action {
        _ if takes_no_lease && rule.leases() => Err(Error::OnlyLeases(rule.name())),
        Action::Refund { .. } if rule.paces() => Err(Error::NoRefunds(rule.name())),
        _ => Ok(()),
    }
}

/// Makes `answer` say what an access list's `rule` does to its key.
pub(super) fn apply_access(answer: &mut Answer, rule: &AccessRule, now: Micros) {
    let is_exempt = rule.access == Access::Exempt;
    let rest = rule.tenure.ends_at.filter(|_| !is_exempt).map(|end| end - now);
    (answer.exempt, answer.allowed) = (is_exempt, is_exempt);
    answer.reason = (!is_exempt).then_some(Reason::Blocked);
    answer.remaining = if is_exempt { answer.limit } else { 0 };
    answer.retry_after = rest;
    // An inspection has the key's usage too, which may hold it back for longer.
    answer.available_after = rest.map_or(Micros::ZERO, |rest| rest.max(answer.available_after));
    answer.reset_after = answer.reset_after.max(rest.unwrap_or(Micros::ZERO));
}

/// The name of the group that `key` was counted under for this `answer`, unless it is that name already.
pub fn group_of(key: &str, answer: &Answer) -> Option<String> {
    answer
        .group_prefix
        .and_then(|len| Some(IpRange::address(key)?.client().widened_to(len).to_string()))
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
                Action::Refund { .. } | Action::Reset => true,
            }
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
