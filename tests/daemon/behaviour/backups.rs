use std::fs;

use itertools::Itertools;

use crate::support::*;

/// The config and the keys, as text.
fn contents(daemon: &Daemon) -> (String, Vec<String>) {
    let keys = daemon.command("keys --csv --now 1000").out;
    (daemon.command("export").out, keys.lines().map(Into::into).sorted().collect())
}

pub(super) async fn usage_moves_in_and_out_of_any_storage(store: &Deployment) {
    let (source, scratch) = (Daemon::start(&[]), Scratch::new());
    let rpc = source.rpc();
    let others = [
        "calendar-window limit=100 period=year",
        "lockout limit=100 windowSec=9999 blockSec=9",
        "concurrency limit=100 leaseSec=9999",
    ];
    for (number, rule) in HUNDREDS.into_iter().chain(others).enumerate() {
        let policy = format!("p{number}");
        rpc.switch(&policy, rule).await;
        rpc.set_tier(&policy, "pro").await.unwrap();
        rpc.set_override(&policy, "vip", "sliding-window-log limit=7 windowSec=9999")
            .await
            .unwrap();
        let keys = (0..300).map(|it| format!("{{{it}}} %\n")).chain(["vip".into()]);
        rpc.batch(&keys.map(|key| ask(&policy, &key).at(1000.0).costing(3)).collect_vec(), false)
            .await;
    }
    rpc.set_access("block * mallory", Some(9999.0)).await.unwrap();
    let lease = rpc.allow(ask("p7", "holder").at(1000.0)).await.lease_id;
    let (expected, file) = (contents(&source), scratch.path("backup"));
    assert_eq!(
        source.command(&format!("backup {file}")).out,
        format!("backed up 9 policies and 2409 keys to {file}\n")
    );

    let fleet = store.fleet(&crate::config_file::policy("own", 1));
    assert_eq!(
        fleet.daemons[0].command(&format!("restore {file}")).out,
        "restored 9 policies and 2409 keys\n"
    );
    fleet.all("the policies arrived", async |rpc| rpc.limit("own", "key").await.is_none()).await;
    let last = fleet.daemons.last().unwrap();
    assert!(contents(last) == expected);
    assert_eq!(fleet.next().allow(ask("p0", "mallory")).await.reason(), Reason::Blocked);
    assert_eq!(last.command(&format!("backup {file}")).err, "");
    assert_eq!(fleet.next().allow(ask("p3", "vip").at(1000.0)).await.remaining, Some(3));

    let flags = ["--state-dir", &scratch.path("state")];
    let mut folder = Daemon::start(&flags);
    assert_eq!(folder.command(&format!("restore {file}")).err, "");
    folder.process.kill();
    let folder = Daemon::start(&flags);
    assert!(contents(&folder) == expected);
    assert!(folder.rpc().release(ask("p7", "holder").at(1000.0), &lease).await.unwrap());
}

pub(super) async fn a_restore_spares_usage_unless_told(store: &Deployment) {
    let (daemon, scratch) = (store.daemon(&["--set", "refillPerSec=0.000001"]), Scratch::new());
    let (rpc, file) = (daemon.rpc(), scratch.path("backup"));
    rpc.stream((0..3000).map(|it| ask("", &it.to_string())).collect()).await;
    daemon.command(&format!("backup {file}"));
    rpc.batch(&[ask("", "0"), ask("", "later")], false).await;
    rpc.switch("later", HUNDREDS[0]).await;
    rpc.set_access("block * later", None).await.unwrap();
    let state = async || (daemon.command("export").out, rpc.used("*").await);
    let (before, good) = (state().await, fs::read(&file).unwrap());

    let refused = |bytes: &[u8], flags: &str, cause: &str| {
        let finished = daemon.command(&format!("restore {}{flags}", scratch.write("other", bytes)));
        assert_eq!(finished.code, 2);
        ["nothing was changed", cause].iter().for_each(|part| assert_has(&finished.err, part));
    };
    refused(&good, "", "--replace");
    let mut flipped = good.clone();
    flipped[good.len() - 50] ^= 1;
    refused(&flipped, " --replace", "checksum");
    refused(&good[..good.len() - 9], " --replace", "cut short");
    refused(&[&good[..], b"\n"].concat(), " --replace", "past its end");
    refused(&[&[3], &good[1..]].concat(), " --replace", "format 3");
    refused(b"[policies.api]\n", " --replace", "does not start as");
    refused(b"", " --replace", "empty");
    assert_has(
        &daemon.command(&format!("restore {file} --replace --dry-run")).out,
        "would restore 1 policies and 3000",
    );
    assert!(state().await == before);

    assert_eq!(daemon.command(&format!("restore {file} --replace")).err, "");
    assert_eq!(rpc.used("*").await, (0..3000).map(|it| (it.to_string(), 1)).collect());
    assert_eq!(
        (rpc.policy_names().await, rpc.left(ask("", "0")).await),
        (vec!["default".into()], 9)
    );
    assert_eq!(rpc.allow(ask("", "later")).await.remaining, Some(9));
    assert_has(&daemon.logged("admin change: Restore").await, "remove policy later");
}
