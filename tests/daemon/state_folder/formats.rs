//! Folders of each format open whole. The fixtures in `tests/formats` are never regenerated.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use super::{Folder, long_key};
use crate::support::*;

const POLICIES_1: &[u8] = include_bytes!("../../formats/1/policies");
const USAGE_1: &[u8] = include_bytes!("../../formats/1/usage");
const CONFIG_1: &[u8] = include_bytes!("../../formats/1/limits.toml");

impl Folder {
    fn of_format_1(usage: &[u8]) -> Self {
        let folder = Self::new();
        folder.0.write("state/policies", POLICIES_1);
        folder.0.write("state/usage", usage);
        folder.0.write("limits.toml", CONFIG_1);
        folder
    }

    fn flags(&self) -> [String; 4] {
        ["--state-dir".into(), self.path(""), "--config".into(), self.0.path("limits.toml")]
    }

    fn start_as(&self, program: std::process::Command) -> Result<Daemon, String> {
        Daemon::try_start(program, &self.flags().each_ref().map(String::as_str))
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }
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

#[tokio::test]
async fn format_1_is_migrated_and_kept_as_a_copy() {
    let folder = Folder::of_format_1(USAGE_1);
    for is_first_start in [true, false] {
        let daemon = folder.start_as(limiterd()).unwrap();
        // Daemons tell config files apart by a digest, so a new one must work it out as the release did.
        assert_eq!(
            (daemon.log().contains("migrated"), daemon.log().contains("admin change")),
            (is_first_start, false)
        );
        assert_holds_format_1(&daemon.rpc()).await;
        assert_eq!(
            [folder.read("format-1/policies"), folder.read("format-1/usage")],
            [POLICIES_1, USAGE_1]
        );
        assert!(folder.read("policies")[0] == 2 && !fs::exists(folder.path("usage")).unwrap());
    }
}

/// Format 1's `usage` with many more keys. It is a segment but for the first byte, and the header's checksum.
async fn large_usage_of_format_1() -> Vec<u8> {
    let folder = Folder::of_format_1(USAGE_1);
    let daemon = folder.start_as(limiterd()).unwrap();
    daemon.rpc().stream((0..3000).map(|it| ask("counter", &long_key(it))).collect()).await;
    daemon.stop().await;
    let [(name, _)] = &folder.segments()[..] else { panic!("{:?}", folder.segments()) };
    let mut usage = folder.read(name);
    usage[0] = 1;
    let checksum = crc32fast::hash(&usage[..21]);
    usage[21..25].copy_from_slice(&checksum.to_le_bytes());
    usage
}

#[tokio::test]
async fn a_kill_at_any_point_of_the_migration_loses_nothing() {
    let (usage, mut random) = (large_usage_of_format_1().await, fastrand::Rng::with_seed(18));
    let assert_is_whole = async |folder: &Folder| {
        let daemon = folder.start_as(limiterd()).unwrap();
        assert_holds_format_1(&daemon.rpc()).await;
        assert_eq!(daemon.metric("keys{policy=\"counter\"}").await, 3001.0);
        assert!(
            folder.read("format-1/policies") == POLICIES_1
                && folder.read("format-1/usage") == usage
        );
    };
    let (folder, started) = (Folder::of_format_1(&usage), Instant::now());
    drop(folder.start_as(limiterd()));
    let took = started.elapsed();
    // The last two steps are too quick for a random kill to fall between.
    fs::rename(folder.path("format-1/usage"), folder.path("usage")).unwrap();
    assert_is_whole(&folder).await;
    folder.0.write("state/policies", POLICIES_1);
    fs::rename(folder.path("format-1/usage"), folder.path("usage")).unwrap();
    assert_is_whole(&folder).await;

    for _ in 0..20 {
        let folder = Folder::of_format_1(&usage);
        for _ in 0..2 {
            let mut serve = limiterd();
            serve.args(["serve", "--listen", "127.0.0.1:0"]).args(folder.flags());
            let _killed = Process::spawn(serve.stdout(Stdio::null()).stderr(Stdio::null()));
            tokio::time::sleep(took.mul_f64(random.f64())).await;
        }
        assert_is_whole(&folder).await;
    }
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_manuals_way_back_to_the_release_works_and_so_does_coming_again() {
    let folder = Folder::of_format_1(USAGE_1);
    let spend_and_stop = async |daemon: Daemon, cost| {
        let left =
            daemon.rpc().allow(ask("fixed", "key").at(1000.0).costing(cost)).await.remaining();
        daemon.stop().await;
        left
    };
    assert_eq!(spend_and_stop(folder.start_as(limiterd()).unwrap(), 10).await, 50);
    assert_has(&folder.start_as(released_limiterd()).err().unwrap(), "it has format 2");

    let mut manual = include_str!("../../../docs/upgrading.md").lines();
    let go_back = manual
        .find(|line| line.starts_with("cp "))
        .unwrap()
        .replace("/var/lib/limiterd", &folder.path(""));
    assert!(std::process::Command::new("sh").args(["-c", &go_back]).status().unwrap().success());
    assert_eq!(spend_and_stop(folder.start_as(released_limiterd()).unwrap(), 1).await, 59);
    assert_eq!(spend_and_stop(folder.start_as(limiterd()).unwrap(), 0).await, 59);
}

/// `tests/formats/2/README.md` says what it holds.
#[tokio::test]
async fn format_2_and_its_backup_still_open() {
    let (folder, fixtures) =
        (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/2"));
    for file in fs::read_dir(format!("{fixtures}/state")).unwrap().map(Result::unwrap) {
        folder.0.write(
            &format!("state/{}", file.file_name().display()),
            fs::read(file.path()).unwrap(),
        );
    }
    folder.0.write("limits.toml", fs::read(format!("{fixtures}/limits.toml")).unwrap());
    let (opened, restored) = (folder.start_as(limiterd()).unwrap(), Daemon::start(&[]));
    assert!(!opened.log().contains("admin change"), "{}", opened.log());
    assert_eq!(restored.command(&format!("restore {fixtures}/backup")).err, "");
    for daemon in [opened, restored] {
        let keys = daemon.command("keys --csv --now 1000").out;
        let mut keys: Vec<_> = keys.lines().collect();
        keys[1..].sort_unstable();
        assert_eq!(
            keys.join("\n") + "\n",
            fs::read_to_string(format!("{fixtures}/keys.csv")).unwrap()
        );
        assert_eq!(
            daemon.command("export").out,
            fs::read_to_string(format!("{fixtures}/export.toml")).unwrap()
        );
        assert_eq!(daemon.rpc().allow(ask("token", "for a while")).await.reason(), Reason::Blocked);
    }
}
