//! Stores of format 1, and the old daemons that may still be using one.
//!
//! An old daemon that starts after the migration finds policies that it cannot read, and exits. One that was only
//! paused meanwhile cannot replace them, because of the [fence](OldDaemons::fence). It can still count on a key
//! that is new or of format 1, by compare-and-set, and new daemons read that as they do any old value.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use futures_util::future::try_join_all;
use limiter_core::memory::SavedKey;
use limiter_core::policy::{Catalog, CatalogEntry, Namespaces};
use limiter_core::{Error, Registry, Rule};
use prost::Message;

use super::usage::{upgrade_receipt, upgrade_usage};
use super::{OldCatalogReader, Relabelling};
use crate::record::CatalogReader;
use crate::redis::{Redis, Script};
use crate::remote::{Contents, Down, StoredValue};
use crate::storage::{KeyStore, ScanPosition};

const OLD_FORMAT: u8 = 1;
const COPIED_AT_ONCE: usize = 64;

static COPY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("copy.lua")));

/// What the migration needs of the store, besides the list of policies.
pub(crate) trait OldDaemons {
    /// Whether an old daemon with one of these config `files`, or with none, has polled in the last 3 s.
    async fn any_is_running(&self, files: &[u64]) -> Result<bool, Down>;

    /// Keeps an old daemon from taking the new list for a lost one, and writing its own policies over it.
    async fn fence(&self) -> Result<(), Down>;

    /// Copies these keys' usage to their new labels.
    async fn relabel(&self, keys: &[Relabelling]) -> Result<(), Down>;

    /// Keeps the keys of the `catalog`'s calendars past the end of their periods, at which they would expire.
    async fn keep_periods(&self, catalog: &Catalog) -> Result<(), Error>;
}

/// The policies of a list of format 1.
pub(crate) struct OldList {
    pub(crate) catalog: Catalog,
    pub(crate) relabellings: Vec<Relabelling>,
    pub(crate) files: Vec<u64>,
}

impl OldList {
    /// Whether the whole list, which has these `elements`, is an old one.
    pub(crate) fn is_one(elements: &[Vec<u8>]) -> bool {
        elements.first().is_some_and(|batch| batch.starts_with(&[OLD_FORMAT]))
    }

    /// Reads the list, which alternates a batch of records with a mark, as today's does.
    pub(crate) fn read(elements: &[Vec<u8>], registry: &Registry) -> anyhow::Result<Self> {
        // A last mark of the kind 2 says where a change begins that its daemon never finished.
        let unfinished =
            elements.last().and_then(|mark| mark.get(9..)?.strip_prefix(&[2])?.first_chunk());
        let end = unfinished.map_or(elements.len(), |start| f64::from_le_bytes(*start) as usize);
        let mut reader = OldCatalogReader::new(registry);
        for batch in elements.iter().take(end).step_by(2) {
            reader.read(batch.strip_prefix(&[OLD_FORMAT]).context("they have two formats")?)?;
        }
        let catalog = reader.finish()?;
        Ok(Self { relabellings: reader.relabellings(&catalog), catalog, files: reader.old_files })
    }
}

impl OldDaemons for Redis {
    async fn any_is_running(&self, files: &[u64]) -> Result<bool, Down> {
        let names: Vec<_> = files
            .iter()
            .chain([&0])
            .map(|it| format!("{}:file:{it:x}", self.names.policies))
            .collect();
        Ok(self.link.get_each(names.iter().map(String::as_str)).await?.iter().any(Option::is_some))
    }

    /// 75fb56b takes the version of a list whose marks it cannot read from this key. It defers to a list that was
    /// begun before its own, and this one was begun at time 0.
    async fn fence(&self) -> Result<(), Down> {
        let (name, mark) = (
            format!("{}:version", self.names.policies),
            [OLD_FORMAT, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0],
        );
        let command = redis::cmd("SET").arg(&name).arg(&mark[..]).clone();
        self.link.ask_each::<()>(vec![(name.into(), command)]).await.map(drop)
    }

    async fn relabel(&self, keys: &[Relabelling]) -> Result<(), Down> {
        let copy = async |Relabelling { policy, key, from, to }: &Relabelling| {
            let [from, to] = [from, to].map(|label| self.names.usage(policy, *label, key));
            self.run::<()>(&COPY, &[&from, &to], |it| it.arg(0)).await
        };
        for some in keys.chunks(COPIED_AT_ONCE) {
            try_join_all(some.iter().map(copy).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn keep_periods(&self, catalog: &Catalog) -> Result<(), Error> {
        let is_calendar = |it: &&Arc<CatalogEntry>| it.settings().rule.periods_kept().is_some();
        let calendars: Vec<_> = catalog.policies.values().filter(is_calendar).collect();
        let mut position = calendars.first().map(|_| ScanPosition::default());
        let calendars = Arc::new(Namespaces::of(calendars));
        let keep = async |SavedKey { address, key, .. }: &SavedKey| {
            let Some((_, rule)) = calendars.reader_of(address, key) else { return Ok(()) };
            let name = self.names.usage(&address.namespace, address.label, key);
            let millis = rule.retention().get() / 1000;
            self.run::<()>(&COPY, &[&name, &name], |it| it.arg(millis)).await
        };
        while let Some(at) = position {
            let keys;
            (keys, position) = self.scan(at, &calendars, COPIED_AT_ONCE).await?;
            try_join_all(keys.iter().map(keep).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}

/// Makes a `value` of format 1 into one of today's, with the same token. It holds usage under this `rule`, or
/// else a request id.
pub(crate) fn upgrade_value(value: &mut StoredValue, rule: Option<&Rule>) {
    let Some(old) = value.contents_in_format(OLD_FORMAT) else { return };
    let record = match rule {
        Some(its) => upgrade_usage(old.record, its.name(), rule).map(|it| it.encode_to_vec()),
        None => upgrade_receipt(old.record).map(|it| it.encode_to_vec()),
    };
    // No record starts with a zero, so a damaged one stays unreadable.
    *value = StoredValue::new(Contents { record: &record.unwrap_or_else(|| vec![0]), ..old });
}
