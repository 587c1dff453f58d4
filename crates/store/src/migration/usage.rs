//! Keys' usage and request ids up to 75fb56b.

use anyhow::Context;
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::policy::{CatalogSnapshot, Generation};
use limiter_core::step::{Ask, IdDigest, Now, Op, Receipt, StoredUsage};
use limiter_core::{Micros, Rule};

use crate::record::UsageWriter;

/// A heading, a key and its usage. The heading, a policy and a label, is left out when it is the last key's.
type OldRecord<'a> = (Option<(&'a str, u64)>, &'a [u8], &'a [u8]);

/// Request ids were the keys of a policy with this name.
const IDS: &str = "@ids";

/// A `frame` of a state folder or a backup, in today's format. Its keys are under these `policies`.
pub(crate) fn upgrade_usage_frame(
    mut frame: &[u8],
    policies: &CatalogSnapshot,
) -> anyhow::Result<Vec<u8>> {
    let (mut writer, mut last_heading) = (UsageWriter::default(), None);
    while !frame.is_empty() {
        let ((heading, key, stored), rest): (OldRecord, _) = postcard::take_from_bytes(frame)?;
        (frame, last_heading) = (rest, heading.or(last_heading));
        let (policy, label) = last_heading.context("a key has no policy")?;
        if policy == IDS {
            let (forget_at, receipt) = postcard::take_from_bytes(stored)?;
            let receipt = upgrade_receipt(receipt).context("a request id cannot be read")?;
            writer.add_id(&SavedId { digest: IdDigest(key.try_into()?), forget_at, receipt });
        } else {
            let key = str::from_utf8(key)?;
            let rule = policies.get(policy).ok().map(|it| it.rule_for(key).0);
            let usage = (!stored.is_empty())
                .then(|| upgrade_usage(stored, rule).context("a key cannot be read"));
            writer.add(SavedKey {
                policy: policy.into(),
                label: Generation(label),
                key: key.into(),
                usage: usage.transpose()?,
            });
        }
    }
    Ok(writer.bytes)
}

/// Old usage has no `by_clock`. But a key that the clock counted was forgotten exactly at its reset under its
/// `rule`, while one that was counted at a caller's time had a grace added.
pub(super) fn upgrade_usage(old: &[u8], rule: Option<&Rule>) -> Option<StoredUsage> {
    let ((forget_at_micros, last_micros), state) = postcard::take_from_bytes(old).ok()?;
    let usage = StoredUsage { forget_at_micros, last_micros, by_clock: false, state: state.into() };
    let reset_at = rule.and_then(|rule| {
        let last = Micros::new(last_micros);
        let look = Op { caller_time: Some(last), ..Ask::allow(0).op.look() };
        let now =
            Now { time: Micros::ZERO, replay_grace: Micros::ZERO, last_step_back: Micros::ZERO };
        Some(last + rule.decode_usage(Some(&usage)).ok()?.step(rule, look, now).0.reset_after)
    });
    Some(StoredUsage { by_clock: reset_at == Some(usage.forget_at()), ..usage })
}

/// The cost, the time and the delay, and then the 8 bytes of a lease's id if the call acquired one.
pub(super) fn upgrade_receipt(old: &[u8]) -> Option<Receipt> {
    let ((cost, decided_at_micros, delay_micros), rest) = postcard::take_from_bytes(old).ok()?;
    let lease_id = if rest.is_empty() { 0 } else { u64::from_le_bytes(rest.try_into().ok()?) };
    Some(Receipt { cost, decided_at_micros, delay_micros, lease_id })
}
