//! Where a key's usage is kept: in its policy's namespace, under a label for its shape.
//!
//! A change to a policy deletes no usage. It only makes keys look under another label, and they find their old
//! usage again if the old shape comes back.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use smol_str::{SmolStr, format_smolstr};

use super::KeyType;
use crate::rule::UsageKind;

/// How many of a policy's past shapes keep their labels through a fresh start.
const MOST_PINNED: usize = 32;

/// Stands for all that usage cannot carry across: the strategy, its window or period, and how keys are grouped.
/// Shapes are stored, so a later release must work them out alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(pub u64);

/// Tells apart the usage that one key has had under several shapes, or before and after a fresh start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub u64);

/// The place of many keys' usage, in any storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UsageAddress {
    /// See [`PolicyRecord::namespace`](super::PolicyRecord::namespace).
    pub namespace: SmolStr,
    pub label: Label,
}

/// What a restored policy's request ids are kept under. Their digests cannot be made again for its new namespace, so
/// they are still made for the old one, and then masked. Ids from after the backup have another mask, and are not found.
#[derive(Clone, Debug, PartialEq)]
pub struct IdSpace {
    pub namespace: SmolStr,
    pub mask: u32,
}

/// The label that one policy gives each shape.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShapeLabels {
    /// It is mixed into the label of every shape that is not pinned. A fresh start draws a new one.
    pub epoch: u64,
    /// The shapes that the policy has had, the latest first, with the labels that they had then.
    pub pinned: Vec<(Shape, Label)>,
}

/// What goes into the names of namespaces. Renewing one puts all usage under the old names out of reach, even if
/// a storage still holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Salts {
    /// For the policies that are created from now on.
    pub policies: u32,
    /// For the internal policies, which are not stored.
    pub internal: u32,
}

impl Shape {
    /// The shape of text keys or IPv4 addresses, and then that of IPv6 ones. A prefix belongs only to its own.
    pub fn both((strategy, tag): UsageKind, key_type: KeyType) -> [Self; 2] {
        let groupings = key_type.prefixes().map_or([[0, 0]; 2], |it| [[4, it.v4], [6, it.v6]]);
        groupings.map(|grouping| {
            let mut hasher = SipHasher13::new();
            hasher.write(&[&grouping[..], &tag.to_le_bytes(), strategy.as_bytes()].concat());
            Self(hasher.finish())
        })
    }
}

impl ShapeLabels {
    /// Labels that no usage is under.
    pub(super) fn fresh() -> Self {
        Self { epoch: fastrand::u64(..), pinned: Vec::new() }
    }

    /// Labels that give these `shapes` a `label` which was not made here.
    pub fn with_pinned(shapes: [Shape; 2], label: Label) -> Self {
        let mut labels = Self::default();
        shapes.into_iter().for_each(|shape| labels.pin_to(shape, label));
        labels
    }

    pub(super) fn of(&self, shape: Shape) -> Label {
        let pinned = self.pinned.iter().find(|(it, _)| *it == shape);
        pinned.map_or(Label(shape.0 ^ self.epoch), |(_, label)| *label)
    }

    /// Keeps the label of a `shape` that the policy has had, so that a later fresh start spares its usage.
    pub(super) fn pin(&mut self, shape: Shape) {
        self.pin_to(shape, self.of(shape));
    }

    /// Gives new labels to the shapes that are not pinned, and to those that `will_be_used`.
    pub(super) fn start_fresh(&mut self, will_be_used: impl Fn(Shape) -> bool) {
        self.epoch = fastrand::u64(..);
        self.pinned.retain(|(shape, _)| !will_be_used(*shape));
    }

    fn pin_to(&mut self, shape: Shape, label: Label) {
        self.pinned.retain(|(it, _)| *it != shape);
        self.pinned.insert(0, (shape, label));
        self.pinned.truncate(MOST_PINNED);
    }
}

pub(super) fn new_salt() -> u32 {
    fastrand::u32(1..)
}

/// No policy's name has a `~`.
pub(super) fn namespace_for(policy: &str, salt: u32) -> SmolStr {
    if salt == 0 { policy.into() } else { format_smolstr!("{salt:x}~{policy}") }
}

/// The name that a policy had when its `namespace` was made.
pub(crate) fn first_name_of(namespace: &str) -> &str {
    namespace.split_once('~').map_or(namespace, |(_, name)| name)
}

impl Salts {
    /// Whether `namespace` is that of an internal policy, whether or not this daemon has that policy now.
    pub(crate) fn is_internal(self, namespace: &str) -> bool {
        let Some((start, _)) = namespace.split_once('@') else { return false };
        namespace_for(first_name_of(start), self.internal) == start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A release must find the usage that an earlier one stored.
    #[test]
    fn shapes_never_change() {
        let shapes = |key_type| Shape::both(("fixed-window", 60_000_000), key_type).map(|it| it.0);
        assert_eq!(
            [shapes(KeyType::TEXT), shapes(KeyType::IP)],
            [
                [9662286128718976262, 9662286128718976262],
                [7555451912884921799, 6623060116518237136]
            ]
        );
    }
}
