//! The two stages between checking a call and handing it to a storage: an address becomes its group, and
//! a key that is on an access list gets its answer. `screened.rs` takes calls through them.

use std::cell::OnceCell;

use crate::error::Error;
use crate::memory::{ActivePolicy, InForce};
use crate::policy::{Access, Call, Listing, Match, Range, RangeText};
use crate::step::{Action, Answer, Decision, Reason};
use crate::strategy::Micros;
use crate::table::Hashed;

/// The group of an address, where that is not simply the key as it was given.
#[derive(Clone, Copy)]
pub(super) struct Group {
    name: RangeText,
    pub(super) prefix: u8,
}

/// The first stage. Under an `ip` policy it gives the call's whole address, and its group.
#[inline(always)]
pub(super) fn normalise(
    policy: &ActivePolicy,
    call: &Call,
) -> Result<(Option<Range>, Option<Group>), Error> {
    let Some(prefixes) = policy.entry.record.policy.key_type.0 else { return Ok((None, None)) };
    // A request is always one client's, but an operator may name a whole group.
    let located = prefixes.locate(call.key, !is_subject_to_access(call))?;
    let group = located.renamed.map(|name| Group { name, prefix: prefixes.of(located.range) });
    Ok((Some(located.range), group))
}

/// The name of the group that `key` was counted under for this `answer`, unless it is that name already.
pub(crate) fn group_of(key: &str, answer: &Answer) -> Option<RangeText> {
    answer.group_prefix.and_then(|len| Some(Range::address(key)?.widened_to(len).text()))
}

/// The call as a storage takes it.
#[inline(always)]
pub(super) fn in_group<'a>(call: &Call<'a>, group: &'a Option<Group>) -> Call<'a> {
    Call { key: group.as_ref().map_or(call.key, |group| &group.name), ..*call }
}

/// A key that is listed may still be inspected and reset, and may finish the work that it holds leases for.
#[inline(always)]
pub(super) fn is_subject_to_access(call: &Call) -> bool {
    let action = call.ask.op.action;
    action.spends() || matches!(action, Action::Refund { .. })
}

impl InForce {
    /// The second stage: the entry for the call's `address`, or with none, for its key. Entries end by the
    /// limiter's clock, which is `now`, whatever the call's own time is.
    #[inline(always)]
    pub(super) fn listed<'a>(
        &'a self,
        policy: &'a ActivePolicy,
        call: &Call,
        address: Option<Range>,
        now: Micros,
    ) -> Option<Match<'a>> {
        match address {
            _ if !self.screens(policy, call) => None,
            Some(address) => self.catalog.access_by_range(&policy.entry, address, now),
            None => self.catalog.access_by_text(&policy.entry, call.key, now),
        }
    }

    /// The answer for a call whose key is listed. It needs the rule, but no usage.
    #[inline(never)]
    pub(super) fn answer_listed(
        &self,
        call: &Call,
        listing: &Listing,
        now: Micros,
    ) -> Result<Answer, Error> {
        let made = OnceCell::new();
        let (_, picked) = self.pick(call, Hashed::new(call.key), &made)?;
        let (limit, window) = (picked.rule.limit(), picked.rule.window());
        let decided_at = call.ask.op.caller_time.unwrap_or(now);
        let known = Decision { limit, window, decided_at, ..Decision::default() };
        let mut answer = picked.terms(call.ask).answer(known);
        apply_access(&mut answer, listing, now);
        Ok(answer)
    }
}

/// Makes `answer` say what `listing` does to its key.
pub(super) fn apply_access(answer: &mut Answer, listing: &Listing, now: Micros) {
    let (decision, is_exempt) = (&mut answer.decision, listing.access == Access::Exempt);
    let rest = listing.ends_at().filter(|_| !is_exempt).map(|end| end - now);
    (answer.exempt, decision.allowed) = (is_exempt, is_exempt);
    decision.reason = (!is_exempt).then_some(Reason::Blocked);
    decision.remaining = if is_exempt { decision.limit } else { 0 };
    decision.retry_after = rest;
    // An inspection has the key's usage too, which may hold it back for longer.
    decision.available_after = rest.map_or(Micros::ZERO, |rest| rest.max(decision.available_after));
    decision.reset_after = decision.reset_after.max(rest.unwrap_or(Micros::ZERO));
}
