use std::fs;
use std::process::Command;
use std::time::Duration;

use tonic::Code;

use crate::config_file::policy;
use crate::support::*;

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
async fn usage_is_saved_while_running_but_not_past_a_switch() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state")];
    let mut daemon = Daemon::start(&flags);
    let rpc = daemon.rpc();
    rpc.switch("switched", HUNDREDS[0]).await;
    rpc.allow(ask("switched", "first")).await;
    rpc.allow(ask("", "needle").at(0.0)).await;
    let saved = || {
        String::from_utf8_lossy(&fs::read(scratch.path("state/usage")).unwrap_or_default())
            .into_owned()
    };
    eventually("usage was saved", async || saved().contains("needle") && saved().contains("first"))
        .await;
    rpc.switch("switched", HUNDREDS[0]).await;
    daemon.process.kill();

    let daemon = Daemon::start(&flags);
    assert_eq!(daemon.rpc().left(ask("", "needle").at(0.0)).await, 9);
    assert_eq!(daemon.rpc().left(ask("switched", "first")).await, 100);
}

#[tokio::test]
async fn a_hundred_kills_lose_no_acknowledged_change() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(5));
    let (mut acknowledged, mut next) = ([10; 8], 11);
    for round in 0..=100 {
        let mut daemon = Daemon::start(&["--state-dir", &scratch.path("state"), "--threads", "2"]);
        let (admin, caller) = (daemon.rpc(), daemon.rpc());
        for (key, limit) in acknowledged.iter().enumerate() {
            assert!(admin.limit("", &key.to_string()).await >= Some(*limit), "round {round}");
        }
        let changing = async {
            let key = |number: u64| (number % 8).to_string();
            while admin
                .set_override("", &key(next), &format!(" capacity={next} refillPerSec=1"))
                .await
                .is_ok()
            {
                acknowledged[next as usize % 8] = next;
                next += 1;
            }
        };
        let loading = async {
            while caller.stub().allow(ask("", &fastrand::u32(..).to_string()).at(0.0)).await.is_ok()
            {
            }
        };
        let killing = async {
            tokio::time::sleep(Duration::from_micros(random.u64(..60_000))).await;
            // Now and then the kill falls among the last save instead.
            if round % 4 == 0 {
                daemon.process.signal("TERM");
                tokio::time::sleep(Duration::from_micros(random.u64(..5000))).await;
            }
            daemon.process.kill();
        };
        tokio::join!(changing, loading, killing);
    }
    assert!(next > 40, "only {next} changes were made");
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_left_alone() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state")];
    let daemon = Daemon::start(&flags);
    daemon.rpc().allow(ask("", "key").at(0.0)).await;
    daemon.stop().await;
    for path in [scratch.path("state/policies"), scratch.path("state/usage")] {
        let good = fs::read(&path).unwrap();
        let refused = |bad: &[u8], cause: &str| {
            fs::write(&path, bad).unwrap();
            let log = Daemon::refusal(&flags);
            [&*path, cause, "move it away"].iter().for_each(|part| assert_has(&log, part));
            assert_eq!(fs::read(&path).unwrap(), bad);
        };
        refused(&[&[3], &good[1..]].concat(), "a newer limiterd");
        for at in (0..good.len()).step_by(5) {
            refused(&good[..at], "cut short");
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            refused(&flipped, "damaged");
        }
        fs::write(&path, [&good[..], b"the start of a write that a crash cut off"].concat())
            .unwrap();
    }
    assert_eq!(Daemon::start(&flags).rpc().left(ask("", "key").at(0.0)).await, 9);
}

#[tokio::test]
async fn a_full_disk_fails_the_change_while_decisions_go_on() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state")];
    let mut small_disk = Command::new("sh");
    small_disk.args(["-c", "ulimit -f 64; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_limiterd")]);
    let mut daemon = Daemon::start_with(small_disk, &flags);
    let (rpc, key, mut count) = (daemon.rpc(), |number: u32| format!("{number:01000}"), 0);
    let failure = loop {
        match rpc.set_override("", &key(count), " capacity=77 refillPerSec=1").await {
            Ok(()) => count += 1,
            failure => break failure,
        }
    };
    assert_refused(failure, Code::Unavailable, "cannot write");
    assert_eq!(rpc.limit("", &key(count)).await, Some(10));
    assert!(rpc.allow(ask("", "key")).await.allowed());
    assert!(daemon.metric("state_write_failures_total").await >= 1.0);
    rpc.delete_override("", &key(0)).await.ok();
    daemon.process.kill();

    let daemon = Daemon::start(&flags);
    assert_eq!(daemon.rpc().limit("", &key(count - 1)).await, Some(77));
    assert_eq!(daemon.rpc().limit("", &key(count)).await, Some(10));
}

