//! `--config DIR`.

use std::io::Write;
use std::os::unix::fs::symlink;

use super::*;

const FAILING: &str = "reload_failing{file=\"config\"}";

#[tokio::test]
async fn each_file_is_one_team_and_its_lists_cover_only_its_policies() {
    let scratch = Scratch::new();
    let ml = [
        "\u{feff}block = ['bot', 'ours']\nblock_files = ['drop.txt']\n",
        &policy("api", 1),
        "exempt = ['ours']\n",
        &policy("ml/net", 2),
        "key_type = 'ip'\n",
        &check("site", "api"),
    ];
    let teams = folder(&scratch, &[("ml", &ml.concat().replace('\n', "\r\n"))]);
    scratch.write("teams/drop.txt", "192.0.2.0/24");
    scratch.write("teams/rival.TOML", policy("api", 3));
    for stray in
        ["ml.toml~", ".ml.toml.swp", "#ml.toml#", "._ml.toml", "ml.toml.bak", "4913", "old.toml/x"]
    {
        scratch.write(&format!("teams/{stray}"), "not TOML");
    }
    symlink("nobody@host.1", scratch.path("teams/.#ml.toml")).unwrap();
    let daemon = Daemon::start(&["--config", &teams, HTTP[0], HTTP[1]]);
    let rpc = daemon.rpc();
    assert_eq!(rpc.policy_names().await, ["ml/api", "ml/net", "rival/api"]);
    for (policy, key, is_blocked) in [
        ("ml/api", "bot", true),
        ("ml/api", "ours", false),
        ("ml/api", "192.0.2.1", false),
        ("ml/net", "192.0.2.1", true),
        ("rival/api", "bot", false),
    ] {
        assert_eq!(
            rpc.allow(ask(policy, key)).await.reason() == Reason::Blocked,
            is_blocked,
            "{policy} {key}"
        );
    }
    assert_eq!(daemon.check("ml/site", "x-forwarded-uri: /").await.status, 200);
    assert_eq!(daemon.metric(FAILING).await, 0.0);

    daemon.reload("config", true, || _ = scratch.write("teams/drop.txt", "# none")).await;
    assert!(rpc.allow(ask("ml/net", "192.0.2.1")).await.allowed());
    daemon.reload("config", true, || fs::remove_file(scratch.path("teams/ml.toml")).unwrap()).await;
    assert_eq!(rpc.policy_names().await, ["rival/api"]);
    assert_eq!(daemon.check("ml/site", "x-forwarded-uri: /").await.status, 404);
    daemon.edit(&scratch, "ml", ml.concat(), true).await;
    assert_eq!(rpc.left(ask("ml/net", "192.0.2.1")).await, 1);
}

#[test]
fn a_teams_file_cannot_reach_outside_its_team() {
    let (scratch, api) = (Scratch::new(), policy("api", 1));
    scratch.write("secret", "hunter2");
    for (text, problem) in [
        (policy("rival/api", 1), "ml.toml:1: rival/api is not of the team ml"),
        (format!("{api}renamed_from = 'rival/api'"), "ml.toml:4: rival/api is not of the team ml"),
        (api.clone() + &check("site", "rival/api"), "ml.toml:5: rival/api is not of the team ml"),
        (api.clone() + &check("rival/site", "api"), "ml.toml:4: rival/site is not of the team ml"),
        (api.clone() + &policy("ml/api", 1), "ml.toml:4: an earlier policy is ml/api too"),
        (policy(&"x".repeat(127), 1), "ml.toml:1: with its team's, a name must be up to 128"),
        (format!("block_files = ['../secret']\n{api}"), "must be inside the folder"),
        (
            format!("block_files = ['{}']\n{api}", scratch.path("secret")),
            "must be inside the folder",
        ),
        (format!("block_files = ['rival.toml']\n{api}"), "and not a team's file"),
    ] {
        let checked = run(&["check", &folder(&scratch, &[("ml", &text), ("rival", &api)])]);
        assert_has(&checked.err, problem);
        assert!(checked.code == 2 && !checked.err.contains("hunter2"));
    }
    let both = run(&["check", &folder(&scratch, &[("ml", "["), ("my team", &api)])]).err;
    assert!(both.contains("ml.toml:1") && both.contains("a team's name must be"), "{both}");
    fs::create_dir(scratch.path("empty")).unwrap();
    assert_has(&Daemon::refusal(&["--config", &scratch.path("empty")]), "has no team's file");
}

