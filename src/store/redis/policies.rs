//! Policies and overrides in the store: one list of edits that every daemon follows.
//!
//! The list alternates a batch of edits with a random mark. A daemon's place in it is the list's
//! length and last mark, so it notices a list that was compacted, lost or rolled back by a failover.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::Shared;
use super::edits::{EditBatch, FORMAT, HandOver, Planned, apply, plan};
use super::link::Script;
use crate::error::Error;
use crate::policy::{Change, FileDigest};
use crate::store::blocking;
use crate::strategy::Micros;

/// A million overrides take far longer to send than a decision may.
const PATIENCE: Duration = Duration::from_secs(5);
/// A larger batch is sent in pieces, since sending a command copies it three times.
const PIECE_BYTES: usize = 1 << 20;

/// Gives the list KEYS[1] from a daemon's place in it, or whole if that place is gone. It also notes
/// that the daemon's config file, KEYS[2], is in use, and says whether the one in force, KEYS[3], is.
static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local from = tonumber(ARGV[1])
         if redis.call('LINDEX', KEYS[1], from - 1) ~= ARGV[2] then from = 0 end
         local current_in_use = redis.call('EXISTS', KEYS[3])
         redis.pcall('SET', KEYS[2], '\\1', 'PX', 3000)
         return { redis.call('TIME'), current_in_use, from, redis.call('LRANGE', KEYS[1], from, -1) }",
    )
});

/// Adds the piece ARGV[2] to the upload KEYS[1], if that has the ARGV[1] bytes that come before it.
/// An upload that its daemon abandons expires.
static UPLOAD: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[1] == '0' then redis.call('SET', KEYS[1], '', 'PX', 60000) end
         if redis.call('SETRANGE', KEYS[1], 0, '') ~= tonumber(ARGV[1]) then return 0 end
         redis.call('SETRANGE', KEYS[1], ARGV[1], ARGV[2])
         return 1",
    )
});

/// Adds a batch and the mark ARGV[2] to the list KEYS[1], if that still ends with the mark ARGV[1].
/// The batch is the ARGV[4] bytes uploaded to KEYS[2], and then ARGV[5]. ARGV[3] drops all before it.
static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local start = redis.call('GET', KEYS[2]) or ''
         redis.call('DEL', KEYS[2])
         if #start ~= tonumber(ARGV[4]) then return 0 end
         if (redis.call('LINDEX', KEYS[1], -1) or '') ~= ARGV[1] then return 0 end
         redis.call('RPUSH', KEYS[1], start .. ARGV[5], ARGV[2])
         if ARGV[3] == '1' then redis.call('LTRIM', KEYS[1], -2, -1) end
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
                    blocking(move || EditBatch::of_all(&limiter.memory.in_force().catalog)).await?;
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
    async fn write(&mut self, shared: &Shared, batch: &EditBatch) -> Result<bool, Error> {
        let random = fastrand::u64(..);
        let (mark, upload) =
            ([&[FORMAT][..], &random.to_le_bytes()].concat(), shared.names.upload(random));
        let (start, end) = batch.bytes.split_at(batch.bytes.len().saturating_sub(PIECE_BYTES));
        for (offset, piece) in (0usize..).step_by(PIECE_BYTES).zip(start.chunks(PIECE_BYTES)) {
            let arguments = |it: &mut redis::Cmd| _ = it.arg(offset).arg(piece);
            if !shared.link.run::<bool>(&UPLOAD, &[&upload], arguments, PATIENCE).await? {
                return Err(Error::Unavailable(
                    "the store lost part of the change on its way".into(),
                ));
            }
        }
        let arguments = |it: &mut redis::Cmd| {
            it.arg(&self.mark[..])
                .arg(&mark[..])
                .arg(batch.replaces_list)
                .arg(start.len())
                .arg(end);
        };
        let keys = [&*shared.names.policies, &upload];
        let written = shared.link.run(&WRITE, &keys, arguments, PATIENCE).await?;
        if written {
            let (length, edits) =
                if batch.replaces_list { (0, 0) } else { (self.length, self.edits) };
            (self.length, self.mark, self.edits) = (length + 2, mark, edits + batch.edits);
        }
        Ok(written)
    }
}
