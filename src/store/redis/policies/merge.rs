//! What a daemon does when its place in the list is gone: policies only move forward.
//!
//! Usually the list was only compacted, and the daemon takes it as it is. But a store that restarted
//! empty, came from an old dump or failed over may lack changes that this daemon has. The daemon then
//! mends it: it writes all that it knows, and on top of that what others have changed there since.

use std::cmp::Ordering;
use std::collections::HashMap;

use anyhow::Context;
use smol_str::SmolStr;

use super::FORMAT;
use super::draft::Draft;
use super::mark::{Mark, Version};
use crate::policy::{Catalog, Section};
use crate::store::record::{self, ACCESS, ID_TTL, KEY_TYPE, Record, TIER};
use crate::strategy::Micros;

/// One change as it stands in the list. The list's first is a whole catalog.
pub(super) struct Listed<'a> {
    elements: &'a [Vec<u8>],
    /// There is none if only released daemons have ever written to the list.
    pub(super) version: Option<Version>,
}

impl<'a> Listed<'a> {
    /// Divides `elements`, which come after the version `before`, at each mark with a version. What
    /// follows the last of those is a released daemon's, and counts as the next change.
    pub(super) fn all_in(elements: &'a [Vec<u8>], mut before: Option<Version>) -> Vec<Self> {
        let version = |pair: &[Vec<u8>; 2]| Mark::decode(&pair[1]).version();
        let changes = elements.as_chunks().0.split_inclusive(|pair| version(pair).is_some());
        let listed = changes.map(|pairs| {
            before = pairs.last().and_then(version).or(before.map(|it| it.next(Micros::ZERO)));
            Self { elements: pairs.as_flattened(), version: before }
        });
        listed.collect()
    }

    /// The records of each of its batches.
    pub(super) fn batches(&self) -> impl Iterator<Item = anyhow::Result<&'a [u8]>> + use<'a> {
        self.elements.iter().step_by(2).map(|batch| {
            let records = batch.strip_prefix(&[FORMAT]);
            records.context("they have another format; is this limiterd too old?")
        })
    }

    fn for_each_record(&self, mut show: impl FnMut(Record<'a>, &[u8])) -> anyhow::Result<()> {
        self.batches().try_for_each(|batch| {
            record::each(batch?).try_for_each(|it| it.map(|(record, bytes)| show(record, bytes)))
        })
    }
}

/// Whether a daemon at the version `own` may take the whole `list` in place of what it knows.
pub(super) fn has_all_of(list: &[Listed], own: Option<Version>) -> bool {
    let Some(own) = own else { return !list.is_empty() };
    let Some(first) = list.first().and_then(|it| it.version) else { return false };
    match first.identity.cmp(&own.identity) {
        // Whoever put the older list back has carried this one's changes over.
        Ordering::Less => true,
        Ordering::Greater => false,
        Ordering::Equal => {
            // A change keeps its time when it is carried over, and its number can only rise.
            let is_own = |it: Version| it.made_at == own.made_at && it.number >= own.number;
            first.number >= own.number || list.iter().filter_map(|it| it.version).any(is_own)
        }
    }
}

/// What must replace a `list` that lacks some of `catalog`, which is at the version `own`.
///
/// The changes that are carried over stay apart, so that a daemon which knows still more can mend the
/// list again in the same way.
pub(super) fn mend(catalog: &Catalog, own: Version, list: &[Listed]) -> anyhow::Result<Draft> {
    let (mut draft, mut version) = (Draft::of_all(catalog, own), own);
    for change in list {
        let Some(later) = change.version.filter(|it| it.made_at > own.made_at) else { continue };
        // Number 0 is nobody's change: it is the default policy, or a dump from before versions.
        if later.number > 0 {
            carry_over(change, catalog, &mut draft)?;
        }
        version = version.next(later.made_at);
        draft.end_change(version);
    }
    Ok(draft)
}

/// Adds `change` to `draft`, as far as it holds on top of `catalog`.
///
/// An admin call holds whole. A config file was applied to a store that had lost track of it, so it
/// holds only if it is new to the fleet, and only where it differs from the last one. The daemons that
/// have the file then apply the rest.
fn carry_over(change: &Listed, catalog: &Catalog, draft: &mut Draft) -> anyhow::Result<()> {
    let (mut differs, mut file_is_known) = (HashMap::new(), false);
    change.for_each_record(|record, _| match record {
        Record::FileEntry { policy, key, to } => {
            differs.insert(
                (SmolStr::new(policy), key),
                to != catalog.file_entry(policy, key).map(|it| &**it),
            );
        }
        Record::FileHistory(history) => {
            file_is_known = history.first().is_some_and(|it| catalog.file_history().contains(it));
        }
        _ => {}
    })?;
    change.for_each_record(|record, bytes| {
        let entry = match record {
            Record::Policy { name: policy, .. }
            | Record::Newer { policy, entry: ID_TTL | KEY_TYPE, .. } => Some((policy.into(), "")),
            Record::Override { policy, key, .. } | Record::FileEntry { policy, key, .. } => {
                Some((policy.into(), key))
            }
            Record::Newer { policy, entry, .. } => {
                let sections = [(TIER, Section::Tiers), (ACCESS, Section::Access)];
                sections
                    .iter()
                    .find_map(|(kind, it)| Some((it.of(policy), entry.strip_prefix(kind)?)))
            }
            Record::FileHistory(_) => return,
        };
        if entry.and_then(|it| differs.get(&it)).is_none_or(|differs| *differs && !file_is_known) {
            draft.add_record(bytes);
        }
    })
}
