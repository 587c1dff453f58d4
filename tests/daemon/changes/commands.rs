//! Admin calls that change a whole policy.

use tonic::Code;

use super::{MONTHLY, OTHER, Site, in_march};
use crate::support::*;

pub(super) async fn use_strategy_says_what_it_did(site: &Site) {
    let daemon = site.start_in_use(MONTHLY).await;
    for (rest, did, used) in [
        ("period=month --policy api", "kept its usage", 900),
        ("period=month --policy aip", "created it, since no policy had that name", 900),
        ("period=day --policy api", "set its usage aside, which undo puts back", 0),
        ("period=month --policy api", "set its usage aside, which undo puts back", 900),
        ("period=month --policy api --fresh", "set its usage aside, which undo puts back", 0),
    ] {
        let said = daemon.says(&format!("use-strategy calendar-window limit=2000 {rest}"));
        assert!(said.ends_with(&format!("; {did}\n")), "{rest}: {said}");
        assert_eq!(daemon.used_in_march("api", "acme").await, Some(used), "{rest}");
    }
    let json = daemon.says("use-strategy calendar-window limit=5 period=month --policy api --json");
    assert_eq!(json, "{\"outcome\":\"kept_usage\",\"switched\":true}\n");
    let both = pb::UseStrategyRequest { keep_usage: true, erase: true, ..Default::default() };
    assert_refused(
        daemon.rpc().stub().use_strategy(both).await,
        Code::InvalidArgument,
        "rule each other out",
    );
}

pub(super) async fn set_changes_only_what_is_named(site: &Site) {
    let daemon = site.start_in_use(&MONTHLY.replace(" }", ", timeZone = 'Asia/Tokyo' }")).await;
    assert_has(
        &daemon.says("set --policy api limit=2000"),
        "limit=2000 anchor=2001-01-01 period=month timeZone=Asia/Tokyo",
    );
    for (line, refusal) in [
        ("--policy api period=day", "cannot change windowSec or period"),
        ("--policy api limt=5", "did you mean"),
        ("--policy aip limit=5", "unknown policy"),
    ] {
        assert_has(&daemon.command(&format!("set {line}")).err, refusal);
    }
    let daemon = site.restart(daemon).await;
    assert_eq!(daemon.rpc().left(in_march("api", "acme")).await, 1100);
    assert_eq!(daemon.rpc().policy_names().await, ["api"]);
}

pub(super) async fn undo_takes_back_a_switch_or_a_deletion(site: &Site) {
    let mut daemon = site.start_in_use(MONTHLY).await;
    assert_has(&daemon.command("undo --policy api").err, "no switch or deletion to undo");
    assert_has(&daemon.command("undo --policy aip").err, "unknown policy");
    daemon.says("block mallory --policy api");
    for rule in ["calendar-window limit=2000 period=month", HUNDREDS[0]] {
        daemon.rpc().switch("api", rule).await;
        daemon.rpc().allow(in_march("api", "acme").costing(7)).await;
        daemon = site.restart(daemon).await;
        // An undo that was a mistake is undone in its turn.
        for used in [900, 7, 900] {
            daemon.says("undo --policy api");
            assert_eq!(daemon.used_in_march("api", "acme").await, Some(used), "{rule}");
        }
    }
    daemon.rpc().delete("api").await.unwrap();
    let daemon = site.restart(daemon).await;
    assert_has(&daemon.says("undo --policy api"), "api: calendar-window limit=1000 ");
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(900));
    assert_eq!(daemon.rpc().allow(ask("api", "mallory")).await.reason(), Reason::Blocked);
}

pub(super) async fn erased_usage_is_gone_for_good(site: &Site) {
    let whole = format!("{OTHER}{MONTHLY}");
    let assert_none_is_stored = || {
        assert!(site.store.servers.iter().all(|it| it.usage_keys().is_empty()));
        for file in std::fs::read_dir(site.scratch.path("state")).into_iter().flatten() {
            assert!(
                !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                    .contains("acme")
            );
        }
    };
    let daemon = site.start_in_use(&whole).await;
    daemon.says("use-strategy calendar-window limit=9 period=day --policy api");
    daemon.rpc().allow(in_march("api", "acme")).await;
    assert_has(
        &daemon.says("use-strategy calendar-window limit=9 period=day --policy api --erase"),
        "erased",
    );
    assert_none_is_stored();
    assert_has(&daemon.command("undo --policy api").err, "no switch or deletion to undo");
    daemon.says("use-strategy calendar-window limit=1000 period=month --policy api");
    assert_eq!(daemon.rpc().allow(in_march("api", "acme").costing(5)).await.remaining, Some(995));

    site.edit(&daemon, OTHER).await;
    assert_eq!(daemon.says("delete-policy --policy api --erase"), "erased policy api\n");
    assert_none_is_stored();
    let daemon = site.restart(daemon).await;
    site.edit(&daemon, &whole).await;
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(0));
}

const DRIFT: &str = r#"change policy api: calendar-window limit=2000 period=month timeZone=UTC anchor=2001-01-01 -> calendar-window limit=1000 period=month timeZone=UTC anchor=2001-01-01
remove access "mallory" of api: block
add access "scraper" of api: block
remove policy extra: fixed-window limit=1 windowSec=1 [sets its usage aside]
add policy other: fixed-window limit=5 windowSec=60
"#;

pub(super) async fn diff_shows_drift_and_apply_ends_it(site: &Site) {
    let daemon = site.start_in_use(&format!("{OTHER}{MONTHLY}block = ['scraper']")).await;
    daemon.rpc().allow(in_march("other", "acme")).await;
    for line in [
        "set --policy api limit=2000",
        "delete-policy --policy other",
        "use-strategy fixed-window limit=1 windowSec=1 --policy extra",
        "block mallory --policy api",
        "delete-access scraper --policy api",
        "block briefly --policy api --for 1h",
    ] {
        daemon.says(line);
    }
    let path = site.scratch.path("limits.toml");
    let loss = "retires the policy extra, and sets aside the usage of 0 keys";
    let Finished { code, out, .. } = daemon.command(&format!("diff {path}"));
    assert_eq!((code, out), (1, format!("{DRIFT}warning: applying it {loss}\n")));
    assert_eq!(daemon.says(&format!("apply {path}")), format!("{DRIFT}this {loss}\n"));
    assert_has(&daemon.logged("ApplyConfig of 2 policies").await, "add policy other");

    let daemon = site.restart(daemon).await;
    assert_eq!(daemon.says(&format!("diff {path}")), "");
    assert_has(&daemon.says(&format!("apply {path}")), "already equal");
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(900));
    assert_eq!(daemon.used_in_march("other", "acme").await, Some(1));
    assert_eq!(daemon.rpc().allow(ask("api", "briefly")).await.reason(), Reason::Blocked);
}

#[test]
fn diff_compares_two_files_with_no_daemon() {
    let scratch = Scratch::new();
    let check = "[checks.site]\nlimits = [{ policy = 'api', key = '{ip}' }]";
    let old = scratch.write("old.toml", format!("{MONTHLY}{OTHER}"));
    let new = scratch.write("new.toml", MONTHLY.replace("month", "day") + check);
    let Finished { code, out, .. } = run(&["diff", &old, &new]);
    assert_eq!((code, out.lines().count()), (1, 5), "{out}");
    for part in ["2001-01-01 [sets its usage aside]", "remove policy other", "add check site"] {
        assert_has(&out, part);
    }
    assert_eq!([&new, "missing.toml"].map(|other| run(&["diff", &new, other]).code), [0, 2]);
}
