//! The one script that an idle daemon runs. By it, daemons tell each other that they are running, with which config
//! files, what they can read, and which keys they have reset. They also hear whether the policies have changed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use itertools::Itertools;
use limiter_core::Micros;
use limiter_core::policy::Digest;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Redis;
use super::link::{Purpose, Script};
use crate::fleet::{OtherFiles, RunningFiles, vocabulary_of};
use crate::remote::{Down, RemoteUsage};

static BEAT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("heartbeat.lua")));

/// An admin change must hold everywhere within a second, and rented stores bill by the command.
pub(super) const BEAT_EVERY: Duration = Duration::from_millis(600);
/// The most resets that wait for a beat. Past that, only the daemons that have seen one know of it.
const MOST_RESETS: usize = 1024;

/// The store's time, the fleet's size, how many others are present, whether that is surely all, and whether the store
/// has lost this daemon's last beat. Then the others' files, the list's last mark, new resets, and any refusal to write.
type Reply = ([u64; 5], String, Vec<u8>, Vec<Vec<u8>>, String);

#[derive(Default)]
pub(super) struct Heartbeat {
    /// It is held during a beat, so that an old one cannot overtake a new one.
    own: tokio::sync::Mutex<Own>,
    pub(super) heard: watch::Sender<Heard>,
    pub(super) fleet_size: AtomicU64,
    /// Each is a time, a space, and the name of the usage.
    own_resets: Mutex<Vec<String>>,
    others_resets: Mutex<Vec<(Arc<str>, Micros)>>,
}

#[derive(Default)]
struct Own {
    files: Vec<Digest>,
    /// The store's time at the last beat that it took.
    last_beat: u64,
    has_left: bool,
}

#[derive(Default)]
pub(super) struct Heard {
    files: OtherFiles,
    pub(super) has_company: bool,
    /// What the list of policies ends with.
    pub(super) last_mark: Vec<u8>,
}

impl Heartbeat {
    pub(super) fn announce_reset(&self, name: &str, time: Micros) {
        let mut resets = self.own_resets.lock();
        if resets.len() < MOST_RESETS {
            resets.push(format!("{} {name}", time.get()));
        }
    }
}

impl RunningFiles for Redis {
    async fn announce(&self, files: Vec<Digest>) -> Result<OtherFiles, Down> {
        let mut own = self.heartbeat.own.lock().await;
        if own.has_left {
            return Err(Down("this daemon is shutting down".into()));
        }
        own.files = files;
        self.beat(&mut own).await.map(|()| self.last_heard())
    }

    fn last_heard(&self) -> OtherFiles {
        self.heartbeat.heard.borrow().files.clone()
    }
}

impl Redis {
    /// It is a task of its own, so that a daemon which is busy with a large change does not seem to have stopped.
    pub(super) async fn keep_beating(&self, usage: &RemoteUsage) {
        loop {
            _ = timeout(BEAT_EVERY, self.link.came_up.notified()).await;
            let mut own = self.heartbeat.own.lock().await;
            if !own.has_left && self.link.is_up_for(&self.names.policies) {
                // A failure is logged where it happens.
                _ = self.beat(&mut own).await;
            }
            let resets = std::mem::take(&mut *self.heartbeat.others_resets.lock());
            resets.into_iter().for_each(|(name, time)| usage.note_reset(name, time));
        }
    }

    /// Tells the others at once that this daemon's file is no longer in use, and that it needs no shares.
    pub(super) async fn leave(&self) {
        if self.link.is_up_for(&self.names.policies) {
            let mut own = self.heartbeat.own.lock().await;
            own.has_left = true;
            _ = self.beat(&mut own).await;
        }
    }

    async fn beat(&self, own: &mut Own) -> Result<(), Down> {
        let Self { names, heartbeat, link, .. } = self;
        let (id, vocabulary) =
            (format!("{:016x}", self.id), vocabulary_of(self.limiter.registry()));
        let files = own.files.iter().map(|it| format!("{:x}", it.0)).join(",");
        let keys = [&*names.daemons(), &names.policies, &names.vocabularies(), &names.resets()];
        let (own_resets, asked) = (heartbeat.own_resets.lock().clone(), Instant::now());
        // On the connection for decisions, it also shows whether that is still open.
        let sent = link.run::<Reply>(Purpose::Decisions, &BEAT, &keys, |it, _| {
            it.arg(&id)
                .arg(&files)
                .arg(&vocabulary)
                .arg(own.has_left)
                .arg(own.last_beat)
                .arg(&own_resets);
        });
        let ([time, size, present, is_sure, has_gone_back], files, last_mark, resets, refusal) =
            sent.await?.reply;

        self.clock.correct(Micros::new(time), asked);
        link.note_writing(&refusal);
        if refusal.is_empty() {
            own.last_beat = time;
            heartbeat.own_resets.lock().drain(..own_resets.len());
        }
        if has_gone_back == 1 && refusal.is_empty() {
            link.note_break();
        }
        // A store that has lost its keys has yet to hear from the others.
        match is_sure {
            1 => heartbeat.fleet_size.store(size, Relaxed),
            _ => _ = heartbeat.fleet_size.fetch_max(size, Relaxed),
        }
        heartbeat.others_resets.lock().extend(resets.iter().filter_map(|it| {
            let (time, name) = str::from_utf8(it).ok()?.split_once(' ')?;
            Some((name.into(), Micros::new(time.parse().ok()?)))
        }));
        let files = files.split(',').filter_map(|it| u64::from_str_radix(it, 16).ok().map(Digest));
        let files = (is_sure == 1).then(|| files.collect());
        heartbeat.heard.send_replace(Heard { files, has_company: present > 0, last_mark });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::testing::Server;

    #[tokio::test]
    #[ignore = "needs redis-server"]
    async fn a_beat_that_goes_by_the_latest_census_hears_of_every_change() {
        let server = Server::start("redis-server").await;
        let [a, b, c] = [server.connect().await, server.connect().await, server.connect().await];
        let others = async |daemon: &Redis, files: &[u64]| {
            let heard = daemon.announce(files.iter().copied().map(Digest).collect()).await;
            let files = heard.unwrap().unwrap().into_iter().map(|it| it.0).sorted().collect_vec();
            (daemon.heartbeat.fleet_size.load(Relaxed), files)
        };
        assert_eq!(others(&a, &[1, 1]).await, (1, vec![]));
        assert_eq!(others(&b, &[0x11]).await, (2, vec![1]));
        assert_eq!(others(&c, &[0x11, 2]).await, (3, vec![1, 0x11]));
        for _ in 0..10 {
            assert_eq!(others(&a, &[1, 1]).await, (3, vec![2, 0x11]));
            assert_eq!(others(&b, &[0x11]).await, (3, vec![1, 2, 0x11]));
        }
        assert_eq!(others(&b, &[1]).await, (3, vec![1, 2, 0x11]));
        c.leave().await;
        assert_eq!(others(&a, &[1, 1]).await, (2, vec![1]));

        let commands: String = server.client().ask("INFO", "commandstats");
        let (_, in_place) = commands.split_once("cmdstat_setrange:calls=").unwrap();
        assert!(in_place.split(',').next().unwrap().parse::<u32>().unwrap() >= 10, "{commands}");
    }
}