#[tokio::test]
async fn a_bad_file_keeps_its_last_good_version_and_holds_up_no_other() {
    let scratch = Scratch::new();
    let teams = folder(
        &scratch,
        &[("ml", &(policy("api", 1) + &check("site", "api"))), ("rival", &policy("api", 1))],
    );
    let flags = ["--config", &teams, "--state-dir", &scratch.path("state"), HTTP[0], HTTP[1]];
    let (daemon, both) = (Daemon::start(&flags), ["ml/api", "rival/api"]);
    daemon.rpc().allow(ask("ml/api", "key")).await;
    for (round, bad) in (2..).zip([&b""[..], b"\xff", b"[policies"]) {
        daemon.edit(&scratch, "ml", bad, false).await;
        daemon.edit(&scratch, "rival", policy("api", round), true).await;
        assert_eq!(daemon.limits(both).await, [Some(1), Some(round.into())]);
    }
    assert_eq!(daemon.check("ml/site", "x-forwarded-uri: /").await.status, 200);
    eventually("it is still failing", async || daemon.metric(FAILING).await == 1.0).await;
    assert_has(&daemon.stop().await, "ml.toml:1:");

    scratch.write("teams/rival.toml", policy("api", 7));
    let daemon = Daemon::start(&flags);
    assert_eq!(
        (daemon.limits(both).await, daemon.metric(FAILING).await),
        ([Some(1), Some(7)], 1.0)
    );
    daemon.edit(&scratch, "ml", policy("api", 3), true).await;
    assert_eq!(
        (daemon.rpc().left(ask("ml/api", "key")).await, daemon.metric(FAILING).await),
        (2, 0.0)
    );

    daemon.reload("config", false, || fs::rename(&teams, scratch.path("away")).unwrap()).await;
    assert_eq!(daemon.limits(both).await, [Some(3), Some(7)]);
}

#[tokio::test]
async fn a_file_that_is_still_being_written_holds_up_no_other() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&[
        "--config",
        &folder(&scratch, &[("ml", &policy("api", 1)), ("rival", &policy("api", 1))]),
    ]);
    let mut unfinished = fs::File::create(scratch.path("teams/ml.toml")).unwrap();
    unfinished.write_all(policy("first", 2).as_bytes()).unwrap();
    daemon.edit(&scratch, "rival", policy("api", 2), true).await;
    assert_eq!(daemon.limits(["ml/api", "ml/first", "rival/api"]).await, [Some(1), None, Some(2)]);
    daemon
        .reload("config", true, move || unfinished.write_all(policy("api", 2).as_bytes()).unwrap())
        .await;
    assert_eq!(daemon.limits(["ml/api", "ml/first"]).await, [Some(2); 2]);
}

/// A policy that an admin call's tier of `limit` does not fit.
pub(super) const BUCKET: &str =
    "[policies.api]\nstrategy = 'token-bucket'\nconfig = { capacity = 9, refillPerSec = 1 }\n";

#[tokio::test]
async fn a_config_map_is_followed_and_a_file_that_does_not_fit_waits_alone() {
    let scratch = Scratch::new();
    // This is how the kubelet writes a volume.
    let publish = |version: &str, files: &[(&str, &str)]| {
        files.iter().for_each(|(team, text)| {
            _ = scratch.write(&format!("teams/{version}/{team}.toml"), text)
        });
        symlink(version, scratch.path("teams/..data_tmp")).unwrap();
        fs::rename(scratch.path("teams/..data_tmp"), scratch.path("teams/..data")).unwrap();
        for team in ["a", "ml", "new", "z"] {
            let link = scratch.path(&format!("teams/{team}.toml"));
            _ = match files.iter().any(|it| it.0 == team) {
                true => symlink(format!("..data/{team}.toml"), link),
                false => fs::remove_file(link),
            };
        }
    };
    let (one, two, all) =
        (policy("api", 1), policy("api", 2), ["a/api", "ml/api", "new/api", "z/api"]);
    publish("..1", &[("a", &one), ("ml", &one), ("z", &one)]);
    let daemon = Daemon::start(&["--config", &scratch.path("teams")]);
    daemon.rpc().set_tier("ml/api", "pro limit=5").await.unwrap();

    publish("..2", &[("a", &two), ("ml", BUCKET), ("new", &two)]);
    fs::remove_dir_all(scratch.path("teams/..1")).unwrap();
    eventually("the others are in force", async || {
        daemon.limits(all).await == [Some(2), Some(1), Some(2), None]
    })
    .await;
    daemon.logged("ml.toml: the tier pro of ml/api would no longer fit").await;
    daemon.rpc().delete_tier("ml/api", "pro").await.unwrap();
    eventually("it fits", async || daemon.limits(["ml/api"]).await == [Some(9)]).await;
    eventually("nothing fails", async || daemon.metric(FAILING).await == 0.0).await;
}
