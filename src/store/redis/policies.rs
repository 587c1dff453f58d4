//! Policies and overrides in the store: one list of edits that every daemon follows.
//!
//! The list alternates a batch of edits with a random mark. A daemon's place in it is the list's
//! length and last mark, so it notices a list that was compacted, lost or rolled back by a failover.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::Shared;
use super::link::Script;
use crate::limiter::policy::{Catalog, Change, Edit, FileDigest};
use crate::limiter::{Error, Limiter, Micros, Registry};
use crate::store::{blocking, record};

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
            let in_force = shared.limiter.catalog().file_history().first().copied();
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
                self.write(shared, &[], true).await?;
            }
        }
    }

    /// Plans `change` on the latest policies, and writes it unless another daemon wrote first.
    pub(super) async fn change(&mut self, shared: &Shared, change: &Change) -> Result<bool, Error> {
        loop {
            self.catch_up(shared).await?;
            let (limiter, change) = (shared.limiter.clone(), change.clone());
            let edits = blocking(move || limiter.catalog().plan(&change)).await??;
            if edits.is_empty() {
                return Ok(false);
            }
            for (from, to, keep) in hand_overs(shared, &edits) {
                let keep = |command: &mut redis::Cmd| _ = command.arg(keep);
                shared.link.run::<()>(&HAND_OVER, &[&from, &to], keep, PATIENCE).await?;
            }
            let compact = record::is_bloated(self.edits, shared.limiter.catalog().entry_count());
            if self.write(shared, &edits, compact).await? {
                let limiter = shared.limiter.clone();
                return blocking(move || limiter.apply(edits)).await.map(|()| true);
            }
        }
    }

    /// Adds `edits` to the list, or makes the list the `whole` catalog followed by them.
    async fn write(&mut self, shared: &Shared, edits: &[Edit], whole: bool) -> Result<bool, Error> {
        let (limiter, new) = (shared.limiter.clone(), edits.to_vec());
        let (batch, count) = blocking(move || {
            let (catalog, mut batch) = (limiter.catalog(), vec![FORMAT]);
            let all = whole.then(|| catalog.to_edits()).into_iter().flatten().chain(new);
            let count = all.map(|edit| record::encode(&edit, &mut batch)).count();
            (batch, count)
        })
        .await?;
        let mark = [&[FORMAT][..], &fastrand::u64(..).to_le_bytes()].concat();
        let arguments = |it: &mut redis::Cmd| {
            _ = it.arg(&self.mark[..]).arg(&batch[..]).arg(&mark[..]).arg(whole)
        };
        let written =
            shared.link.run(&WRITE, &[&shared.names.policies], arguments, PATIENCE).await?;
        if written {
            let (length, edits) = if whole { (0, 0) } else { (self.length, self.edits) };
            (self.length, self.mark, self.edits) = (length + 2, mark, edits + count);
        }
        Ok(written)
    }
}

/// Applies entries of the list, which are the `whole` of it or its new end. Returns their edits' count.
fn apply(limiter: &Limiter, whole: bool, entries: &[Vec<u8>]) -> anyhow::Result<usize> {
    let mut edits = Vec::new();
    for batch in entries.iter().step_by(2) {
        edits.extend(decode(batch, limiter.registry())?);
    }
    let count = edits.len();
    if whole {
        let mut stored = Catalog::default();
        edits.into_iter().for_each(|edit| drop(stored.apply(edit)));
        edits = limiter.catalog().edits_to_become(&stored);
    }
    limiter.apply(edits);
    Ok(count)
}

fn decode(batch: &[u8], registry: &Registry) -> anyhow::Result<Vec<Edit>> {
    let records = batch.strip_prefix(&[FORMAT]);
    record::decode(
        records.context("they have another format; is this limiterd too old?")?,
        registry,
    )
}

/// For each deleted override whose usage is filed apart from its policy's: its name, the name that
/// takes over, and whether the usage carries.
fn hand_overs(shared: &Shared, edits: &[Edit]) -> Vec<(Arc<str>, Arc<str>, bool)> {
    let (catalog, mut edited, mut moves) = (shared.limiter.catalog(), HashMap::new(), Vec::new());
    for edit in edits {
        if let Edit::Policy { name, to: Some(policy) } = edit {
            edited.insert(name, policy);
        } else if let Edit::Override { policy: name, key, to: None } = edit
            && let Ok(old) = catalog.resolve(name, key)
            && let Ok(listing) = catalog.get(name)
        {
            let policy = edited.get(name).copied().unwrap_or(&listing.policy);
            let [from, to] = [old.filed_under, policy.filed_under(policy.generation)]
                .map(|generation| shared.names.usage(name, generation, key));
            if from != to {
                moves.push((from, to, old.rule.carries_over_to(&policy.settings.rule)));
            }
        }
    }
    moves
}
