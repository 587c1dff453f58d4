//! Folders of each format open whole. The fixtures in `tests/formats` are never regenerated.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use itertools::Itertools;

use super::Folder;
use crate::support::*;

/// A file or folder of `tests/formats`.
pub(crate) fn fixture(path: &str) -> String {
    format!("{}/tests/formats/{path}", env!("CARGO_MANIFEST_DIR"))
}

impl Folder {
    /// A copy of the state folder and the config file in one folder of fixtures.
    fn copy_of(fixtures: &str) -> Self {
        let (folder, state) =
            (Self::new(), if fixtures == "1" { "1".into() } else { format!("{fixtures}/state") });
        for file in fs::read_dir(fixture(&state)).unwrap().flatten() {
            let name = format!("state/{}", file.file_name().display());
            if !name.ends_with(".toml") && !name.ends_with(".rdb") {
                folder.0.write(&name, fs::read(file.path()).unwrap());
            }
        }
        fs::copy(fixture(&format!("{fixtures}/limits.toml")), folder.0.path("limits.toml"))
            .unwrap();
        folder
    }

    fn flags(&self) -> [String; 4] {
        ["--state-dir".into(), self.path(""), "--config".into(), self.0.path("limits.toml")]
    }

    fn start_as(&self, program: Command) -> Result<Daemon, String> {
        Daemon::try_start(program, &self.flags().each_ref().map(String::as_str))
    }

    /// The first byte of each file but the lock, by name.
    fn formats(&self) -> Vec<(String, u8)> {
        let files =
            fs::read_dir(self.path("")).unwrap().flatten().filter(|it| it.file_name() != "lock");
        let format = |it: fs::DirEntry| {
            (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()[0])
        };
        files.map(format).sorted().collect()
    }
}

/// Expects `daemon` to hold all that one folder of `fixtures` was written with. Each folder's README says what.
pub(crate) async fn assert_holds(daemon: &Daemon, fixtures: &str) {
    if fixtures == "1" {
        return assert_holds_format_1(&daemon.rpc()).await;
    }
    let read = |name| fs::read_to_string(fixture(&format!("{fixtures}/{name}"))).unwrap();
    // A key that the clock counted in 2076 is moved back to today, so its time to reset is another.
    let comparable = |keys: String| {
        let is_by_clock = |line: &str| line.starts_with("\"by the clock\"");
        let lines = keys
            .lines()
            .map(|it| if is_by_clock(it) { it.rsplit_once(',').unwrap().0 } else { it });
        lines.sorted().join("\n")
    };
    assert_eq!(
        comparable(daemon.command("keys --csv --now 1000").out),
        comparable(read("keys.csv"))
    );
    // In a store, the block was made a few seconds later than in the folder that was exported.
    let timeless = |export: String| export.lines().filter(|it| !it.contains("2076-")).join("\n");
    assert_eq!(timeless(daemon.command("export").out), timeless(read("export.toml")));
    assert_eq!(daemon.rpc().allow(ask("token", "for a while")).await.reason(), Reason::Blocked);
}

/// The same for what 0.2.0 stores beyond keys and policies. A backup has this much of it.
async fn assert_holds_billing_and_timed_entries(daemon: &Daemon) {
    assert_holds(daemon, "0.2.0").await;
    assert_has(
        &daemon.command("keys --previous --csv --now 3000000").out,
        r#""acme","calendar","pro",230,30,"1970-01-01T00:00:00Z","1970-01-30T23:00:00Z""#,
    );
    assert_has(&daemon.command("inspect acme --policy calendar --now 3000000").out, "credit 470");
    let timed = daemon.command("list-timed --back-offs").out;
    for part in ["\"busy\"", "note \"a scraper\", set by", "capacity=900", "note \"their launch\""]
    {
        assert_has(&timed, part);
    }
    daemon.command("delete-override large --policy token --timed-only");
    assert_eq!(daemon.rpc().limit("token", "large").await, Some(500));
}

/// Expects a payment's id to be remembered. Memory forgets one that ends in 2076, unless its folder has that time.
pub(crate) fn assert_knows_the_payment(daemon: &Daemon) {
    let repeat =
        daemon.command("credit acme --policy calendar --amount 500 --request-id payment-1");
    assert!(repeat.out.starts_with("470 of credit") && repeat.out.ends_with("duplicate\n"));
}

