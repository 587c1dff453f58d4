//! Edits to the config file, and starts without it.

use std::fs::File;
use std::io::Write;

use limiterd::strategy::FixedWindow;
use limiterd::{Micros, Policy};

use super::{MONTHLY, OTHER, Site, in_march};
use crate::embedded::limiter;
use crate::support::*;

const BY_WINDOW: &str = "\
[policies.api]
strategy = 'fixed-window'
config = { limit = 1000, windowSec = '30d' }
";

pub(super) async fn usage_returns_with_its_shape(site: &Site) {
    let (mut daemon, key) = (site.start_with_file(MONTHLY), "192.0.2.1");
    let shapes = [
        MONTHLY.into(),
        MONTHLY.replace("month", "week"),
        format!("{MONTHLY}key_type = 'ip'"),
        BY_WINDOW.into(),
        BY_WINDOW.replace("30d", "31d"),
        BY_WINDOW.replace("fixed-window", "sliding-window-log"),
    ];
    for (cost, file) in (900..).zip(&shapes) {
        site.edit(&daemon, file).await;
        assert_eq!(
            daemon.rpc().allow(in_march("api", key).costing(cost)).await.remaining,
            Some(1000 - cost)
        );
    }
    daemon = site.restart(daemon).await;
    for (used, file) in (900..).zip(&shapes) {
        site.edit(&daemon, &file.replace("1000", "2000")).await;
        assert_eq!(daemon.used_in_march("api", key).await, Some(used), "{file}");
    }
}

pub(super) async fn a_prefix_matters_only_to_its_own_addresses(site: &Site) {
    let file = format!("{MONTHLY}key_type = 'ip'\n");
    let (daemon, keys) = (site.start_with_file(&file), ["192.0.2.0", "2001:db8::"]);
    daemon.rpc().batch(&keys.map(|key| in_march("api", key).costing(900)), false).await;
    for (setting, used) in
        [("ipv6_prefix = 48", [900, 0]), ("ipv4_prefix = 24", [0, 900]), ("", [900, 900])]
    {
        site.edit(&daemon, &format!("{file}{setting}")).await;
        for (key, used) in keys.into_iter().zip(used) {
            assert_eq!(daemon.used_in_march("api", key).await, Some(used), "{key}, {setting}");
        }
    }
}

/// Gives `api` one of each thing that an admin call can add.
fn add_by_hand(daemon: &Daemon) {
    for line in [
        "set-tier pro limit=5000",
        "set-override vip limit=7",
        "block mallory",
        "exempt probe --for 1h",
    ] {
        daemon.says(&format!("{line} --policy api"));
    }
}

async fn assert_is_whole(daemon: &Daemon, policy: &str) {
    let rpc = daemon.rpc();
    assert_eq!(rpc.left(in_march(policy, "acme").in_tier("pro")).await, 4100);
    assert_eq!(rpc.limit(policy, "vip").await, Some(7));
    assert_eq!(rpc.allow(ask(policy, "mallory")).await.reason(), Reason::Blocked);
    assert!(rpc.allow(ask(policy, "probe")).await.exempt);
}

pub(super) async fn a_retired_policy_returns_whole(site: &Site) {
    let whole = format!("{OTHER}{MONTHLY}");
    let mut daemon = site.start_in_use(&whole).await;
    add_by_hand(&daemon);
    for slip in [whole.replace("api", "aip"), OTHER.into()] {
        site.edit(&daemon, &slip).await;
        assert_eq!(daemon.used_in_march("api", "acme").await, None);
        assert_has(
            &daemon.logged("retires the policy api, and sets aside the usage of 1 key").await,
            "WARN",
        );
        daemon = site.restart(daemon).await;
        site.edit(&daemon, &whole).await;
        assert_is_whole(&daemon, "api").await;
    }
    // Its tier does not fit a bucket, and waits for the old strategy.
    let bucket =
        "[policies.api]\nstrategy = 'token-bucket'\nconfig = { capacity = 1, refillPerSec = 1 }";
    for file in [OTHER, bucket, &whole] {
        site.edit(&daemon, file).await;
    }
    assert_is_whole(&daemon, "api").await;
}

pub(super) async fn a_start_without_the_file_or_the_flags_changes_nothing(site: &Site) {
    let monthly = ["--strategy", "calendar-window", "--set", "limit=1000,period=month"];
    site.start_in_use(MONTHLY).await.stop().await;
    let daemon = site.start(&monthly);
    daemon.rpc().allow(in_march("", "acme").costing(900)).await;
    daemon.stop().await;
    for (flags, by_default) in [(&[][..], 900), (&["--set", "capacity=5"], 0), (&monthly, 900)] {
        let daemon = site.start(flags);
        assert_eq!(daemon.used_in_march("api", "acme").await, Some(900), "{flags:?}");
        assert_eq!(daemon.used_in_march("", "acme").await, Some(by_default), "{flags:?}");
        daemon.stop().await;
    }
}

