//! The stored form of many keys' usage and request ids, in a state folder or a backup.

use anyhow::Context;
use itertools::{Itertools, chain};
use limiter_core::Micros;
use limiter_core::memory::{SavedId, SavedKey};
use limiter_core::policy::{Label, UsageAddress};
use limiter_core::step::{IdDigest, Receipt, StoredUsage};

use super::{append, read_each};

/// About the size of a frame in a state folder, which is the most that one damaged bit can cost.
const FRAME_BYTES: usize = 4 << 10;

#[derive(Clone, PartialEq, prost::Message)]
struct UsageRecord {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Kind {
    #[prost(message, tag = 1)]
    Heading(Heading),
    #[prost(message, tag = 2)]
    Key(Key),
    #[prost(message, tag = 3)]
    Id(Id),
}

/// Says whose the keys that follow it are.
#[derive(Clone, PartialEq, prost::Message)]
struct Heading {
    #[prost(string, tag = 1)]
    namespace: String,
    #[prost(fixed64, tag = 2)]
    label: u64,
    #[prost(string, tag = 3)]
    strategy: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Key {
    #[prost(string, tag = 1)]
    key: String,
    /// The key's usage, or nothing if it has been reset.
    #[prost(message, optional, tag = 2)]
    usage: Option<StoredUsage>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Id {
    #[prost(bytes, tag = 1)]
    digest: Vec<u8>,
    /// It is 0 for an id that has been removed.
    #[prost(uint64, tag = 2)]
    forget_at_micros: u64,
    #[prost(message, required, tag = 3)]
    receipt: Receipt,
    #[prost(string, tag = 4)]
    key: String,
}

pub(crate) enum Saved {
    Key(SavedKey),
    Id(SavedId),
}

/// Builds a run of records, in frames that can each be read by itself.
#[derive(Default)]
pub(crate) struct UsageWriter {
    pub(crate) bytes: Vec<u8>,
    /// How many keys and ids have been added.
    pub(crate) count: usize,
    heading: Option<Heading>,
    /// Where each frame but the first starts.
    frame_starts: Vec<usize>,
}

impl UsageWriter {
    pub(crate) fn frames(&self) -> impl Iterator<Item = &[u8]> {
        let bounds = chain!([0], self.frame_starts.iter().copied(), [self.bytes.len()]);
        bounds.tuple_windows().map(|(start, end)| &self.bytes[start..end])
    }

    pub(crate) fn add(&mut self, SavedKey { address, strategy, key, usage }: SavedKey) {
        self.start_frame_if_full();
        let UsageAddress { namespace, label: Label(label) } = address;
        let is_same = |it: &Heading| {
            it.label == label && it.namespace == namespace && it.strategy == strategy
        };
        if !self.heading.as_ref().is_some_and(is_same) {
            let heading = Heading { namespace: namespace.into(), label, strategy: strategy.into() };
            self.heading = Some(heading.clone());
            self.append(Kind::Heading(heading));
        }
        self.append(Kind::Key(Key { key, usage }));
        self.count += 1;
    }

    pub(crate) fn add_id(&mut self, &SavedId { digest, ref key, forget_at, receipt }: &SavedId) {
        self.start_frame_if_full();
        self.append(Kind::Id(Id {
            digest: digest.0.into(),
            forget_at_micros: forget_at.get(),
            receipt,
            key: key.to_string(),
        }));
        self.count += 1;
    }

    fn start_frame_if_full(&mut self) {
        if self.bytes.len() >= self.frame_starts.last().unwrap_or(&0) + FRAME_BYTES {
            self.frame_starts.push(self.bytes.len());
            self.heading = None;
        }
    }

    fn append(&mut self, kind: Kind) {
        append(&UsageRecord { kind: Some(kind) }, &mut self.bytes);
    }
}

/// The keys and ids that a `frame` holds.
pub(crate) fn read_usage(frame: &[u8]) -> impl Iterator<Item = anyhow::Result<Saved>> {
    let mut heading = None;
    let mut read =
        move |record: UsageRecord| match record.kind.context("a record is of an unknown kind")? {
            Kind::Heading(new) => {
                heading = Some(new);
                Ok(None)
            }
            Kind::Key(Key { key, usage }) => {
                let Heading { namespace, label, strategy } =
                    heading.as_ref().context("a key has no policy")?;
                Ok(Some(Saved::Key(SavedKey {
                    address: UsageAddress { namespace: namespace.into(), label: Label(*label) },
                    strategy: strategy.into(),
                    key,
                    usage,
                })))
            }
            Kind::Id(Id { digest, forget_at_micros, receipt, key }) => {
                let digest =
                    IdDigest(digest.try_into().ok().context("a request id cannot be read")?);
                Ok(Some(Saved::Id(SavedId {
                    digest,
                    key: key.into(),
                    forget_at: Micros::new(forget_at_micros),
                    receipt,
                })))
            }
        };
    read_each(frame).filter_map(move |record| record.and_then(|(it, _)| read(it)).transpose())
}
