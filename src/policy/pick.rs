//! The stage that picks the rule for a call.

use super::CatalogEntry;
use crate::error::Error;
use crate::rule::Rule;
use crate::step::{Action, Ask, BatchRole};
use crate::table::Hashed;

/// A request whose fields have been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    pub(crate) policy: &'a str,
    pub(crate) key: &'a str,
    /// Numbers to use in place of the policy's, as Envoy's rules bring. Usage must carry over to them.
    pub(crate) own_rule: Option<&'a Rule>,
    pub(crate) ask: Ask,
}

/// What a call is to be decided by.
pub(crate) struct Picked<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) is_overridden: bool,
    /// The call's own, with its policy's settings laid over it.
    pub(crate) ask: Ask,
}

impl CatalogEntry {
    /// Picks the call's own rule, or else the override of its `key`, or else the policy's rule.
    #[inline(always)]
    pub(crate) fn pick<'a>(&'a self, call: &Call<'a>, key: Hashed) -> Result<Picked<'a>, Error> {
        let overridden = self.overrides.find(key);
        let rule = call.own_rule.unwrap_or(self.rule_given(overridden).0);
        if matches!(call.ask.op.action, Action::Refund { .. }) && rule.paces() {
            return Err(Error::NoRefunds(rule.name()));
        }
        let ask = match self.record.policy.shadow {
            true => Ask { shadow: true, role: BatchRole::Ignored, ..call.ask },
            false => call.ask,
        };
        Ok(Picked { rule, is_overridden: overridden.is_some(), ask })
    }
}
