//! Keys' usage and request ids up to 75fb56b.

use std::collections::HashMap;

use anyhow::Context;
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::policy::{CatalogSnapshot, Label, UsageAddress};
use limiter_core::step::{Ask, IdDigest, Now, Op, Receipt, StoredUsage};
use limiter_core::strategy::{Algorithm, Books, CalendarWindow, Total};
use limiter_core::{Micros, Rule};
use smol_str::SmolStr;

use super::Relabelling;
use crate::record::UsageWriter;

/// A heading, a key and its usage. The heading, a policy and a label, is left out when it is the last key's.
type OldRecord<'a> = (Option<(&'a str, u64)>, &'a [u8], &'a [u8]);

/// Request ids were the keys of a policy with this name.
const IDS: &str = "@ids";

pub(crate) struct OldUsageReader {
    policies: CatalogSnapshot,
    /// By policy and key, the old label of each key that has another today.
    old_labels: HashMap<(SmolStr, SmolStr), Label>,
}

impl OldUsageReader {
    pub(crate) fn new(policies: CatalogSnapshot, relabellings: Vec<Relabelling>) -> Self {
        let old_labels =
            relabellings.into_iter().map(|it| ((it.policy, it.key), it.from)).collect();
        Self { policies, old_labels }
    }

    /// A `frame` of a state folder or a backup, in today's format.
    pub(crate) fn upgrade_frame(&self, mut frame: &[u8]) -> anyhow::Result<UsageWriter> {
        let (mut writer, mut last_heading) = (UsageWriter::default(), None);
        while !frame.is_empty() {
            let ((heading, key, stored), rest): (OldRecord, _) = postcard::take_from_bytes(frame)?;
            (frame, last_heading) = (rest, heading.or(last_heading));
            let (policy, label) = last_heading.context("a key has no policy")?;
            if policy == IDS {
                let (forget_at, receipt) = postcard::take_from_bytes(stored)?;
                let receipt = upgrade_receipt(receipt).context("a request id cannot be read")?;
                writer.add_id(&SavedId {
                    digest: IdDigest(key.try_into()?),
                    key: SmolStr::default(),
                    forget_at,
                    receipt,
                });
            } else if let Some(saved) =
                self.upgrade_key(policy, Label(label), str::from_utf8(key)?, stored)?
            {
                writer.add(saved);
            }
        }
        Ok(writer)
    }

    /// Usage under any label but its key's own was dead.
    fn upgrade_key(
        &self,
        policy: &str,
        label: Label,
        key: &str,
        stored: &[u8],
    ) -> anyhow::Result<Option<SavedKey>> {
        let rule = self
            .policies
            .get(policy)
            .ok()
            .map(|it| (it.address_of(key, Micros::ZERO), it.rule_for(key, Micros::ZERO)));
        let (address, strategy) = match &rule {
            Some((address, rule)) => (address.clone(), rule.name()),
            // A deleted policy, or one of Envoy's rules that this daemon lacks.
            None => {
                (UsageAddress { namespace: policy.into(), label: Label(0) }, strategy_in(policy))
            }
        };
        if label != *self.old_labels.get(&(policy.into(), key.into())).unwrap_or(&address.label) {
            return Ok(None);
        }
        let rule = rule.as_ref().map(|(_, rule)| &**rule);
        let usage = (!stored.is_empty())
            .then(|| upgrade_usage(stored, strategy, rule).context("a key cannot be read"));
        Ok(Some(SavedKey {
            address,
            strategy: strategy.into(),
            key: key.into(),
            usage: usage.transpose()?,
        }))
    }
}

/// The strategy in a name such as `envoy@shop/fixed-window/60#burst`.
fn strategy_in(internal_policy: &str) -> &str {
    let mut parts = internal_policy.rsplit('/').map(|part| part.split('#').next().unwrap_or(part));
    parts.find(|part| part.parse::<f64>().is_err()).unwrap_or_default()
}

/// Old usage has no `by_clock`. But a key that the clock counted was forgotten exactly at its reset under its
/// `rule`, while one that was counted at a caller's time had a grace added. No key was kept for its past periods.
pub(super) fn upgrade_usage(
    old: &[u8],
    strategy: &str,
    rule: Option<&Rule>,
) -> Option<StoredUsage> {
    let ((forget_at_micros, last_micros), state) = postcard::take_from_bytes(old).ok()?;
    let state =
        if strategy == CalendarWindow::NAME { upgrade_period(state)? } else { state.into() };
    let usage = StoredUsage { forget_at_micros, last_micros, state, ..StoredUsage::default() };
    let reset_at = rule.and_then(|rule| {
        let last = Micros::new(last_micros);
        let look = Op { caller_time: Some(last), ..Ask::allow(0).op.look() };
        Some(
            last + rule
                .decode_usage(Some(&usage))
                .ok()?
                .step(rule, look, false, Now::default())
                .0
                .reset_after,
        )
    });
    let forget_at = usage.forget_at() + rule.map_or(Micros::ZERO, Rule::retention);
    let by_clock = reset_at == Some(usage.forget_at());
    Some(StoredUsage { by_clock, forget_at_micros: forget_at.get(), ..usage })
}

/// A calendar's state was the count, the end and the length of one period. Nothing is known of those before it.
fn upgrade_period(old: &[u8]) -> Option<Vec<u8>> {
    let ((used, end, length), []) = postcard::take_from_bytes(old).ok()? else { return None };
    let mut books = Books::default();
    books.totals.extend((used > 0).then_some(Total { used, end, length, ..Total::default() }));
    books.complete_since = end - length;
    postcard::to_stdvec(&books).ok()
}

/// The cost, the time and the delay, and then the 8 bytes of a lease's id if the call acquired one.
pub(super) fn upgrade_receipt(old: &[u8]) -> Option<Receipt> {
    let ((cost, decided_at_micros, delay_micros), rest) = postcard::take_from_bytes(old).ok()?;
    let lease_id = if rest.is_empty() { 0 } else { u64::from_le_bytes(rest.try_into().ok()?) };
    Some(Receipt { cost, decided_at_micros, delay_micros, lease_id, ..Receipt::default() })
}

#[cfg(test)]
mod tests {
    use limiter_core::step::Action;

    use super::*;

    #[test]
    fn the_period_that_runs_at_the_upgrade_is_kept_when_it_ends() {
        let (day, rule) = (86_400_000_000_u64, Rule::new(CalendarWindow::new(9, "day").unwrap()));
        let old = postcard::to_stdvec(&((5 * day, 4 * day + 1), (7_u64, 5 * day, day))).unwrap();
        let usage = upgrade_usage(&old, rule.name(), Some(&rule)).unwrap();
        assert!(usage.by_clock);

        let inspect = Op { action: Action::Inspect, ..Ask::allow(0).op };
        let now = Now { time: Micros::new(6 * day - 1), ..Now::default() };
        let (seen, _) = rule.decode_usage(Some(&usage)).unwrap().step(&rule, inspect, false, now);
        assert_eq!((seen.used, seen.inspected.unwrap().periods[0].used), (0, 7));
    }
}
