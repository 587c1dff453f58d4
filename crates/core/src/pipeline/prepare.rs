//! The first stage: from a request to an answer that needs no usage, or to a call that a storage can decide.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use super::inspect::Subject;
use super::{Item, Part, Prepared, Request, Route, check_policy};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Access, AccessRule, CatalogEntry, CatalogSnapshot, IpRange, Priority};
use crate::rule::Rule;
use crate::step::{Action, Answer, BatchRole, IdDigest, IdUse, Reason, Source};
use crate::strategy::Micros;
use crate::tier_name::TierName;

/// What `prepare` has found out about a request, for `finish`.
#[derive(Clone, Copy)]
pub(super) struct Labels {
    pub(super) role: BatchRole,
    pub(super) shadow: bool,
    pub(super) source: Source,
    pub(super) has_unknown_tier: bool,
    pub(super) group_prefix: Option<u8>,
    pub(super) hides_numbers: bool,
    pub(super) takes_credit: bool,
    /// Whether it is a charge or a refund for a key that is blocked.
    pub(super) is_blocked: bool,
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
        hides_numbers: false,
        takes_credit: false,
        is_blocked: false,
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
        let is_subject_to_access = action.spends() || action.is_refund();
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
        let listed = listed.filter(|_| is_subject_to_access);
        // The work that a charge is for has been done, whatever has befallen its key since.
        labels.is_blocked = !action.has_verdict()
            && listed.as_ref().is_some_and(|it| it.rule.access != Access::Exempt);
        let route = match listed.filter(|_| !labels.is_blocked) {
            Some(listed) => {
                let mut answer = call.answer_without_usage(true, None, self.now());
                apply_access(&mut answer, listed.rule, self.now());
                Route::Answered(Box::new(Ok(answer)))
            }
            None => {
                calls.push(call);
                Route::Storage { call: calls.len() - 1, part: Part::First }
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
    #[inline(always)]
    fn pick_rule(
        &self,
        request: &Request<'a>,
        policy: &'a Arc<CatalogEntry>,
        key: Cow<'a, str>,
    ) -> Result<(Prepared<'a>, Labels), Error> {
        let (settings, mut ask) = (policy.settings(), request.ask);
        let (base, source);
        (base, source, ask.op.tier) = match policy.named_tier(request.tier) {
            Some((tier, name)) => (tier, Source::Tier, name),
            None => (request.own_rule.unwrap_or(&settings.rule), Source::Policy, TierName::NONE),
        };
        let overridden =
            (!policy.overrides.is_empty()).then(|| policy.overridden(&key, base, || self.now()));
        let (label, rule, source) = match overridden.flatten() {
            Some(rule) => (policy.label_under(&rule, &key), rule, Source::Override),
            None => (policy.own_label(&key), Cow::Borrowed(base), source),
        };
        let rule = self.limiter.known_options().apply(request.options, rule)?;
        let threshold_base = settings.thresholds.percentages().first().map(|_| rule.limit());
        let priority = settings.priorities.of(request.priority);
        let rule =
            if priority == Priority::FULL { rule } else { Cow::Owned(lowered(&rule, priority)?) };
        check_is_taken(request, policy, &rule)?;

        if settings.shadow {
            ask.role = BatchRole::Ignored;
        }
        if rule.leases() {
            ask.op = ask.op.with_new_lease(ask.dry_run);
        }
        let mut refunded = None;
        if !request.id.is_empty() {
            let (namespace, mask) = policy.id_space();
            let digest = |action| IdDigest::new(namespace, &key, request.id, action).masked(mask);
            ask.id = IdUse::Once(digest(ask.op.action));
            refunded = ask
                .op
                .action
                .is_refund()
                .then(|| [Action::Allow, Action::Charge].map(digest).into());
        }
        let labels = Labels {
            role: ask.role,
            shadow: settings.shadow || request.shadow,
            source,
            has_unknown_tier: source == Source::Policy && !request.tier.is_empty(),
            hides_numbers: !settings.headers,
            takes_credit: settings.credits,
            ..Labels::PLAIN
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
                threshold_base,
                refunded,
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

/// Refuses a request that has no meaning under its `policy` and `rule`.
fn check_is_taken(request: &Request, policy: &CatalogEntry, rule: &Rule) -> Result<(), Error> {
    let action = request.ask.op.action;
    let takes_no_lease =
        request.refuses_lease || matches!(action, Action::Charge | Action::Refund { .. });
    match action {
        _ if takes_no_lease && rule.leases() => Err(Error::OnlyLeases(rule.name())),
        Action::Refund { .. } if rule.paces() => Err(Error::NoRefunds(rule.name())),
        Action::Credit { .. } if !policy.settings().credits => {
            Err(Error::TakesNoCredit(policy.name.to_string()))
        }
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
