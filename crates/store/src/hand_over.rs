//! The keys whose stored usage needs another label when a change is made.

use limiter_core::Error;
use limiter_core::policy::{Catalog, Change, Edit, Generation};
use smol_str::SmolStr;

/// A key that loses its override, and whose usage therefore gets its policy's label.
pub(super) struct HandOver {
    pub(super) policy: SmolStr,
    pub(super) key: SmolStr,
    /// Before and after.
    pub(super) labels: [Generation; 2],
    /// Whether the usage goes along. If not, whatever is stored under the new label must go.
    pub(super) carries: bool,
}

/// As [`Catalog::apply`], with the hand-overs that must be stored before the edits are.
pub(super) fn plan(
    catalog: &Catalog,
    change: &Change,
    mut record: impl FnMut(&Edit),
) -> Result<Option<(Catalog, Vec<HandOver>)>, Error> {
    let mut deleted = Vec::new();
    let next = catalog.apply(change, |edit| {
        record(edit);
        if let Edit::Override { policy, key, to: None } = edit {
            deleted.push((policy.clone(), key.clone()));
        }
    })?;
    let Some(next) = next else { return Ok(None) };
    let hand_overs = deleted.into_iter().filter_map(|(policy, key)| {
        let (old, new) = (catalog.get(&policy).ok()?, next.get(&policy).ok()?);
        let labels = [old, new].map(|entry| entry.usage_label(&key));
        let carries = old.carries_over_to(new, &key);
        (labels[0] != labels[1]).then_some(HandOver { policy, key, labels, carries })
    });
    let hand_overs = hand_overs.collect();
    Ok(Some((next, hand_overs)))
}
