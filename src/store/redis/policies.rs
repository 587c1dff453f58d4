//! Policies and overrides in the store: one list of edits that every daemon follows.
//!
//! The list alternates a batch of edits with a random mark. A daemon's place in it is the list's
//! length and last mark, so it notices a list that was compacted, lost or rolled back by a failover.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Context;
use smol_str::SmolStr;

use super::Shared;
use super::link::Script;
use crate::error::Error;
use crate::limiter::Limiter;
use crate::policy::{Catalog, Change, Edit, FileDigest, Generation};
use crate::store::{blocking, record};
use crate::strategy::Micros;
use crate::table::Hashed;

const FORMAT: u8 = 1;
/// A million overrides take far longer to send than a decision may.
const PATIENCE: Duration = Duration::from_secs(5);

static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local from = tonumber(ARGV[1])
         if redis.call('LINDEX', KEYS[1], from - 1) ~= ARGV[2] then from = 0 end
         local current_in_use = redis.call('EXISTS', KEYS[3])
         redis.pcall('SET', KEYS[2], '\\1', 'PX', 3000)
         return { redis.call('TIME'), current_in_use, from, redis.call('LRANGE', KEYS[1], from, -1) }",
    )
});

static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if (redis.call('LINDEX', KEYS[1], -1) or '') ~= ARGV[1] then return 0 end
         redis.call('RPUSH', KEYS[1], ARGV[2], ARGV[3])
         if ARGV[4] == '1' then redis.call('LTRIM', KEYS[1], -2, -1) end
         return 1",
    )
});

/// Gives KEYS[2] the value of KEYS[1] if ARGV[1] says to keep it, and else none.
static HAND_OVER: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local value, lifetime = redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])
         if value and lifetime > 0 and ARGV[1] == '1' then
           return redis.call('SET', KEYS[2], value, 'PX', lifetime)
         end
         return redis.call('DEL', KEYS[2])",
    )
});

/// How much of the list this daemon has applied.
#[derive(Default)]
pub(super) struct Follower {
    length: usize,
    mark: Vec<u8>,
    edits: usize,
    /// This daemon's own config file, which it tells the others is in use.
    pub(super) file: Option<FileDigest>,
}

impl Follower {
    /// Applies what is new. Returns whether a running daemon has the config file that is in force.
    pub(super) async fn catch_up(&mut self, shared: &Shared) -> Result<bool, Error> {
        loop {
            let in_force = shared.limiter.memory.in_force().catalog.file_history().first().copied();
            let [own, current] = [self.file, in_force].map(|file| shared.names.file_in_use(file));
            let (keys, asked) = ([&*shared.names.policies, &own, &current], Instant::now());
            let place = |command: &mut redis::Cmd| _ = command.arg(self.length).arg(&self.mark[..]);
            let ((secs, micros), in_use, from, entries): ((u64, u64), bool, usize, Vec<Vec<u8>>) =
                shared.link.run(&READ, &keys, place, PATIENCE).await?;
            shared.clock.correct(Micros::from_secs(secs) + Micros::new(micros), asked);

            if let Some(mark) = entries.last().cloned() {
                let (limiter, length) = (shared.limiter.clone(), from + entries.len());
                let applied = blocking(move || apply(&limiter, from == 0, &entries)).await?;
                let edits = applied.map_err(|cause| {
                    let name = &shared.names.policies;
                    let message =
                        format!("cannot read the policies in the store, at {name}: {cause:#}");
                    shared.health.unreadable_values.report(&message);
                    Error::Unavailable(message)
                })?;
                self.edits = if from == 0 { edits } else { self.edits + edits };
                (self.length, self.mark) = (length, mark);
            } else if from > 0 {
                return Ok(in_use);
            } else {
                // The store is new or has lost its data, so it gets what this daemon knows.
                self.mark.clear();
                let limiter = shared.limiter.clone();
                let all =
                    blocking(move || Batch::of_all(&limiter.memory.in_force().catalog)).await?;
                self.write(shared, &all).await?;
            }
        }
    }

