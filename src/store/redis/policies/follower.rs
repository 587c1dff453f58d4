//! Keeping a daemon's catalog equal to what the list adds up to, and changing both.

use std::sync::Arc;

use super::cursor::{Cursor, Unread};
use super::draft::Draft;
use super::list::EditList;
use super::mark::Version;
use super::merge;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::memory::InForce;
use crate::policy::{Catalog, Change, PolicyFile};
use crate::store::audit::Applied;
use crate::store::redis::link::Down;
use crate::store::{Health, blocking, hand_over, record};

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

pub(in crate::store::redis) struct Follower {
    limiter: Arc<Limiter>,
    health: Arc<Health>,
    cursor: Cursor,
    /// How often the catalog has been taken whole from the list.
    pub(super) times_replaced: u64,
    /// The changes that this daemon has made and not yet logged.
    pub(super) applied: Vec<Applied>,
}

impl Follower {
    pub(in crate::store::redis) fn new(limiter: Arc<Limiter>, health: Arc<Health>) -> Self {
        Self { limiter, health, cursor: Cursor::default(), times_replaced: 0, applied: Vec::new() }
    }

    pub(super) fn in_force(&self) -> Arc<InForce> {
        self.limiter.memory.in_force()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.cursor.has_moved()
    }

    /// Applies what is new in the list, or mends the list if it is behind.
    pub(super) async fn catch_up(
        &mut self,
        list: &impl EditList,
        seed: Option<&Seed>,
    ) -> Result<(), Trouble> {
        while let Some(unread) = self.cursor.read(list).await? {
            let known = self.cursor.known_version();
            match unread.is_whole_list() && !merge::has_all_of(&unread.changes(), known) {
                true => self.mend(list, unread, seed).await?,
                false => self.apply(unread).await?,
            }
        }
        Ok(())
    }

    /// Does what released daemons leave undone: gives their changes a version, and cuts up a batch
    /// that is too large. It is no loss if another daemon gets in first.
    pub(super) async fn tidy(&mut self, list: &impl EditList) -> Result<(), Trouble> {
        if self.cursor.marked_version().is_none() || self.cursor.has_oversized_batch {
            let (draft, _) = self.start_draft(self.cursor.has_oversized_batch).await?;
            self.cursor.write(list, draft).await?;
        }
        Ok(())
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
            let before = self.in_force();
            if !is_wanted(&before.catalog) {
                return Ok(false);
            }
            let is_bloated = record::is_bloated(self.cursor.edits, before.catalog.entry_count());
            let (mut draft, current) = self.start_draft(is_bloated).await?;
            let (in_force, planned_change) = (before.clone(), change.clone());
            let planning = blocking(move || {
                (hand_over::plan(&in_force.catalog, &planned_change, |edit| draft.add(edit)), draft)
            });
            let (planned, mut draft) = planning.await?;
            let Some((next, hand_overs)) = planned? else { return Ok(false) };
            draft.end_change(current.next(self.cursor.now()));
            for hand_over in &hand_overs {
                list.hand_over(hand_over).await?;
            }
            if self.cursor.write(list, draft).await? {
                let limiter = self.limiter.clone();
                self.applied.push(Applied { change: change.clone(), before, after: next.clone() });
                blocking(move || limiter.memory.install_catalog(next)).await?;
                return Ok(true);
            }
        }
    }

    /// Applies `file` to this daemon, and not to the list.
    pub(super) async fn load_alone(&mut self, file: Arc<PolicyFile>) -> Result<(), Error> {
        let (limiter, before, change) =
            (self.limiter.clone(), self.in_force(), Change::LoadFile(file));
        let loading = change.clone();
        if blocking(move || limiter.change(&loading)).await?? {
            self.applied.push(Applied { change, before, after: self.in_force().catalog.clone() });
        }
        Ok(())
    }

    async fn apply(&mut self, unread: Unread) -> Result<(), Error> {
        let (limiter, health) = (self.limiter.clone(), self.health.clone());
        let applied = blocking(move || {
            let earlier = &limiter.memory.in_force().catalog;
            let mut catalog =
                if unread.is_whole_list() { Catalog::default() } else { earlier.clone() };
            let mut reader = record::Reader::tolerant(limiter.registry(), earlier);
            for change in unread.changes() {
                change.batches().try_for_each(|batch| reader.apply(batch?, &mut catalog))?;
            }
            if let Some(unknown) = reader.last_unknown.filter(|_| catalog.unknown_count() > 0) {
                let faults = &health.unreadable_values;
                faults.report(format_args!("{unknown}. Its on_store_error decides"));
            }
            limiter.memory.install_catalog(catalog);
            Ok((unread, reader.edits))
        });
        let (unread, edits) = applied.await?.map_err(|cause| self.unreadable(&cause))?;
        self.times_replaced += u64::from(unread.is_whole_list());
        self.cursor = self.cursor.after(&unread, edits);
        Ok(())
    }

    /// Replaces a `whole` list that is empty or behind. The next read applies what was carried over.
    async fn mend(
        &mut self,
        list: &impl EditList,
        whole: Unread,
        seed: Option<&Seed>,
    ) -> Result<(), Trouble> {
        let (limiter, known, end) =
            (self.limiter.clone(), self.cursor.known_version(), whole.end());
        let is_given = seed.is_none_or(|seed| seed.is_given);
        let own = known.unwrap_or_else(|| Version::first(is_given.into(), self.cursor.now()));
        if let Some(file) = seed.filter(|_| known.is_none()).map(|seed| seed.file.clone()) {
            self.load_alone(file).await?;
        }
        let drafted = blocking(move || {
            merge::mend(&limiter.memory.in_force().catalog, own, &whole.changes())
        });
        let draft = drafted.await?.map_err(|cause| self.unreadable(&cause))?;
        let carries_over = draft.version() != Some(own);
        if self.cursor.write_at(list, end, draft).await? {
            if known.is_some() {
                tracing::warn!("the store had lost policies, and this daemon has put them back");
            }
            if carries_over {
                self.cursor.rewind(own);
            }
        }
        Ok(())
    }

    /// A draft that leaves the list at a version of the catalog as it is, and that version. It replaces
    /// the list if it `compacts`, and else only adds a mark if the list lacks one.
    async fn start_draft(&self, compacts: bool) -> Result<(Draft, Version), Error> {
        let (mut draft, version) = (Draft::default(), self.cursor.version_to_mark());
        if compacts {
            let in_force = self.in_force();
            draft = blocking(move || Draft::of_all(&in_force.catalog, version)).await?;
        } else if self.cursor.marked_version().is_none() {
            draft.end_change(version);
        }
        Ok((draft, version))
    }

    fn unreadable(&self, cause: &anyhow::Error) -> Error {
        let message = format!("cannot read the policies in the store: {cause:#}");
        self.health.unreadable_values.report(&message);
        Error::Unavailable(message)
    }
}
