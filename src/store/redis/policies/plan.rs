//! From an operator's change to what must be written for it.

use smol_str::SmolStr;

use super::draft::Draft;
use crate::error::Error;
use crate::policy::{Catalog, Change, Edit, Generation};

/// A change, ready to be written.
pub(super) struct Planned {
    pub(super) next: Catalog,
    pub(super) draft: Draft,
    pub(super) hand_overs: Vec<HandOver>,
}

/// A key that loses its override, and whose usage therefore gets another Redis key.
pub(super) struct HandOver {
    pub(super) policy: SmolStr,
    pub(super) key: SmolStr,
    /// Before and after.
    pub(super) labels: [Generation; 2],
    /// Whether the usage goes along. If not, whatever is under the new name must go.
    pub(super) carries: bool,
}

/// Adds the edits of `change` to `draft`. Gives nothing if it changes nothing.
pub(super) fn plan(
    catalog: &Catalog,
    change: &Change,
    mut draft: Draft,
) -> Result<Option<Planned>, Error> {
    let mut deleted = Vec::new();
    let next = catalog.after(change, |edit| {
        draft.add(edit);
        if let Edit::Override { policy, key, to: None } = edit {
            deleted.push((policy.clone(), key.clone()));
        }
    })?;
    let Some(next) = next else { return Ok(None) };
    let hand_overs = deleted.into_iter().filter_map(|(policy, key)| {
        let (old, new) = (catalog.get(&policy).ok()?, next.get(&policy).ok()?);
        let labels = [old, new].map(|entry| entry.usage_label(key.as_bytes()));
        let carries = old.carries_over_to(new, &key);
        (labels[0] != labels[1]).then_some(HandOver { policy, key, labels, carries })
    });
    Ok(Some(Planned { hand_overs: hand_overs.collect(), next, draft }))
}
