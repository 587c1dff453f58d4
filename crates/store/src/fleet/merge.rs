//! What a daemon does when its position in the list is gone: policies only move forward.
//!
//! Usually the list was only compacted, and the daemon takes it as it is. But a store that restarted
//! empty, came from an old dump or failed over may lack changes that this daemon has. The daemon then
//! repairs it: it writes all that it knows, and on top of that what others have changed there since.
//!
//! If the daemon that knew most is away for a while, changes can still be lost: when over a thousand are made before
//! it is back, or when the store loses its data a second time.

use std::cmp::Ordering;

use anyhow::Context;
use limiter_core::policy::{Catalog, EVERY_POLICY, EntryId, EntryKind};
use limiter_core::strategy::Micros;

use super::FORMAT;
use super::draft::Draft;
use super::mark::{Mark, Version};
use crate::record::{self, Record, Value};

/// One change as it stands in the list. The list's first is a whole catalog.
pub(super) struct ListedChange<'a> {
    elements: &'a [Vec<u8>],
    /// The version after the change, unless the list is damaged or of another format.
    version: Option<Version>,
}

impl<'a> ListedChange<'a> {
    /// Divides `elements` after each mark that has a version.
    pub(super) fn all_in(elements: &'a [Vec<u8>]) -> Vec<Self> {
        let version = |[_, mark]: &[Vec<u8>; 2]| Mark::of(mark).version;
        let changes = elements.as_chunks().0.split_inclusive(|pair| version(pair).is_some());
        changes
            .map(|pairs| Self {
                elements: pairs.as_flattened(),
                version: pairs.last().and_then(version),
            })
            .collect()
    }

    /// The records of each of its batches.
    pub(super) fn batches(&self) -> impl Iterator<Item = anyhow::Result<&'a [u8]>> + use<'a> {
        self.elements.iter().step_by(2).map(|batch| {
            let records = batch.strip_prefix(&[FORMAT]);
            records.context("they have another format; is this limiterd too old?")
        })
    }

    fn for_each_record(&self, mut show: impl FnMut(Record)) -> anyhow::Result<()> {
        self.batches().try_for_each(|batch| {
            record::read_each(batch?).try_for_each(|it| it.map(|(it, _)| show(it)))
        })
    }
}

/// Whether a daemon at the version `own` may take the whole `list` in place of what it knows.
pub(super) fn has_all_of(list: &[ListedChange], own: Option<Version>) -> bool {
    let Some(own) = own else { return !list.is_empty() };
    let Some(first) = list.first() else { return false };
    // A list that cannot be read may be a newer daemon's, so it is never written over.
    let Some(first) = first.version else { return true };
    match first.list().cmp(&own.list()) {
        // Whoever put the older list back has carried this one's changes over.
        Ordering::Less => true,
        Ordering::Greater => false,
        Ordering::Equal => {
            // A change keeps its time when it is carried over, and its number can only rise.
            let is_own =
                |it: Version| it.made_at_micros == own.made_at_micros && it.number >= own.number;
            first.number >= own.number || list.iter().filter_map(|it| it.version).any(is_own)
        }
    }
}

/// What must replace a `list` that lacks some of `catalog`, which is at the version `own`.
///
/// The changes that are carried over stay apart, so that a daemon which knows still more can repair the
/// list again in the same way.
pub(super) fn repair(
    catalog: &Catalog,
    own: Version,
    list: &[ListedChange],
) -> anyhow::Result<Draft> {
    let (mut draft, mut version) = (Draft::of_all(catalog, own), own);
    for change in list {
        let Some(later) = change.version.filter(|it| it.made_at_micros > own.made_at_micros) else {
            continue;
        };
        // Number 0 is nobody's change: it is the default policy.
        if later.number > 0 {
            carry_over(change, catalog, &mut draft)?;
        }
        version = version.next(Micros::new(later.made_at_micros));
        draft.end_change(version);
    }
    Ok(draft)
}

/// Adds `change` to `draft`, as far as it holds on top of `catalog`.
///
/// An admin call holds whole. A config file was loaded on a store that had lost track of it, so its daemons load it
/// again. Only the policies that are new to the fleet are carried over, since later admin calls may be about them.
fn carry_over(change: &ListedChange, catalog: &Catalog, draft: &mut Draft) -> anyhow::Result<()> {
    let mut is_load = false;
    change.for_each_record(|record| is_load |= matches!(record.value, Some(Value::Files(_))))?;
    let is_new = |policy: &str| {
        let own = EntryId::new(policy, EntryKind::Policy, "");
        !(policy.is_empty()
            || policy == EVERY_POLICY
            || catalog.policies.contains_key(policy)
            || catalog.retired.contains_key(policy)
            || catalog.file_entries.contains_key(&own))
    };
    change.for_each_record(|record| {
        if !is_load || is_new(&record.policy) {
            draft.add(&record);
        }
    })
}
