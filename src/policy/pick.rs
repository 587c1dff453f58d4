//! The stage that picks the rule for a call.

use std::cell::OnceCell;

use super::CatalogEntry;
use crate::error::Error;
use crate::rule::{KnownOptions, OwnOptions, Rule};
use crate::step::{Action, Ask, BatchRole, IdDigest, IdUse, RequestId, Source};
use crate::table::Hashed;

/// A request whose fields have been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    pub(crate) policy: &'a str,
    pub(crate) key: &'a str,
    /// Empty for none.
    pub(crate) tier: &'a str,
    pub(crate) options: OwnOptions<'a>,
    /// Its request id. The ask says whether there is one, and what becomes of it.
    pub(crate) id: &'a str,
    /// Numbers to use in place of the policy's, as Envoy's rules bring. Usage must carry over to them.
    pub(crate) own_rule: Option<&'a Rule>,
    pub(crate) ask: Ask,
}

/// What a call is to be decided by.
pub(crate) struct Picked<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) source: Source,
    has_unknown_tier: bool,
    is_shadow: bool,
}

impl Picked<'_> {
    /// The call's own `ask`, with its policy's settings laid over it.
    #[inline(always)]
    pub(crate) fn terms(&self, ask: Ask) -> Ask {
        let Self { source, has_unknown_tier, is_shadow, .. } = *self;
        let role = if is_shadow { BatchRole::Ignored } else { ask.role };
        Ask { shadow: ask.shadow || is_shadow, role, source, has_unknown_tier, ..ask }
    }
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(policy: &'a str, key: &'a str, ask: Ask) -> Self {
        Self { policy, key, tier: "", options: OwnOptions::NONE, id: "", own_rule: None, ask }
    }

    #[inline(always)]
    pub(crate) fn has_id(&self) -> bool {
        self.ask.id != IdUse::None
    }

    pub(crate) fn id_digest(&self) -> IdDigest {
        IdDigest::new(self.policy, self.key, self.id, self.ask)
    }
}

impl CatalogEntry {
    /// Picks the call's own rule, or else the override of its `key`, its tier, or the policy's rule.
    /// If the call has options, they make a rule of that one, which is kept in `made`.
    #[inline(always)]
    pub(crate) fn pick<'a>(
        &'a self,
        call: &Call<'a>,
        key: Hashed,
        known: &KnownOptions,
        made: &'a OnceCell<Rule>,
    ) -> Result<Picked<'a>, Error> {
        let (mut rule, mut source, mut has_unknown_tier) =
            (&self.record.policy.rule, Source::Policy, false);
        if let Some(overridden) = self.overrides.find(key) {
            (rule, source) = (&overridden.rule, Source::Override);
        } else if !call.tier.is_empty() {
            match self.tier(call.tier) {
                Some(tier) => (rule, source) = (tier, Source::Tier),
                None => has_unknown_tier = true,
            }
        }
        rule = call.own_rule.unwrap_or(rule);
        if !call.options.is_empty() {
            let with_options = known.apply(call.options, rule)?;
            rule = made.get_or_init(|| with_options);
        }
        if call.ask.op.action != Action::Allow || call.ask.refuses_lease {
            std::hint::cold_path();
            check_is_taken(&call.ask, rule)?;
        }
        Ok(Picked { rule, source, has_unknown_tier, is_shadow: self.record.policy.shadow })
    }

    /// The request id of a call under this policy.
    pub(crate) fn request_id(&self, digest: IdDigest) -> RequestId {
        RequestId { digest, ttl: self.record.policy.id_ttl }
    }
}

/// Refuses a call that `rule` has no meaning for.
#[inline(never)]
fn check_is_taken(ask: &Ask, rule: &Rule) -> Result<(), Error> {
    let action = ask.op.action;
    let takes_no_lease =
        ask.refuses_lease || matches!(action, Action::Charge | Action::Refund { .. });
    match action {
        _ if takes_no_lease && rule.leases() => Err(Error::OnlyLeases(rule.name())),
        Action::Refund { .. } if rule.paces() => Err(Error::NoRefunds(rule.name())),
        _ => Ok(()),
    }
}