#[tokio::test]
async fn the_journal_does_not_grow_with_the_changes() {
    let scratch = Scratch::new();
    let flags = ["--state-dir", &scratch.path("state")];
    let mut daemon = Daemon::start(&flags);
    let rpc = daemon.rpc();
    for limit in 1..=1100 {
        rpc.retune("", &format!("token-bucket capacity={limit} refillPerSec=1")).await;
    }
    daemon.process.kill();
    assert!(fs::metadata(scratch.path("state/policies")).unwrap().len() < 20_000);
    assert_eq!(Daemon::start(&flags).rpc().limit("", "key").await, Some(1100));
}

/// Each makes a folder hold something that the first release cannot read, in the file that is named.
const NEWER_THINGS: [(&str, &str); 5] = [
    ("use-strategy calendar-window limit=5 period=month --policy new", "policies"),
    ("set-override vip limit=5 period=day --strategy calendar-window", "policies"),
    ("set-tier pro capacity=50", "policies"),
    ("update-policy --id-ttl 1h", "policies"),
    ("allow key --request-id 7", "usage"),
];

#[tokio::test]
async fn a_file_has_format_2_only_once_it_needs_it_and_all_that_is_new_survives() {
    for (command, file) in NEWER_THINGS {
        let scratch = Scratch::new();
        let flags = ["--state-dir", &scratch.path("state")];
        let formats = || {
            ["policies", "usage"]
                .map(|it| fs::read(scratch.path(&format!("state/{it}"))).unwrap()[0])
        };
        let daemon = Daemon::start(&flags);
        daemon.command("use-strategy fixed-window limit=5 windowSec=15m --policy old");
        daemon.command("allow key --tier gold --option timeZone=UTC --with-headers");
        daemon.stop().await;
        assert_eq!(formats(), [1, 1]);

        let daemon = Daemon::start(&flags);
        assert_eq!(daemon.command(command).code, 0);
        daemon.command("allow key --policy new --now 0 --option anchor=2026-01-20");
        let looks = ["list-policies", "list-overrides", "inspect key --policy new --now 9"];
        let before = looks.map(|line| daemon.command(line).out);
        daemon.stop().await;
        assert_eq!(formats(), if file == "usage" { [1, 2] } else { [2, 1] }, "{command}");

        let daemon = Daemon::start(&flags);
        assert_eq!(looks.map(|line| daemon.command(line).out), before);
        assert_eq!(daemon.rpc().allow(ask("", "key").id("7")).await.duplicate, file == "usage");
    }
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_release_opens_a_folder_until_it_holds_something_newer() {
    for (command, _) in NEWER_THINGS {
        let scratch = Scratch::new();
        let flags = ["--state-dir", &scratch.path("state")];
        let daemon = Daemon::start(&flags);
        daemon.command("allow old --now 0 --cost 4");
        daemon.stop().await;
        let released = Daemon::start_with(released_limiterd(), &flags);
        assert_eq!(released.rpc().left(ask("", "old").at(0.0)).await, 6);
        released.stop().await;

        let daemon = Daemon::start(&flags);
        daemon.command(command);
        daemon.stop().await;
        assert_has(
            &Daemon::try_start(released_limiterd(), &flags).err().unwrap(),
            "it has format 2",
        );
    }
}

/// `tests/formats/1` must open in every release. It is never regenerated.
#[tokio::test]
async fn format_1_still_opens() {
    let scratch = Scratch::new();
    scratch.write("state/policies", include_bytes!("../formats/1/policies"));
    scratch.write("state/usage", include_bytes!("../formats/1/usage"));
    let config = scratch.write("limits.toml", include_bytes!("../formats/1/limits.toml"));
    assert_holds_format_1(
        &Daemon::start(&["--state-dir", &scratch.path("state"), "--config", &config]).rpc(),
    )
    .await;
}

/// Daemons tell config files apart by a digest, so a new one must work it out as the release did.
#[tokio::test]
async fn the_file_that_format_1_remembers_is_no_change() {
    let scratch = Scratch::new();
    scratch.write("state/policies", include_bytes!("../formats/1/policies"));
    let config = scratch.write("limits.toml", include_bytes!("../formats/1/limits.toml"));
    let log = Daemon::start(&["--state-dir", &scratch.path("state"), "--config", &config]).log();
    assert!(!log.contains("admin change"), "{log}");
}

/// Under each policy, `key` spent 40 and `vip` spent 3 at time 1000; then `token` was retuned.
pub(crate) async fn assert_holds_format_1(rpc: &Rpc) {
    for (name, left) in [("fixed", 60), ("log", 60), ("counter", 60), ("token", 160), ("leaky", 60)]
    {
        assert_eq!(rpc.left(ask(name, "key").at(1000.0)).await, left, "{name}");
    }
    assert_eq!(rpc.left(ask("fixed", "vip").at(1000.0)).await, 4);
    let log = rpc.update("log", None, None).await.unwrap();
    assert_eq!((log.shadow, &*log.on_store_error, log.max_keys), (true, "deny", Some(9)));
}
