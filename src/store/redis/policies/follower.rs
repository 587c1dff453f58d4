//! Following the list of edits, and writing to it.

use std::sync::Arc;
use std::time::Duration;

use super::draft::{Draft, PIECE_BYTES};
use super::list::{EditList, End, Place};
use super::mark::{Mark, Version};
use super::merge::{self, Listed};
use super::plan::{Planned, plan};
use crate::error::Error;
use crate::limiter::Limiter;
use crate::memory::InForce;
use crate::policy::{Catalog, Change, PolicyFile};
use crate::store::redis::link::Down;
use crate::store::{Health, blocking, record};
use crate::strategy::Micros;

/// A change that has got no further for this long was left by a daemon that died.
const ABANDONED_AFTER: Micros = Micros::from_secs(5);
const WAIT_FOR_WRITER: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(in crate::store::redis) enum Trouble {
    /// It may work later.
    Down(Down),
    Refused(Error),
}

impl From<Down> for Trouble {
    fn from(down: Down) -> Self {
        Self::Down(down)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Down(down) => down.into(),
            Trouble::Refused(error) => error,
        }
    }
}

/// What a daemon that knows no version puts in an empty store.
pub(super) struct Seed {
    pub(super) file: Arc<PolicyFile>,
    /// Whether an operator gave it. The default policy never overrules what the fleet knows.
    pub(super) is_given: bool,
}

/// Keeps a limiter's catalog equal to what the list adds up to.
pub(in crate::store::redis) struct Follower {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    place: Place,
    end: End,
    /// The latest that a mark has held.
    version: Option<Version>,
    /// How many edits lie before `place`.
    edits: usize,
    /// Whether a released daemon has written a batch that is too large to read without holding up the store.
    has_oversized_batch: bool,
    /// How often the catalog has been replaced whole.
    pub(super) restarts: u64,
}

impl Follower {
    pub(in crate::store::redis) fn new(limiter: Arc<Limiter>, health: Arc<Health>) -> Self {
        let (place, end, version, edits, has_oversized_batch, restarts) = Default::default();
        Self { limiter, health, place, end, version, edits, has_oversized_batch, restarts }
    }

    pub(super) fn in_force(&self) -> Arc<InForce> {
        self.limiter.memory.in_force()
    }

    /// Applies what is new in the list, or mends the list if it is behind.
    pub(super) async fn catch_up(
        &mut self,
        list: &impl EditList,
        seed: Option<&Seed>,
    ) -> Result<(), Trouble> {
        loop {
            let (from, elements) = self.read(list).await?;
            if from > 0 && elements.is_empty() {
                return Ok(());
            }
            let before = if from > 0 {
                self.version
            } else {
                Mark::decode(&self.end.version_mark).version()
            };
            if from > 0 || merge::has_all_of(&Listed::all_in(&elements, before), self.known()) {
                self.apply(from, elements, before).await?;
            } else {
                self.mend(list, elements, before, seed).await?;
            }
        }
    }

    /// Does what released daemons leave undone: gives their changes a version, and cuts up a batch
    /// that is too large. It is no loss if another daemon gets in first.
    pub(super) async fn tidy(&mut self, list: &impl EditList) -> Result<(), Trouble> {
        if self.ends_in_version() && !self.has_oversized_batch {
            return Ok(());
        }
        let draft = self.start_draft(self.has_oversized_batch).await?;
        self.write(list, self.place.length, draft).await.map(drop)
    }

    /// Plans `change` on the latest policies if it `is_wanted` there, and writes it unless another
    /// daemon wrote first. Returns whether anything changed.
    pub(super) async fn change(
        &mut self,
        list: &impl EditList,
        change: &Change,
        is_wanted: impl Fn(&Catalog) -> bool,
    ) -> Result<bool, Trouble> {
        loop {
            self.catch_up(list, None).await?;
            let (in_force, change) = (self.limiter.memory.in_force(), change.clone());
            if !is_wanted(&in_force.catalog) {
                return Ok(false);
            }
            let is_bloated = record::is_bloated(self.edits, in_force.catalog.entry_count());
            let draft = self.start_draft(is_bloated).await?;
            let current = draft.version().or(self.version);
            let planned = blocking(move || plan(&in_force.catalog, &change, draft)).await??;
            let Some(Planned { next, mut draft, hand_overs }) = planned else { return Ok(false) };
            draft.end_change(self.version_after(current));
            for hand_over in &hand_overs {
                list.hand_over(hand_over).await?;
            }
            if self.write(list, self.place.length, draft).await? {
                let limiter = self.limiter.clone();
                blocking(move || limiter.memory.install_catalog(next)).await?;
                return Ok(true);
            }
        }
    }

    /// The elements from this daemon's place on, or from 0 if that is gone.
    async fn read(&mut self, list: &impl EditList) -> Result<(usize, Vec<Vec<u8>>), Down> {
        let (mut place, mut from, mut elements) =
            (self.place.clone(), self.place.length, Vec::new());
        loop {
            let page = list.read(&place).await?;
            if page.from == 0 {
                (from, elements) = (0, Vec::new());
            }
            elements.extend(page.elements);
            if page.is_last {
                self.end = page.end;
                return Ok((from, elements));
            }
            let mark = elements.last().cloned().unwrap_or_default();
            place = Place { length: from + elements.len(), mark };
        }
    }

