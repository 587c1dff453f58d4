//! What one team uses up stays its own loss.

use super::*;

fn policies(count: u32) -> String {
    (0..count).map(|it| policy(&format!("p{it}"), 1)).collect()
}

#[tokio::test]
async fn a_team_has_a_quarter_of_the_policies() {
    let platform = Platform::start(&[]);
    platform.daemon.edit(&platform.scratch, "ml", policies(2501), false).await;
    platform.daemon.logged("one team can have at most 2500 policies").await;
    platform.daemon.edit(&platform.scratch, "ml", policies(2500), true).await;
    let create = "use-strategy fixed-window limit=1 windowSec=1 --policy";
    assert_has(
        &platform.run("ml-admin", &format!("{create} ml/more")).err,
        "at most 2500 policies",
    );

    // An operator with no scope is held only to the daemon's cap, and the team may then go on with what it has.
    platform.says("all-admin", &format!("{create} ml/more"));
    platform.says("ml-admin", "set limit=2 --policy ml/more");
    platform.daemon.edit(&platform.scratch, "rival", policies(2), true).await;
}

#[tokio::test]
async fn a_team_has_a_quarter_of_the_overrides_and_access_entries() {
    let platform = Platform::start(&[]);
    let overrides = (0..250_000).map(|it| format!("{it} = {{}}\n")).collect::<String>();
    let blocked = (0..1000).map(|it| format!("'k{it}',")).collect::<String>();
    let text =
        format!("block = [{blocked}]\n{}[policies.p0.overrides]\n{overrides}", policies(250));
    platform.daemon.edit(&platform.scratch, "ml", text, true).await;
    for (line, what) in [("set-override k limit=2", "overrides"), ("block k", "access entries")] {
        let refused = platform.run("ml-operate", &format!("{line} --policy ml/p1"));
        assert_has(&refused.err, &format!("one team can have at most 250000 {what}"));
        platform.says("all-operate", &format!("{line} --policy rival/api"));
    }
}

#[tokio::test]
async fn the_file_that_passes_the_daemons_cap_is_the_one_that_waits() {
    let (scratch, most) = (Scratch::new(), policies(2499));
    let files = [
        ("a", &*most),
        ("b", &most),
        ("c", &most),
        ("d", &most),
        ("e", &most),
        ("f", &policies(2)),
    ];
    let daemon = Daemon::start(&["--config", &folder(&scratch, &files)]);
    assert_eq!(
        daemon.limits(["a/p0", "d/p0", "e/p0", "f/p0"]).await,
        [Some(1), Some(1), None, Some(1)]
    );
    assert_has(&daemon.log(), "e.toml: there can be at most 10000 policies");
}

#[tokio::test]
async fn a_team_that_retires_very_many_policies_loses_only_its_own() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&[
        "--config",
        &folder(&scratch, &[("ml", &policies(1)), ("rival", &policy("api", 5))]),
    ]);
    daemon.rpc().allow(ask("rival/api", "key")).await;
    daemon.edit(&scratch, "rival", policy("other", 5), true).await;
    for round in 0..6 {
        daemon
            .edit(&scratch, "ml", policies(2100).replace("'p", &format!("'r{round}-")), true)
            .await;
    }
    daemon.edit(&scratch, "rival", policy("api", 5), true).await;
    assert_eq!(daemon.rpc().left(ask("rival/api", "key")).await, 4);
}

#[tokio::test]
async fn a_flood_under_all_of_a_teams_policies_leaves_another_team_room() {
    let scratch = Scratch::new();
    let teams = folder(&scratch, &[("ml", &policies(8)), ("rival", &policies(1))]);
    let daemon = Daemon::start(&["--config", &teams, "--max-memory", "4MiB"]);
    let flood = async |policy: &str, keys: u32| {
        let answers =
            daemon.rpc().stream((0..keys).map(|key| ask(policy, &key.to_string())).collect()).await;
        answers.iter().filter(|it| it.allowed()).count()
    };
    assert!(flood("ml/p0", 90_000).await < 90_000);
    for number in 1..8 {
        flood(&format!("ml/p{number}"), 15_000).await;
    }
    assert_eq!(flood("rival/p0", 1000).await, 1000);
}
