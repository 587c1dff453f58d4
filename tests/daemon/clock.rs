//! A clock that jumps a day ahead and comes back.

use limiter_core::step::StoredUsage;
use limiterd::strategy::{SlidingWindowLog, TokenBucket};
use limiterd::{Micros, Request};
use prost::Message;

use crate::embedded::{limiter, switch};
use crate::support::*;

const DAY: f64 = 86_400.0;
const START: f64 = 1_800_000_000.0;

fn secs(time: f64) -> Micros {
    Micros::try_from_secs(time).unwrap()
}

#[test]
fn keys_counted_while_the_clock_was_ahead_recover_at_their_usual_rate() {
    for (rule, wait) in [
        ("token-bucket capacity=2 refillPerSec=0.1", 10.0),
        ("leaky-bucket capacity=2 leakPerSec=0.1", 10.0),
        ("fixed-window limit=2 windowSec=20", 20.0),
        ("sliding-window-log limit=2 windowSec=20", 20.0),
        ("sliding-window-counter limit=2 windowSec=20", 30.0),
    ] {
        for ahead in [DAY, 80.0] {
            let (limiter, clock) = limiter(TokenBucket::new(1.0, 1.0).unwrap(), |_| {});
            switch(&limiter, rule);
            clock.set(START + ahead);
            for key in ["asked", "quiet"] {
                limiter.charge(Request::new(key).cost(2)).unwrap();
                // Where the strategy takes refunds, the last thing to happen to the key is one.
                if limiter.refund(key, None).is_ok() {
                    limiter
                        .charge(Request::new(key).cost(2))
                        .and_then(|_| limiter.refund(key, None))
                        .unwrap();
                }
            }
            clock.set(START + ahead + 3.0);
            limiter.sweep();
            clock.set(START + 3.0);
            let denied = limiter.allow("asked", None).unwrap();
            assert_eq!(denied.decided_at, secs(START + 3.0), "{rule}");
            assert_eq!(denied.retry_after, Some(secs(wait - 3.0)), "{rule}");
            limiter.sweep();
            clock.set(START + wait);
            assert!(limiter.allow("asked", None).unwrap().allowed, "{rule}");
            clock.set(START + 100.0);
            limiter.sweep();
            assert_eq!(limiter.key_count(), 0, "{rule}");
        }
    }
}

#[test]
fn a_step_back_of_a_minute_is_ridden_out() {
    let (limiter, clock) = limiter(TokenBucket::new(1.0, 1.0).unwrap(), |_| {});
    for (time, decided_at) in [(100.0, 100.0), (40.0, 100.0), (39.0, 39.0)] {
        clock.set(time);
        assert_eq!(limiter.allow("key", None).unwrap().decided_at, secs(decided_at));
    }
}

#[test]
fn a_log_keeps_the_entries_from_before_the_jump_where_they_were() {
    let (limiter, clock) =
        limiter(SlidingWindowLog::new(2, secs(7.0 * DAY).into()).unwrap(), |_| {});
    for time in [START, START + DAY + 50.0] {
        clock.set(time);
        assert!(limiter.allow("key", None).unwrap().allowed);
    }
    clock.set(START + 50.0);
    let denied = limiter.allow("key", None).unwrap();
    assert_eq!(
        (denied.retry_after, denied.reset_after),
        (Some(secs(7.0 * DAY - 50.0)), secs(7.0 * DAY))
    );
}

#[test]
fn only_a_call_that_counts_by_the_clock_moves_a_callers_own_time() {
    let (limiter, clock) = limiter(TokenBucket::new(3.0, 0.001).unwrap(), |_| {});
    let replay = || limiter.allow("replayed", secs(START + 600.0));
    clock.set(START + DAY);
    replay().unwrap();
    clock.set(START);
    limiter.sweep();
    assert_eq!(limiter.inspect("replayed").unwrap().used, 1);
    assert_eq!(replay().unwrap().decided_at, secs(START + 600.0));
    let by_clock = limiter.allow("replayed", None).unwrap();
    assert_eq!((by_clock.decided_at, by_clock.remaining), (secs(START), 0));
    // A caller whose clock runs fast must not earn its lead again.
    assert!(replay().is_err());
}

/// Sets the time of day of the programs that it starts, while they run.
pub(crate) struct FakeTime(pub(crate) Scratch);

impl FakeTime {
    pub(crate) fn set(&self, offset: &str) {
        std::fs::rename(self.0.write("next", offset), self.0.path("offset")).unwrap();
    }

    pub(crate) fn start(&self, flags: &[&str]) -> Daemon {
        let mut command = limiterd();
        command
            .env("LD_PRELOAD", libfaketime())
            .env("FAKETIME_TIMESTAMP_FILE", self.0.path("offset"));
        command.env("FAKETIME_NO_CACHE", "1").env("DONT_FAKE_MONOTONIC", "1");
        Daemon::start_with(command, flags)
    }
}

pub(crate) async fn time_at(daemon: &Daemon) -> f64 {
    daemon.rpc().allow(ask("", "any").dry()).await.decided_at_sec
}

async fn assert_recovering(daemon: &Daemon, key: &str) {
    let wait = daemon.rpc().allow(ask("", key)).await.retry_after_sec.unwrap();
    assert!((900.0..=1000.0).contains(&wait), "{key} must wait {wait}s");
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn the_daemon_follows_the_systems_clock_back_and_so_does_its_state_folder() {
    let time = FakeTime(Scratch::new());
    let flags = ["--state-dir", &time.0.path("state"), "--set", "capacity=1,refillPerSec=0.001"];
    time.set("+0");
    let daemon = time.start(&flags);
    let start = time_at(&daemon).await;
    time.set("+1d");
    eventually("it jumped", async || time_at(&daemon).await > start + DAY).await;
    daemon.rpc().batch(&[ask("", "asked"), ask("", "quiet")], false).await;
    time.set("+0");
    eventually("it came back", async || time_at(&daemon).await < start + 600.0).await;
    assert_recovering(&daemon, "asked").await;
    assert_has(&daemon.stop().await, "the clock stepped back by 86400s");

    time.set("+1d");
    let daemon = time.start(&flags);
    daemon.rpc().batch(&[ask("", "late"), ask("", "own").at(start + 1800.0)], false).await;
    daemon.stop().await;
    time.set("+0");
    let daemon = time.start(&flags);
    assert_recovering(&daemon, "late").await;
    assert_eq!(daemon.rpc().allow(ask("", "own").at(start)).await.retry_after_sec, Some(2800.0));
}

/// Redis will not run under libfaketime, so this moves a stored value a day ahead in its place.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_that_is_ahead_of_the_stores_clock_recovers() {
    let server = Redis::start("").await;
    let daemon =
        Daemon::start(&["--store", &server.url(), "--set", "capacity=1,refillPerSec=0.001"]);
    daemon.rpc().allow(ask("", "key")).await;
    let name = server.usage_keys().remove(0);
    let value: Vec<u8> = server.ask(&format!("GET {name}"));
    let mut usage = StoredUsage::decode(&value[33..]).unwrap();
    usage.forget_at_micros += secs(DAY).get();
    usage.last_micros += secs(DAY).get();
    let forget_at = (usage.forget_at_micros as f64).to_le_bytes();
    let ahead = [&value[..1], b"newtoken", &forget_at, &[0; 16], &usage.encode_to_vec()].concat();
    server.try_send::<()>(redis::cmd("SET").arg(&name).arg(ahead)).unwrap();
    assert_recovering(&daemon, "key").await;
    assert!((900..=1002).contains(&server.ask::<i64>(&format!("TTL {name}"))));
}
