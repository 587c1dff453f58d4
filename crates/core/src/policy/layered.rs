//! Entries by key, where timed ones lie over lasting ones. Overrides and access lists are both kept so.

use std::fmt;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use itertools::Itertools;
use smol_str::SmolStr;

use super::catalog::{changes, set};
use super::entries_after;
use crate::error::Error;
use crate::strategy::Micros;
use crate::text::Quoted;

const MAX_NOTE_BYTES: usize = 256;
/// The most timed entries on one key.
const MOST_TIMED: usize = 8;

/// When an entry ends, why it is there, and who set it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenure {
    /// By the limiter's clock. An entry that has none is a lasting one.
    pub ends_at: Option<Micros>,
    pub note: Option<Arc<str>>,
    /// Only a timed entry has this. A lasting one is compared with config files, which cannot say it.
    pub set_by: Option<Arc<str>>,
}

pub trait Layer: Clone + PartialEq {
    fn tenure(&self) -> &Tenure;
}

/// A copy shares nearly all of its memory with the original.
#[derive(Clone, PartialEq)]
pub struct Layered<T: Layer> {
    pub lasting: OrdMap<SmolStr, T>,
    /// The newest of each key's comes first, and ends first. Those that have ended stay until a later change.
    pub(super) timed: OrdMap<SmolStr, Arc<[T]>>,
    /// When the last of each key's timed entries ends, the earliest first.
    endings: OrdSet<(Micros, SmolStr)>,
}

impl Tenure {
    /// That of an entry which is made `now`, and ends after `ttl_sec` if that is given.
    pub fn new(ttl_sec: Option<f64>, note: &str, now: Micros) -> Result<Self, Error> {
        let ttl = ttl_sec.map(|secs| {
            let problem =
                || format!("must be from 1e-6 to 315360000 seconds (ten years), got {secs:?}");
            Micros::length(secs).ok_or_else(|| Error::invalid("ttl_sec", problem()))
        });
        if note.len() > MAX_NOTE_BYTES {
            let problem = format!("must be at most {MAX_NOTE_BYTES} bytes, got {}", note.len());
            return Err(Error::invalid("note", problem));
        }
        let ends_at = ttl.transpose()?.map(|ttl| now + ttl);
        Ok(Self { ends_at, note: (!note.is_empty()).then(|| note.into()), set_by: None })
    }

    pub fn set_by(self, name: Arc<str>) -> Self {
        Self { set_by: self.ends_at.map(|_| name), ..self }
    }

    pub(super) fn end(&self) -> Micros {
        self.ends_at.unwrap_or(Micros::NEVER)
    }
}

/// For the log, each part after a space.
impl fmt::Display for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ends_at.map_or(Ok(()), |end| write!(f, " until={}", end.as_secs_f64()))?;
        self.note.as_deref().map_or(Ok(()), |note| write!(f, " note={}", Quoted(note)))
    }
}

impl<T: Layer> Default for Layered<T> {
    fn default() -> Self {
        Self { lasting: OrdMap::new(), timed: OrdMap::new(), endings: OrdSet::new() }
    }
}

impl<T: Layer> Layered<T> {
    /// How many lasting entries there are, and how many keys have timed ones.
    pub(crate) fn len(&self) -> usize {
        self.lasting.len() + self.timed.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lasting.is_empty() && self.timed.is_empty()
    }

    /// The entries of `key` that have not ended, the topmost first.
    pub fn layers(&self, key: &str, now: Micros) -> impl Iterator<Item = &T> + use<'_, T> {
        self.timed_layers(key, now).chain(self.lasting.get(key))
    }

    pub fn timed_layers(&self, key: &str, now: Micros) -> impl Iterator<Item = &T> + use<'_, T> {
        let timed = self.timed.get(key).into_iter().flat_map(|it| it.iter());
        timed.filter(move |it| now < it.tenure().end())
    }

    /// How long the timed entries of `key` that `matter` go on lying over its lasting one.
    pub fn covered_for(
        &self,
        key: &str,
        now: Micros,
        matter: impl Fn(&T) -> bool,
    ) -> Option<Micros> {
        self.timed_layers(key, now).filter(|it| matter(it)).map(|it| it.tenure().end() - now).max()
    }

    /// The keys that sort after `key`, in order.
    pub fn keys_after(&self, key: &str) -> impl Iterator<Item = &SmolStr> + use<'_, T> {
        entries_after(&self.lasting, key)
            .map(|(key, _)| key)
            .merge(self.timed_keys_after(key))
            .dedup()
    }

    /// The same for those that have timed entries, which may have ended.
    pub fn timed_keys_after(&self, key: &str) -> impl Iterator<Item = &SmolStr> + use<'_, T> {
        entries_after(&self.timed, key).map(|(key, _)| key)
    }

    /// The keys whose entries differ in `next`, in order.
    pub(crate) fn changed_keys<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = &'a SmolStr> {
        let timed = changes(&self.timed, &next.timed).map(|(key, ..)| key);
        changes(&self.lasting, &next.lasting).map(|(key, ..)| key).merge(timed).dedup()
    }

    /// The keys whose timed entries have all ended.
    pub(super) fn ended_keys(&self, now: Micros) -> impl Iterator<Item = &SmolStr> {
        self.endings.iter().take_while(move |(end, _)| *end <= now).map(|(_, key)| key)
    }

    /// The timed entries of `key` with `new` on top. Those that it outlasts could never hold again.
    pub(super) fn with_timed(&self, key: &str, new: T) -> Vec<T> {
        let under = self.timed_layers(key, new.tenure().end()).cloned().collect_vec();
        [new].into_iter().chain(under.into_iter().tail(MOST_TIMED - 1)).collect()
    }

    pub(super) fn set_timed(&mut self, key: SmolStr, layers: Vec<T>) {
        let ending = |layers: &[T]| Some((layers.last()?.tenure().end(), key.clone()));
        if let Some(old) = self.timed.get(&key).and_then(|it| ending(it)) {
            self.endings.remove(&old);
        }
        self.endings.extend(ending(&layers));
        set(&mut self.timed, key, (!layers.is_empty()).then(|| layers.into()));
    }
}
