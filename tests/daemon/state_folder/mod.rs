//! The state folder: what it keeps, and what it writes.

mod damage;
mod faults;
pub(crate) mod formats;
mod kills;

use std::fs;

use crate::config_file::policy;
use crate::support::*;

/// A default policy under which nothing is given back during a test.
const ROOMY: [&str; 4] =
    ["--strategy", "fixed-window", "--set", "limit=1000000,windowSec=315360000"];

/// A folder that daemons are started on, one after another.
struct Folder(Scratch);

impl Folder {
    fn new() -> Self {
        Self(Scratch::new())
    }

    fn path(&self, name: &str) -> String {
        self.0.path(&format!("state/{name}"))
    }

    fn start(&self) -> Daemon {
        Daemon::start(&[&["--state-dir", &self.path(""), "--threads", "1"], &ROOMY[..]].concat())
    }

    /// Kills `daemon` once it has saved what it has counted, and starts another.
    async fn crash(&self, mut daemon: Daemon) -> Daemon {
        daemon.saved().await;
        daemon.process.kill();
        self.start()
    }

    /// The names and sizes of the files that hold usage.
    fn segments(&self) -> Vec<(String, u64)> {
        let entries = fs::read_dir(self.path("")).unwrap().flatten();
        let sized = entries
            .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?.len())));
        sized.filter(|(name, _)| name.starts_with("usage.")).collect()
    }

    fn usage_bytes(&self) -> u64 {
        self.segments().iter().map(|(_, bytes)| bytes).sum()
    }
}

/// A thousand bytes, so that a few hundred keys make a folder that is worth compacting.
fn long_key(number: usize) -> String {
    format!("{number:01000}")
}

/// Counts 1 for each of these long keys.
async fn spend(daemon: &Daemon, numbers: std::ops::Range<usize>) {
    daemon.rpc().stream(numbers.map(|it| ask("", &long_key(it))).collect()).await;
}

#[tokio::test]
async fn policies_overrides_and_usage_survive_a_restart() {
    let scratch = Scratch::new();
    let flags = [
        "--state-dir",
        &scratch.path("state"),
        "--config",
        &scratch.write("limits.toml", policy("0", 1)),
    ];
    let daemon = Daemon::start(&flags);
    let (rpc, long_key) = (daemon.rpc(), "k".repeat(1024));
    for (name, rule) in ["0", "1", "2", "3", "4"].into_iter().zip(HUNDREDS) {
        rpc.switch(name, rule).await;
        rpc.set_override(name, "vip", "sliding-window-log limit=7 windowSec=9999").await.unwrap();
        rpc.batch(&[ask(name, &long_key).costing(40), ask(name, "vip"), ask(name, "vip")], false)
            .await;
    }
    rpc.update("1", Some(true), Some("allow")).await.unwrap();
    assert_has(&Daemon::refusal(&flags), "another limiterd is using the state folder");
    daemon.stop().await;

    let daemon = Daemon::start(&flags);
    let rpc = daemon.rpc();
    for name in ["0", "1", "2", "3", "4"] {
        assert_eq!(
            [rpc.left(ask(name, &long_key)).await, rpc.left(ask(name, "vip")).await],
            [60, 5],
            "{name}"
        );
    }
    let kept = rpc.update("1", None, None).await.unwrap();
    assert_eq!((kept.shadow, &*kept.on_store_error), (true, "allow"));
}

#[tokio::test]
async fn downtime_counts_as_elapsed_time() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state"), "--set", "capacity=1,refillPerSec=0.001"];
    let daemon = Daemon::start(&flags);
    let spent = daemon.rpc().allow(ask("", "key")).await;
    daemon.stop().await;
    let denied = Daemon::start(&flags).rpc().allow(ask("", "key")).await;
    let full_at = denied.decided_at_sec + denied.retry_after_sec.unwrap();
    assert!(denied.decided_at_sec > spent.decided_at_sec);
    assert!((full_at - (spent.decided_at_sec + 1000.0)).abs() < 1e-6);
}