    /// Puts in force the `elements` at the place `from`, which come after the version `before`.
    async fn apply(
        &mut self,
        from: usize,
        mut elements: Vec<Vec<u8>>,
        before: Option<Version>,
    ) -> Result<(), Error> {
        let marks = elements.iter().skip(1).step_by(2);
        let version = marks.rev().find_map(|mark| Mark::decode(mark).version()).or(before);
        let is_oversized = elements.iter().any(|batch| batch.len() > 4 * PIECE_BYTES);
        let place = Place {
            length: from + elements.len(),
            mark: elements.last().cloned().unwrap_or_default(),
        };

        let (limiter, health) = (self.limiter.clone(), self.health.clone());
        let applied = blocking(move || {
            let earlier = &limiter.memory.in_force().catalog;
            let mut catalog = if from == 0 { Catalog::default() } else { earlier.clone() };
            let mut reader = record::Reader::tolerant(limiter.registry(), earlier);
            for change in Listed::all_in(&elements, None) {
                change.batches().try_for_each(|batch| reader.apply(batch?, &mut catalog))?;
            }
            elements.clear();
            if let Some(unknown) = reader.last_unknown.filter(|_| catalog.unknown_count() > 0) {
                health
                    .unreadable_values
                    .report(format_args!("{unknown}. Its on_store_error decides"));
            }
            limiter.memory.install_catalog(catalog);
            Ok(reader.edits)
        });
        let edits = applied.await?.map_err(|cause| self.unreadable(&cause))?;

        if from == 0 {
            (self.edits, self.has_oversized_batch) = (0, false);
            self.restarts += 1;
        }
        (self.place, self.version) = (place, version);
        self.edits += edits;
        self.has_oversized_batch |= is_oversized;
        Ok(())
    }

    /// Replaces a list that is empty or behind. The next read then applies what was carried over.
    async fn mend(
        &mut self,
        list: &impl EditList,
        elements: Vec<Vec<u8>>,
        before: Option<Version>,
        seed: Option<&Seed>,
    ) -> Result<(), Trouble> {
        let (limiter, length, known) = (self.limiter.clone(), elements.len(), self.known());
        let is_given = seed.is_none_or(|seed| seed.is_given);
        let own = known.unwrap_or_else(|| Version::first(is_given.into(), self.end.now()));
        if let Some(file) = seed.filter(|_| known.is_none()).map(|seed| seed.file.clone()) {
            let limiter = limiter.clone();
            blocking(move || limiter.change(&Change::LoadFile(file))).await??;
        }
        let drafted = blocking(move || {
            merge::mend(&limiter.memory.in_force().catalog, own, &Listed::all_in(&elements, before))
        });
        let draft = drafted.await?.map_err(|cause| self.unreadable(&cause))?;
        let carries_over = draft.version() != Some(own);
        if self.write(list, length, draft).await? {
            if known.is_some() {
                tracing::warn!("the store had lost policies, and this daemon has put them back");
            }
            if carries_over {
                (self.place, self.version) = (Place::default(), Some(own));
            }
        }
        Ok(())
    }

    /// Puts `draft` at the place `start`, unless another daemon wrote first. Returns whether it did.
    async fn write(
        &mut self,
        list: &impl EditList,
        start: usize,
        draft: Draft,
    ) -> Result<bool, Trouble> {
        if let Mark::Unfinished { written_at, .. } = Mark::decode(&self.end.last_mark)
            && self.end.read_at.is_some_and(|(time, _)| {
                time.get().abs_diff(written_at.get()) < ABANDONED_AFTER.get()
            })
        {
            tokio::time::sleep(WAIT_FOR_WRITER).await;
            return Ok(false);
        }
        let (version, edits, replaces_list) = (draft.version(), draft.edits, draft.replaces_list);
        let mut place = Place { length: start, mark: Vec::new() };
        for mut append in draft.into_appends(start, &self.end) {
            if !list.append(&append).await? {
                return Ok(false);
            }
            place.length = place.length + append.elements.len() - append.drop_before;
            place.mark = append.elements.pop().unwrap_or_default();
        }
        self.edits = if replaces_list { edits } else { self.edits + edits };
        self.has_oversized_batch &= !replaces_list;
        self.end.last_mark.clone_from(&place.mark);
        (self.place, self.version) = (place, version);
        Ok(true)
    }

    /// A draft that brings the list to a version of the catalog as it is: by replacing the list if it
    /// `compacts`, and else by a mark if the list lacks one.
    async fn start_draft(&self, compacts: bool) -> Result<Draft, Error> {
        let current = self.version.filter(|_| self.ends_in_version());
        let version = current.unwrap_or_else(|| self.version_after(self.version));
        if compacts {
            let in_force = self.limiter.memory.in_force();
            return blocking(move || Draft::of_all(&in_force.catalog, version)).await;
        }
        let mut draft = Draft::default();
        if current.is_none() {
            draft.end_change(version);
        }
        Ok(draft)
    }

    fn version_after(&self, before: Option<Version>) -> Version {
        let now = self.end.now();
        before.map_or_else(|| Version::first(0, now), |before| before.next(now))
    }

    fn ends_in_version(&self) -> bool {
        Mark::decode(&self.place.mark).version().is_some()
    }

    /// The version of the catalog, counting a released daemon's changes that have none yet as one more.
    fn known(&self) -> Option<Version> {
        let is_ahead = self.place.length > 0 && !self.ends_in_version();
        self.version.map(|it| if is_ahead { it.next(Micros::ZERO) } else { it })
    }

    fn unreadable(&self, cause: &anyhow::Error) -> Error {
        let message = format!("cannot read the policies in the store: {cause:#}");
        self.health.unreadable_values.report(&message);
        Error::Unavailable(message)
    }
}
