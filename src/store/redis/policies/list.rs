//! The list of edits as the store keeps it: reading it in pages, and adding to it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use crate::policy::FileDigest;
use crate::store::hand_over::HandOver;
use crate::store::redis::Shared;
use crate::store::redis::link::{Down, Purpose, Script};
use crate::strategy::Micros;

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static APPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("append.lua")));
static HAND_OVER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("hand_over.lua")));

/// What a follower needs of the store. Tests put a model in its place.
pub(super) trait EditList {
    async fn read(&self, after: &Place) -> Result<Page, Down>;

    /// Returns whether the list still ended as expected, and so was changed.
    async fn append(&self, append: &Append) -> Result<bool, Down>;

    async fn hand_over(&self, hand_over: &HandOver) -> Result<(), Down>;
}

/// A daemon's place in the list. The mark shows whether the list before it is still the same.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub(super) length: usize,
    pub(super) mark: Vec<u8>,
}

pub(super) struct Page {
    /// The place that was asked for, or 0 if that is gone.
    pub(super) from: usize,
    pub(super) elements: Vec<Vec<u8>>,
    pub(super) is_last: bool,
    pub(super) end: End,
}

/// The end of the list, at the time of a read.
#[derive(Clone, Default)]
pub(super) struct End {
    /// Empty if the list is.
    pub(super) last_mark: Vec<u8>,
    /// The latest mark with a version. It is also kept outside the list, since a released daemon drops
    /// all marks when it compacts that.
    pub(super) version_mark: Vec<u8>,
    /// The store's time at the read, and the moment of it here.
    pub(super) read_at: Option<(Micros, Instant)>,
}

impl End {
    /// The store's time now. Planning a large change takes seconds, so it is not that of the read.
    pub(super) fn now(&self) -> Micros {
        self.read_at.map_or(Micros::ZERO, |(time, moment)| time + moment.elapsed().into())
    }
}

pub(super) struct Append {
    pub(super) last_mark: Vec<u8>,
    /// Where to cut off what another daemon left unfinished, before the new elements are added.
    pub(super) cut_at: Option<usize>,
    pub(super) elements: Vec<Vec<u8>>,
    /// How many elements then go from the start.
    pub(super) drop_before: usize,
    /// Whether the last element is a mark with a version.
    pub(super) is_finished: bool,
}

pub(super) struct StoredList<'a> {
    shared: &'a Shared,
    /// This daemon's own config file, which each read tells the others is in use.
    file: Option<FileDigest>,
    file_in_force_is_in_use: AtomicBool,
}

impl<'a> StoredList<'a> {
    pub(super) fn new(shared: &'a Shared, file: Option<FileDigest>) -> Self {
        Self { shared, file, file_in_force_is_in_use: AtomicBool::new(true) }
    }

    /// Whether a running daemon had the config file that was in force, at the last read.
    pub(super) fn file_in_force_is_in_use(&self) -> bool {
        self.file_in_force_is_in_use.load(Relaxed)
    }

    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        add_arguments: impl Fn(&mut Cmd) -> &mut Cmd,
    ) -> Result<T, Down> {
        let link = &self.shared.link;
        let ran =
            link.run(Purpose::Policies, script, keys, |command, _| _ = add_arguments(command));
        Ok(ran.await?.reply)
    }
}

impl EditList for StoredList<'_> {
    async fn read(&self, after: &Place) -> Result<Page, Down> {
        let Shared { names, limiter, clock, .. } = self.shared;
        let in_force = limiter.memory.in_force().catalog.file_history().first().copied();
        let [own, current] = [self.file, in_force].map(|file| names.file_in_use(file));
        let (keys, asked) = ([&*names.policies, &names.version(), &own, &current], Instant::now());
        let (from, elements, is_last, last_mark, version_mark, time, is_in_use) =
            self.run(&READ, &keys, |it| it.arg(after.length).arg(&after.mark[..])).await?;
        clock.correct(Micros::new(time), asked);
        let read_at = Some((Micros::new(time), Instant::now()));
        self.file_in_force_is_in_use.store(is_in_use, Relaxed);
        Ok(Page { from, elements, is_last, end: End { last_mark, version_mark, read_at } })
    }

    async fn append(&self, append: &Append) -> Result<bool, Down> {
        let Append { last_mark, cut_at, elements, drop_before, is_finished } = append;
        let cut_at = cut_at.map(|place| place.to_string()).unwrap_or_default();
        let version_mark = elements.last().filter(|_| *is_finished).map_or(&[][..], Vec::as_slice);
        let names = &self.shared.names;
        self.run(&APPEND, &[&names.policies, &names.version()], |it| {
            it.arg(&last_mark[..]).arg(&cut_at).arg(drop_before).arg(version_mark).arg(elements)
        })
        .await
    }

    async fn hand_over(&self, hand_over: &HandOver) -> Result<(), Down> {
        let HandOver { policy, key, labels, carries } = hand_over;
        let [from, to] = labels.map(|label| self.shared.names.usage(policy, label, key));
        self.run(&HAND_OVER, &[&from, &to], |it| it.arg(carries)).await
    }
}
