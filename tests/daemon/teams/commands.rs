//! `check`, `diff`, `apply` and `export`, on a folder and on one team's file.

use super::*;

#[tokio::test]
async fn a_team_diffs_applies_and_exports_its_own_file() {
    let platform = Platform::start(&[]);
    let rival = platform.says("all-read", "export --team rival");
    assert_eq!(platform.says("ml-read", "diff ~/teams/ml.toml"), "");
    platform.scratch.write("exported", platform.says("ml-read", "export"));
    for token in ["ml-read", "all-read"] {
        assert_eq!(platform.says(token, "diff ~/exported"), "");
    }

    let text = format!("block = ['bot']\n{}renamed_from = 'api'\n", policy("v2", 8));
    for name in ["new/ml.toml", "draft"] {
        platform.scratch.write(name, &text);
    }
    let expected = platform.run("ml-read", "diff ~/new/ml.toml");
    assert_eq!(
        (expected.code, expected.out.lines().count()),
        (1, 4),
        "{}{}",
        expected.out,
        expected.err
    );
    for part in
        ["remove policy ml/api", "add policy ml/v2", "\"bot\" of ml/v2", "remove check ml/site"]
    {
        assert_has(&expected.out, part);
    }
    assert_eq!(platform.run("all-read", "diff ~/new/ml.toml").out, expected.out);
    assert_eq!(platform.run("ml-read", "diff ~/draft --team ml").out, expected.out);
    let offline = platform.run("nobody", "diff ~/teams ~/draft --team ml");
    assert_eq!(offline.out, expected.out);
    assert_eq!(platform.says("ml-admin", "apply ~/new/ml.toml"), expected.out);
    assert_has(&platform.daemon.logged("ApplyConfig").await, "token=ml-admin");

    platform.says("all-operate", "block bot --policy *");
    platform.says("all-admin", "apply ~/teams/ml.toml");
    assert_eq!(platform.says("all-read", "export --team rival"), rival);
    assert_has(&platform.says("all-read", "list-access"), "*: block \"bot\"");
}

#[tokio::test]
async fn a_teams_token_applies_nothing_of_another_team() {
    let platform = Platform::start(&[]);
    let (before, own) = (platform.says("all-read", "export"), policy("ml/api", 1));
    for text in [
        policy("api", 1),
        policy("rival/api", 1),
        own.clone() + &policy("rival/api", 1),
        format!("{own}renamed_from = 'rival/api'"),
        own.clone() + &check("rival/site", "ml/api"),
        own.clone() + &check("site", "rival/api"),
        format!("block = ['x']\n{own}{}", policy("default", 1)),
    ] {
        for name in ["rival.toml", "other.toml"] {
            platform.scratch.write(name, &text);
            assert_eq!(
                platform.run("ml-admin", &format!("apply ~/{name}")).code,
                2,
                "{name}: {text}"
            );
        }
    }
    for line in [
        "apply ~/teams",
        "diff ~/teams",
        "apply ~/teams/ml.toml --team rival",
        "export --team rival",
    ] {
        assert_has(&platform.run("ml-admin", line).err, "is not for the team rival");
    }
    assert_eq!(platform.says("all-read", "export"), before);
}

#[tokio::test]
async fn a_folder_is_checked_compared_applied_and_exported() {
    let platform = Platform::start(&[]);
    platform.scratch.write("teams/kustomization.yaml", "resources: []");
    let checked = run(&["check", &platform.scratch.path("teams")]).out;
    assert!(
        ["ml/api: ", "rival/api: ", "check ml/site"].iter().all(|it| checked.contains(it)),
        "{checked}"
    );
    assert_has(
        &run(&["check", &platform.scratch.path("teams/ml.toml"), "--team", "ml"]).out,
        "ml/api: ",
    );

    platform.says("all-operate", "block bot --policy *");
    platform.scratch.write("all.toml", platform.says("all-read", "export"));
    for path in ["teams", "all.toml"] {
        assert_eq!(platform.says("all-read", &format!("diff ~/{path}")), "");
    }
    platform.says("all-admin", "set limit=6 --policy ml/api");
    platform.says("all-admin", "use-strategy fixed-window limit=1 windowSec=1 --policy teamless");
    let exported = platform.run("all-read", "export ~/out");
    assert_eq!((exported.code, exported.err.lines().count()), (0, 1), "{}", exported.err);
    assert_has(&exported.err, "remove policy teamless");
    assert_has(&platform.run("nobody", "diff ~/teams ~/out").out, "change policy ml/api");

    fs::remove_file(platform.scratch.path("out/rival.toml")).unwrap();
    assert_has(&platform.says("all-admin", "apply ~/out"), "remove check rival/site");
    assert_eq!(
        platform.says("all-read", "list-policies"),
        "ml/api: fixed-window limit=6 windowSec=315360000\n"
    );
    assert_has(&platform.says("all-read", "list-access"), "*: block \"bot\"");
}
