//! A full disk, and files that are taken away under the daemon.

use std::fs;
use std::process::Command;

use tonic::Code;

use super::{Folder, ROOMY, long_key, spend};
use crate::support::*;

/// Makes any write fail that would take a file past this size.
#[cfg(target_os = "linux")]
fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let limit = Rlimit { current: bytes, maximum: None };
    prlimit(Some(Pid::from_child(&daemon.process.0)), Resource::Fsize, limit).unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_fails_changes_while_decisions_go_on_and_loses_nothing_once_there_is_room() {
    for is_killed_while_full in [true, false] {
        let folder = Folder::new();
        let mut daemon = folder.start();
        let rpc = daemon.rpc();
        rpc.batch(&[ask("", "saved"), ask("", "reset")], false).await;
        daemon.saved().await;
        limit_files(&daemon, Some(50_000));
        spend(&daemon, 0..200).await;
        eventually("a save failed", async || {
            daemon.metric("state_write_failures_total").await > 0.0
        })
        .await;
        assert_eq!(rpc.problems().await, ["writes_failing"]);
        spend(&daemon, 100..300).await;
        rpc.reset("", "reset").await.unwrap();

        let (key, mut count) = (|number: usize| long_key(1000 + number), 0);
        let failure = loop {
            match rpc.set_override("", &key(count), " limit=77 windowSec=1").await {
                Ok(()) => count += 1,
                failure => break failure,
            }
        };
        assert_refused(failure, Code::Unavailable, "cannot write");
        assert_eq!(rpc.limit("", &key(count)).await, Some(1_000_000));
        if !is_killed_while_full {
            limit_files(&daemon, None);
            daemon.saved().await;
        }
        daemon.process.kill();

        let daemon = folder.start();
        let (rpc, used) = (daemon.rpc(), daemon.rpc().used("").await);
        assert_eq!(
            [rpc.limit("", &key(count - 1)).await, rpc.limit("", &key(count)).await],
            [Some(77), Some(1_000_000)]
        );
        match is_killed_while_full {
            true => assert_eq!(used["saved"], 1),
            false => assert_eq!((used.len(), used["saved"], used[&long_key(150)]), (301, 1, 2)),
        }
    }
}

#[tokio::test]
async fn files_that_are_deleted_or_replaced_are_written_again() {
    let folder = Folder::new();
    let mut daemon = folder.start();
    daemon.rpc().allow(ask("", "early")).await;
    daemon.saved().await;
    let (state, old) = (folder.path(""), folder.0.path("old"));
    let shell = |line: &str| {
        assert!(
            Command::new("sh").args(["-c", line]).current_dir(&state).status().unwrap().success()
        )
    };
    shell(&format!("cp -r . {old}"));
    let mishaps = [
        "rm -r \"$PWD\"",
        "rm policies",
        "rm usage.*",
        "cp ../old/* .",
        ": > segments",
        "cp ../old/policies new; mv new policies",
    ];
    for (round, mishap) in (1..).zip(mishaps) {
        let rpc = daemon.rpc();
        rpc.allow(ask("", "key")).await;
        shell(mishap);
        // Half of the mishaps are met by a change, and half by a save.
        if round % 2 == 0 {
            daemon.saved().await;
        }
        rpc.set_override("", &round.to_string(), " limit=77 windowSec=1").await.unwrap();
        daemon.saved().await;
        assert!(daemon.metric("state_repairs_total").await > 0.0, "{mishap}");
        assert_has(&Daemon::refusal(&["--state-dir", &state]), "another limiterd");

        daemon.process.kill();
        daemon = folder.start();
        assert_eq!(
            daemon.rpc().used("").await,
            [("early".into(), 1), ("key".into(), round)].into(),
            "{mishap}"
        );
        for key in 1..=round {
            assert_eq!(daemon.rpc().limit("", &key.to_string()).await, Some(77), "{mishap}");
        }
        assert_eq!(daemon.metric("state_repairs_total").await, 0.0);
    }
}

#[tokio::test]
async fn a_daemon_whose_folder_another_has_taken_refuses_changes() {
    let folder = Folder::new();
    let first = folder.start();
    first.process.freeze().await;
    fs::remove_dir_all(folder.path("")).unwrap();
    let second = folder.start();
    first.process.signal("CONT");
    second.rpc().set_override("", "second", HUNDREDS[0]).await.unwrap();
    assert_refused(
        first.rpc().set_override("", "first", HUNDREDS[0]).await,
        Code::Unavailable,
        "another limiterd",
    );
    assert!(first.metric("state_write_failures_total").await > 0.0);
    drop(first);
    assert_has(&folder.crash(second).await.command("list-overrides").out, "default \"second\"");
}

#[tokio::test]
async fn connections_cannot_take_the_descriptors_that_saving_needs() {
    let folder = Folder::new();
    let mut few_files = Command::new("sh");
    few_files.args(["-c", "ulimit -n 48; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_limiterd")]);
    let daemon = Daemon::start_with(
        few_files,
        &[&["--state-dir", &folder.path(""), "--threads", "1"], &ROOMY[..]].concat(),
    );
    let early = daemon.rpc();
    early.allow(ask("", "key")).await;
    let crowd = futures_util::future::join_all((0..60).map(|_| send(&daemon, HELLO))).await;
    let refused = "refused_connections_total{reason=\"file_descriptors\"}";
    eventually("it turned some away", async || daemon.metric(refused).await > 0.0).await;

    // A repair needs new descriptors, as a new segment does.
    daemon.saved().await;
    fs::remove_dir_all(folder.path("")).unwrap();
    early.set_override("", "vip", HUNDREDS[0]).await.unwrap();
    daemon.saved().await;
    assert_eq!(daemon.metric("state_write_failures_total").await, 0.0);
    drop(crowd);
    eventually("it takes callers again", async || daemon.rpc().limit("", "vip").await.is_some())
        .await;
    assert_eq!(folder.crash(daemon).await.rpc().used("").await["key"], 1);
}