/// Expects all that a folder or a store of 0.2.0 holds, with the usage that is set aside.
pub(crate) async fn assert_holds_all_of_0_2_0(daemon: &Daemon) {
    assert_holds_billing_and_timed_entries(daemon).await;
    assert_knows_the_payment(daemon);
    for policy in ["switched", "deleted"] {
        assert_eq!(daemon.command(&format!("undo --policy {policy}")).err, "");
    }
    let scratch = Scratch::new();
    let retired = "[policies.retired]\nstrategy = 'fixed-window'\n\
        config = { limit = 100, windowSec = 315360000 }\n";
    let file = scratch.write("limits.toml", daemon.command("export").out + retired);
    assert_eq!(daemon.command(&format!("apply {file}")).code, 0);
    for policy in ["switched", "deleted", "retired"] {
        assert_eq!(daemon.rpc().left(ask(policy, "key").at(1000.0)).await, 60, "{policy}");
    }
}

/// Under each policy, `key` spent 40 and `vip` spent 3 at time 1000; then the capacity of `token` was raised to 200.
async fn assert_holds_format_1(rpc: &Rpc) {
    for (name, left) in [("fixed", 60), ("log", 60), ("counter", 60), ("token", 160), ("leaky", 60)]
    {
        assert_eq!(rpc.left(ask(name, "key").at(1000.0)).await, left, "{name}");
    }
    assert_eq!(rpc.left(ask("fixed", "vip").at(1000.0)).await, 4);
    let log = rpc.update("log", None, None).await.unwrap();
    assert_eq!((log.shadow, &*log.on_store_error, log.max_keys), (true, "deny", Some(9)));
}

#[tokio::test]
async fn every_format_is_migrated_once_and_leaves_nothing_behind() {
    for fixtures in ["1", "2", "75fb56b"] {
        let folder = Folder::copy_of(fixtures);
        for is_first_start in [true, false] {
            let daemon = folder.start_as(limiterd()).unwrap();
            assert_eq!(daemon.log().contains("migrated"), is_first_start);
            // The config file is the same, so it must not undo what admin calls have changed.
            assert!(!daemon.log().contains("admin change"), "{}", daemon.log());
            assert_holds(&daemon, fixtures).await;
            daemon.stop().await;
            assert_eq!(
                folder.formats(),
                ["policies", "policies.copy", "segments", "usage.1"].map(|name| (name.into(), 3))
            );
        }
    }
}

#[tokio::test]
async fn backups_of_format_1_are_restored() {
    for fixtures in ["2", "75fb56b"] {
        let daemon = Daemon::start(&[]);
        assert_eq!(daemon.command(&format!("restore {}/backup", fixture(fixtures))).err, "");
        assert_holds(&daemon, fixtures).await;
    }
}

#[tokio::test]
async fn a_folder_of_format_3_and_a_backup_of_format_2_open_whole() {
    let folder = Folder::copy_of("0.2.0");
    assert_holds_all_of_0_2_0(&folder.start_as(limiterd()).unwrap()).await;

    let empty = Folder::new();
    let daemon = Daemon::start(&["--state-dir", &empty.path("")]);
    assert_eq!(daemon.command(&format!("restore {}", fixture("0.2.0/backup"))).err, "");
    assert_holds_billing_and_timed_entries(&daemon).await;
}

#[tokio::test]
async fn a_kill_at_any_point_of_the_migration_loses_nothing() {
    let mut random = fastrand::Rng::with_seed(18);
    for fixtures in ["1", "75fb56b"] {
        let (migrated, started) = (Folder::copy_of(fixtures), Instant::now());
        let daemon = migrated.start_as(limiterd()).unwrap();
        let took = started.elapsed();
        daemon.stop().await;
        // The renames are too quick for a random kill to fall between them.
        for renamed in
            [&["usage.1"][..], &["usage.1", "segments"], &["usage.1", "segments", "policies"]]
        {
            let folder = Folder::copy_of(fixtures);
            renamed
                .iter()
                .for_each(|name| _ = fs::copy(migrated.path(name), folder.path(name)).unwrap());
            assert_holds(&folder.start_as(limiterd()).unwrap(), fixtures).await;
        }
        for _ in 0..10 {
            let folder = Folder::copy_of(fixtures);
            for _ in 0..2 {
                let mut serve = limiterd();
                serve.args(["serve", "--listen", "127.0.0.1:0"]).args(folder.flags());
                let _killed = Process::spawn(serve.stdout(Stdio::null()).stderr(Stdio::null()));
                tokio::time::sleep(took.mul_f64(random.f64())).await;
            }
            assert_holds(&folder.start_as(limiterd()).unwrap(), fixtures).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_release_refuses_a_migrated_folder_and_leaves_it_whole() {
    let folder = Folder::copy_of("75fb56b");
    folder.start_as(limiterd()).unwrap().stop().await;
    assert_has(&folder.start_as(released_limiterd()).err().unwrap(), "it has format 3");
    assert_holds(&folder.start_as(limiterd()).unwrap(), "75fb56b").await;
}