pub(super) async fn a_renamed_policy_takes_over_all_that_the_old_one_had(site: &Site) {
    let renamed =
        |name: &str, old: &str| MONTHLY.replace("api", name) + &format!("renamed_from = '{old}'\n");
    let daemon = site.start_in_use(MONTHLY).await;
    add_by_hand(&daemon);
    site.edit(&daemon, &renamed("public", "api")).await;
    assert_is_whole(&daemon, "public").await;
    assert_eq!(daemon.used_in_march("api", "acme").await, None);
    assert!(!daemon.log().contains("sets aside the usage"));
    assert_has(&daemon.says("export"), "renamed_from = \"api\"\n");

    // This time the old name has been retired first, and is then given to a policy that is new.
    site.edit(&daemon, OTHER).await;
    site.edit(&daemon, &renamed("v2", "public")).await;
    site.edit(&daemon, &(MONTHLY.replace("api", "v2") + MONTHLY)).await;
    let daemon = site.restart(daemon).await;
    assert_is_whole(&daemon, "v2").await;
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(0));
}

#[tokio::test]
async fn a_retired_policy_is_kept_for_35_days_or_while_its_usage_lasts() {
    let long = FixedWindow::new(5, Micros::from_secs(50 * 86_400).into()).unwrap();
    let (limiter, clock) = limiter(long.clone(), |_| {});
    limiter.set_policy("idle", Policy::new(long)).unwrap();
    limiter.allow("key", None).unwrap();
    ["default", "idle"].iter().for_each(|name| limiter.delete_policy(name).unwrap());
    let store = limiter_store::Store::in_memory(limiter.clone());
    for (day, kept) in [(34.9, &["default", "idle"][..]), (35.0, &["default"]), (50.0, &[])] {
        clock.set(day * 86_400.0);
        store.forget_long_retired().await.unwrap();
        assert!(limiter.snapshot().catalog.retired.keys().eq(kept.iter().copied()), "day {day}");
    }
}

#[test]
fn a_rename_that_makes_no_sense_is_refused_with_its_line() {
    for (old, problem) in [
        ("'api'", "has a renamed_from itself"),
        ("'a b'", "policy must be"),
        ("5", "must be a string"),
    ] {
        let scratch = Scratch::new();
        let path = scratch.write("limits.toml", format!("{MONTHLY}renamed_from = {old}"));
        let refusal = run(&["check", &path]).err;
        ["limits.toml:4: ", problem].iter().for_each(|part| assert_has(&refusal, part));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_that_is_written_in_parts_costs_nothing() {
    let site = Site { store: Deployment::memory().await, scratch: Scratch::new() };
    let daemon = site.start_in_use(&format!("{OTHER}{MONTHLY}")).await;
    let path = site.scratch.path("limits.toml");

    let mut writer = File::create(&path).unwrap();
    writer.write_all(OTHER.as_bytes()).unwrap();
    daemon.saved().await;
    daemon.process.signal("HUP");
    daemon.saved().await;
    assert_eq!(
        daemon.used_in_march("api", "acme").await,
        Some(900),
        "SIGHUP must wait for the writer"
    );

    daemon.reload("config", true, || drop(writer)).await;
    assert_eq!(daemon.used_in_march("api", "acme").await, None);
    let append =
        || File::options().append(true).open(&path).unwrap().write_all(MONTHLY.as_bytes()).unwrap();
    daemon.reload("config", true, append).await;
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(900));
}

#[test]
fn a_daemon_with_only_memory_says_what_a_restart_will_forget() {
    let scratch = Scratch::new();
    let short = "strategy = 'fixed-window'\nconfig = { limit = 5, windowSec = '59m' }\n";
    let file = format!(
        "{MONTHLY}{OTHER}[policies.brief]\n{short}[policies.vip]\n{short}overrides.a.config.windowSec = '1h'
        [policies.login]\nstrategy = 'lockout'\nconfig = {{ limit = 5, windowSec = 60, blockSec = '1d' }}"
    );
    let path = scratch.write("limits.toml", file);
    let warning = "a restart will forget all usage, though some of it counts for an hour or longer (api, login, vip)";
    assert_has(&Daemon::start(&["--config", &path]).log(), warning);
    for flags in [&["--config", &path, "--state-dir", &scratch.path("state")][..], &[]] {
        assert!(!Daemon::start(flags).log().contains("WARN"));
    }
}
