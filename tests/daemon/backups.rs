//! What `backup` and `restore` do whatever the storage. The rest is in `behaviour`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn a_backup_that_fails_leaves_the_last_one_alone() {
    let (daemon, scratch) = (Daemon::start(&["--set", "refillPerSec=0.000001"]), Scratch::new());
    let file = scratch.path("backup");
    daemon.command(&format!("backup {file}"));
    let good = fs::read(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    daemon.rpc().stream((0..3000).map(|it| ask("", &it.to_string())).collect()).await;
    let mut small_disk = std::process::Command::new("sh");
    small_disk.args([
        "-c",
        "trap '' XFSZ; ulimit -f 16; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_limiterd"),
    ]);
    let failed = small_disk.args(["backup", &file, "--addr", &daemon.address]).output().unwrap();
    assert_has(&String::from_utf8_lossy(&failed.stderr), "no backup was written");
    assert_eq!(
        (fs::read(&file).unwrap(), fs::read_dir(scratch.path("")).unwrap().count()),
        (good, 1)
    );
    assert_has(&daemon.command(&format!("backup {}", scratch.path(""))).err, "not a plain file");
    assert_has(&daemon.command(&format!("backup {file} --policy default")).err, "every policy");
    assert_has(&daemon.command(&format!("restore {}", scratch.path(""))).err, "cannot read");

    daemon.command(&format!("backup {file}"));
    let small = Daemon::start(&["--max-memory", "100KiB"]);
    assert_has(&small.command(&format!("restore {file}")).err, "of --max-memory that is free");
    assert!(small.rpc().used("*").await.is_empty());
}

#[tokio::test]
async fn a_backup_fails_if_its_keys_start_fresh_under_it() {
    let daemon = Daemon::start(&["--set", "refillPerSec=0.000001"]);
    let rpc = daemon.rpc();
    rpc.stream((0..12_000).map(|it| ask("", &format!("{it:01000}"))).collect()).await;
    // It is held up by a reader that has stopped.
    let mut pieces = daemon.rpc().stub().backup(pb::BackupRequest {}).await.unwrap().into_inner();
    pieces.message().await.unwrap();
    rpc.switch("", HUNDREDS[0]).await;
    let end = loop {
        match pieces.message().await {
            Ok(Some(_)) => {}
            end => break end,
        }
    };
    assert_refused(end, tonic::Code::Unavailable, "changed during the backup");
}