#[tokio::test]
async fn only_what_changes_is_written_and_the_folder_stays_in_proportion() {
    let folder = Folder::new();
    let daemon = folder.start();
    spend(&daemon, 0..1000).await;
    // A first compaction learns how large these keys are on disk, and is over by the second save.
    daemon.saved().await;
    daemon.saved().await;
    let (live, written) = (folder.usage_bytes(), daemon.metric("state_written_bytes_total").await);

    let uncounted =
        [ask("", "a").dry(), ask("", "a").costing(0), ask("", &long_key(1)).costing(2_000_000)];
    daemon.rpc().batch(&uncounted, false).await;
    daemon.rpc().batch(&[ask("", "fits"), uncounted[2].clone()], true).await;
    daemon.rpc().reset("", "unknown").await.unwrap();
    daemon.saved().await;
    assert_eq!(
        (folder.usage_bytes(), daemon.metric("state_written_bytes_total").await),
        (live, written)
    );
    let daemon = folder.crash(daemon).await;
    daemon.saved().await;
    assert_eq!(folder.usage_bytes(), live);

    spend(&daemon, 5..6).await;
    daemon.saved().await;
    assert!((1000..1100).contains(&(folder.usage_bytes() - live)));
    for _ in 0..4 {
        spend(&daemon, 0..600).await;
        daemon.saved().await;
        assert!(folder.usage_bytes() < 3 * live);
    }
    assert!(daemon.metric("state_compactions_total").await > 0.0);
    let daemon = folder.crash(daemon).await;
    let used = daemon.rpc().used("").await;
    assert_eq!((used.len(), [4, 5, 600].map(|it| used[&long_key(it)])), (1000, [5, 6, 1]));

    daemon.says("delete-policy --policy default --erase");
    assert!(folder.usage_bytes() < 1000);
}

#[tokio::test]
async fn usage_that_was_taken_away_does_not_come_back() {
    let folder = Folder::new();
    let daemon = folder.start();
    let rpc = daemon.rpc();
    rpc.switch("switched", HUNDREDS[0]).await;
    rpc.switch("bucket", HUNDREDS[3]).await;
    let keys = ["reset", "reset and counted", "kept"].map(|key| ask("", key));
    let others =
        [ask("switched", "key"), ask("bucket", "refunded"), ask("bucket", "refunded and swept")];
    rpc.batch(
        &[&keys[..], &others].concat().into_iter().map(|it| it.costing(7)).collect::<Vec<_>>(),
        false,
    )
    .await;
    daemon.saved().await;

    for key in ["reset", "reset and counted"] {
        rpc.reset("", key).await.unwrap();
    }
    rpc.allow(ask("", "reset and counted")).await;
    for refunded in &others[1..] {
        rpc.refund(refunded.clone().costing(100), None).await.unwrap();
    }
    rpc.switch("switched", HUNDREDS[0]).await;
    let used = folder.crash(daemon).await.rpc().used("*").await;
    assert_eq!(used, [("kept".into(), 7), ("reset and counted".into(), 1)].into());
}

#[tokio::test]
async fn usage_follows_its_key_out_of_an_override_with_no_save_between() {
    let folder = Folder::new();
    let mut daemon = folder.start();
    let rpc = daemon.rpc();
    rpc.set_override("", "vip", HUNDREDS[3]).await.unwrap();
    rpc.set_override("", "vip", HUNDREDS[0]).await.unwrap();
    rpc.allow(ask("", "vip").costing(40)).await;
    daemon.saved().await;
    rpc.delete_override("", "vip").await.unwrap();
    daemon.process.kill();
    assert_eq!(folder.start().rpc().used("").await["vip"], 40);
}

#[tokio::test]
async fn request_ids_outlive_a_crash_and_a_compaction() {
    let folder = Folder::new();
    let daemon = folder.start();
    daemon.rpc().allow(ask("", "key").id("early")).await;
    let daemon = folder.crash(daemon).await;
    while daemon.metric("state_compactions_total").await == 0.0 {
        spend(&daemon, 0..400).await;
        daemon.saved().await;
    }
    daemon.rpc().allow(ask("", "key").id("late")).await;
    let daemon = folder.crash(daemon).await;
    let repeats =
        daemon.rpc().batch(&["early", "late"].map(|id| ask("", "key").id(id)), false).await;
    assert!(repeats.responses.iter().all(|it| it.duplicate && it.remaining == Some(999_998)));
}

#[tokio::test]
async fn the_journal_does_not_grow_with_the_changes() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state")];
    let mut daemon = Daemon::start(&flags);
    let rpc = daemon.rpc();
    for limit in 1..=1100 {
        rpc.change_numbers("", &format!("token-bucket capacity={limit} refillPerSec=1")).await;
    }
    daemon.process.kill();
    assert!(fs::metadata(scratch.path("state/policies")).unwrap().len() < 20_000);
    assert_eq!(Daemon::start(&flags).rpc().limit("", "key").await, Some(1100));
}