    /// Plans `change` on the latest policies, and writes it unless another daemon wrote first.
    pub(super) async fn change(&mut self, shared: &Shared, change: &Change) -> Result<bool, Error> {
        loop {
            self.catch_up(shared).await?;
            let (limiter, change, written) = (shared.limiter.clone(), change.clone(), self.edits);
            let Some(Planned { next, batch, hand_overs }) =
                blocking(move || plan(&limiter, &change, written)).await??
            else {
                return Ok(false);
            };
            for HandOver { policy, key, labels, carries } in hand_overs {
                let [from, to] = labels.map(|label| shared.names.usage(&policy, label, &key));
                let carries = |command: &mut redis::Cmd| _ = command.arg(carries);
                shared.link.run::<()>(&HAND_OVER, &[&from, &to], carries, PATIENCE).await?;
            }
            if self.write(shared, &batch).await? {
                let limiter = shared.limiter.clone();
                return blocking(move || limiter.memory.install_catalog(next)).await.map(|()| true);
            }
        }
    }

    /// Puts `batch` in the list, unless another daemon wrote first. Returns whether it did.
    async fn write(&mut self, shared: &Shared, batch: &Batch) -> Result<bool, Error> {
        let mark = [&[FORMAT][..], &fastrand::u64(..).to_le_bytes()].concat();
        let arguments = |it: &mut redis::Cmd| {
            _ = it.arg(&self.mark[..]).arg(&batch.bytes[..]).arg(&mark[..]).arg(batch.replaces_list)
        };
        let written =
            shared.link.run(&WRITE, &[&shared.names.policies], arguments, PATIENCE).await?;
        if written {
            let (length, edits) =
                if batch.replaces_list { (0, 0) } else { (self.length, self.edits) };
            (self.length, self.mark, self.edits) = (length + 2, mark, edits + batch.edits);
        }
        Ok(written)
    }
}

/// One element of the list.
struct Batch {
    bytes: Vec<u8>,
    edits: usize,
    /// Whether it starts with the whole catalog, so that the elements before it can go.
    replaces_list: bool,
}

impl Batch {
    fn empty() -> Self {
        Self { bytes: vec![FORMAT], edits: 0, replaces_list: false }
    }

    fn of_all(catalog: &Catalog) -> Self {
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
struct Planned {
    next: Catalog,
    batch: Batch,
    hand_overs: Vec<HandOver>,
}

/// A key that loses its override, and whose usage therefore gets another Redis key.
struct HandOver {
    policy: SmolStr,
    key: SmolStr,
    /// Before and after.
    labels: [Generation; 2],
    /// Whether the usage goes along. If not, whatever is under the new name must go.
    carries: bool,
}

/// Plans `change` for a list that holds `written` edits. Gives nothing if it changes nothing.
fn plan(limiter: &Limiter, change: &Change, written: usize) -> Result<Option<Planned>, Error> {
    let (catalog, mut deleted) = (&limiter.memory.in_force().catalog, Vec::new());
    let is_bloated = record::is_bloated(written, catalog.entry_count());
    let mut batch = if is_bloated { Batch::of_all(catalog) } else { Batch::empty() };
    let next = catalog.after(change, |edit| {
        batch.add(edit);
        if let Edit::Override { policy, key, to: None } = edit {
            deleted.push((policy.clone(), key.clone()));
        }
    })?;
    let Some(next) = next else { return Ok(None) };
    let hand_overs = deleted.into_iter().filter_map(|(policy, key)| {
        let (old, new) = (catalog.get(&policy).ok()?, next.get(&policy).ok()?);
        let labels = [old, new].map(|entry| entry.usage_label(Hashed::new(&*key)));
        let carries = old.rule_for(&key).0.carries_over_to(new.rule_for(&key).0);
        (labels[0] != labels[1]).then_some(HandOver { policy, key, labels, carries })
    });
    Ok(Some(Planned { hand_overs: hand_overs.collect(), next, batch }))
}

/// Applies elements of the list, which are the `whole` of it or its new end. Returns their edits' count.
fn apply(limiter: &Limiter, whole: bool, elements: &[Vec<u8>]) -> anyhow::Result<usize> {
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
