//! Request ids on their way to and from a state folder. Each is shown as its digest and its stored form.

use super::Memory;
use super::id_log::{self, Entry};
use crate::step::{IdDigest, Receipt, RequestId, Unreadable};
use crate::strategy::Micros;

/// How far a walk through the ids has got.
#[derive(Clone, Copy, Default)]
pub(crate) struct IdCursor {
    shard: usize,
    within: id_log::Cursor,
}

fn saving(mut show: impl FnMut(&[u8], &[u8])) -> impl FnMut(&Entry) {
    let mut stored = Vec::new();
    move |entry| {
        stored.clear();
        _ = postcard::to_io(&entry.forget_at, &mut stored);
        entry.receipt.encode(&mut stored);
        show(&entry.digest.0, &stored);
    }
}

impl Memory {
    /// Shows a few more live ids. Returns where to go on from, if anywhere.
    pub(crate) fn walk_ids(
        &self,
        at: IdCursor,
        show: impl FnMut(&[u8], &[u8]),
    ) -> Option<IdCursor> {
        let (now, log) = (self.now(), self.ids.log(at.shard)?);
        Some(match log.lock().walk(at.within, now, saving(show)) {
            Some(within) => IdCursor { within, ..at },
            None => IdCursor { shard: at.shard + 1, ..IdCursor::default() },
        })
    }

    /// Shows the ids that have been added since this was last called, and calls `between` now and then
    /// when no lock is held.
    pub(crate) fn take_new_ids(&self, show: impl FnMut(&[u8], &[u8]), mut between: impl FnMut()) {
        let (now, mut show) = (self.now(), saving(show));
        for log in (0..).map_while(|shard| self.ids.log(shard)) {
            while log.lock().take_new(now, &mut show) {
                between();
            }
        }
    }

    /// Takes in a saved id, unless it has expired since. Of two under one digest, the later one holds.
    pub(crate) fn restore_id(&self, digest: &[u8], stored: &[u8]) -> Result<(), Unreadable> {
        let digest = IdDigest(digest.try_into().map_err(|_| Unreadable)?);
        let (forget_at, receipt): (Micros, _) =
            postcard::take_from_bytes(stored).map_err(|_| Unreadable)?;
        let (receipt, now) = (Receipt::decode(receipt).ok_or(Unreadable)?, self.now());
        let held_until = self.find_id(digest, now).map(|it| it.forget_at);
        if forget_at > held_until.unwrap_or(now) {
            let id = RequestId { digest, ttl: forget_at - now };
            held_until.iter().for_each(|_| self.remember(id, None, now));
            self.remember(id, Some(receipt), now);
        }
        Ok(())
    }
}
