//! The elements of the store's list of edits: making one from a change, and applying those of others.

use anyhow::Context;
use smol_str::SmolStr;

use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Catalog, Change, Edit, Generation};
use crate::store::record;

/// The first byte of every element.
pub(super) const FORMAT: u8 = 1;

/// One element of the list.
pub(super) struct EditBatch {
    pub(super) bytes: Vec<u8>,
    pub(super) edits: usize,
    /// Whether it starts with the whole catalog, so that the elements before it can go.
    pub(super) replaces_list: bool,
}

impl EditBatch {
    fn empty() -> Self {
        Self { bytes: vec![FORMAT], edits: 0, replaces_list: false }
    }

    pub(super) fn of_all(catalog: &Catalog) -> Self {
        let mut batch = Self { replaces_list: true, ..Self::empty() };
        catalog.to_edits().for_each(|edit| batch.add(&edit));
        batch
    }

    fn add(&mut self, edit: &Edit) {
        record::encode(edit, &mut self.bytes);
        self.edits += 1;
    }
}

/// A change, ready to be written.
pub(super) struct Planned {
    pub(super) next: Catalog,
    pub(super) batch: EditBatch,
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

/// Plans `change` for a list that holds `written` edits. Gives nothing if it changes nothing.
pub(super) fn plan(
    limiter: &Limiter,
    change: &Change,
    written: usize,
) -> Result<Option<Planned>, Error> {
    let (catalog, mut deleted) = (&limiter.memory.in_force().catalog, Vec::new());
    let is_bloated = record::is_bloated(written, catalog.entry_count());
    let mut batch = if is_bloated { EditBatch::of_all(catalog) } else { EditBatch::empty() };
    let next = catalog.after(change, |edit| {
        batch.add(edit);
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
    Ok(Some(Planned { hand_overs: hand_overs.collect(), next, batch }))
}

/// Applies elements of the list, which are the `whole` of it or its new end. Returns their edits' count.
pub(super) fn apply(limiter: &Limiter, whole: bool, elements: &[Vec<u8>]) -> anyhow::Result<usize> {
    let mut catalog =
        if whole { Catalog::default() } else { limiter.memory.in_force().catalog.clone() };
    let mut reader = record::Reader::new(limiter.registry());
    for batch in elements.iter().step_by(2) {
        let records = batch.strip_prefix(&[FORMAT]);
        reader.apply(
            records.context("they have another format; is this limiterd too old?")?,
            &mut catalog,
        )?;
    }
    limiter.memory.install_catalog(catalog);
    Ok(reader.edits)
}
