use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use crate::support::*;

pub(crate) fn policy(name: &str, limit: u32) -> String {
    format!(
        "[policies.{name}]\nstrategy = \"fixed-window\"\nconfig = {{ limit = {limit}, windowSec = 60 }}\n"
    )
}

#[tokio::test]
async fn every_way_of_saving_is_noticed_again_and_again() {
    let scratch = Scratch::new();
    scratch.write("..0/limits.toml", policy("api", 0));
    symlink("..0", scratch.path("..data")).unwrap();
    symlink("..data/limits.toml", scratch.path("limits.toml")).unwrap();
    let path = scratch.path("limits.toml");
    let daemon = Daemon::start(&["--config", &path]);

    let like_kubernetes = |limit: u32| {
        scratch.write(&format!("..{limit}/limits.toml"), policy("api", limit));
        symlink(format!("..{limit}"), scratch.path("..new")).unwrap();
        fs::rename(scratch.path("..new"), scratch.path("..data")).unwrap();
        fs::remove_dir_all(scratch.path(&format!("..{}", limit - 1))).unwrap();
    };
    let by_rename = |limit| fs::rename(scratch.write("new", policy("api", limit)), &path).unwrap();
    let in_place = |limit| fs::write(&path, policy("api", limit)).unwrap();
    let ways: [&dyn Fn(u32); 6] =
        [&like_kubernetes, &like_kubernetes, &by_rename, &by_rename, &in_place, &in_place];
    for (limit, save) in (1..).zip(ways) {
        daemon.reload("config", true, || save(limit)).await;
        assert_eq!(daemon.rpc().limit("api", "key").await, Some(limit.into()));
    }
    daemon.reload("config", true, || daemon.process.signal("HUP")).await;
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let scratch = Scratch::new();
    let path = scratch.write("limits.toml", policy("api", 5));
    let daemon = Daemon::start(&["--config", &path]);
    let next = policy("other", 1) + &policy("api", 6);
    for bad in ["", &next[..next.len() - 9], &next.replace("limit = 6", "limit = 6.5")] {
        daemon.reload("config", false, || fs::write(&path, bad).unwrap()).await;
        assert_eq!(daemon.rpc().policy_names().await, ["api"]);
    }
    daemon.reload("config", false, || fs::remove_file(&path).unwrap()).await;
    assert_eq!(daemon.rpc().limit("api", "key").await, Some(5));
    assert_eq!(daemon.metric("reload_failing{file=\"config\"}").await, 1.0);
    assert_has(&daemon.log(), "limits.toml:6: config: limit must be a whole number");
    daemon.reload("config", true, || fs::write(&path, &next).unwrap()).await;
    assert_eq!(daemon.rpc().policy_names().await, ["api", "other"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_bad_file_is_read_once() {
    let scratch = Scratch::new();
    let path = scratch.write("limits.toml", policy("api", 5));
    let daemon = Daemon::start(&["--config", &path]);
    let bad = policy("api", 6) + &"# a long comment\n".repeat(100_000) + "[";
    daemon.reload("config", false, || fs::rename(scratch.write("new", &bad), &path).unwrap()).await;
    let bytes_read = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", daemon.process.0.id())).unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let before = bytes_read();
    // Nothing shows that a retry was left out, so this has to outlast the 3 s after which one would come.
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert!(bytes_read() - before < bad.len());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_valid_first_half_waits_for_its_writer() {
    let scratch = Scratch::new();
    let path = scratch.write("limits.toml", policy("a", 1) + &policy("b", 1));
    let tokens = scratch.write("tokens", "first");
    let daemon = Daemon::start(&["--config", &path, "--admin-token-file", &tokens]);
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(policy("a", 2).as_bytes()).unwrap();
    // Two reloads of another file are time enough for this one to have been taken.
    for token in ["second", "third"] {
        daemon.reload("admin_tokens", true, || fs::write(&tokens, token).unwrap()).await;
    }
    assert_eq!(daemon.rpc().limit("b", "key").await, Some(1));
    daemon.reload("config", true, move || file.write_all(policy("b", 2).as_bytes()).unwrap()).await;
    assert_eq!(daemon.rpc().limit("b", "key").await, Some(2));
}

#[tokio::test]
async fn the_last_writer_of_each_entry_wins() {
    let scratch = Scratch::new();
    let vip =
        |limit: u32| format!("overrides.vip.config = {{ limit = {limit}, windowSec = 60 }}\n");
    let path = scratch.write(
        "limits.toml",
        policy("a", 1) + &vip(1) + &policy("b", 1) + &vip(1) + &policy("c", 1),
    );
    let daemon = Daemon::start(&["--config", &path]);
    let rpc = daemon.rpc();
    for name in ["a", "b", "by-rpc"] {
        rpc.switch(name, "fixed-window limit=50 windowSec=60").await;
        rpc.set_override(name, "own", " limit=60 windowSec=60").await.unwrap();
    }
    daemon
        .reload("config", true, || {
            fs::write(&path, policy("a", 1) + &vip(2) + &policy("b", 3)).unwrap()
        })
        .await;
    assert_eq!(rpc.policy_names().await, ["a", "b", "by-rpc"]);
    for (name, key, limit) in
        [("a", "key", 50), ("a", "vip", 2), ("b", "key", 3), ("b", "vip", 3), ("b", "own", 60)]
    {
        assert_eq!(rpc.limit(name, key).await, Some(limit), "{name} {key}");
    }
}

#[test]
fn check_prints_the_policies_however_the_file_was_saved() {
    let scratch = Scratch::new();
    let file = "[policies.api]\nstrategy = 'token-bucket'\nconfig = { capacity = 1_000, refill_per_sec = 0.5 }\n\n\
        shadow = true\non_store_error = 'Deny'\nmax_keys = 7\n\
        [policies.api.overrides.\"a\\u001bb\"]\nconfig = { capacity = 1.2345678, refillPerSec = 1e2 }\n";
    let understood = "api: token-bucket capacity=1000 refillPerSec=0.5 shadow on_store_error=deny max_keys=7\n  \
        \"a\\u{1b}b\": token-bucket capacity=1.234568 refillPerSec=100\n";
    for saved in [file.into(), file.replace('\n', "\r\n"), format!("\u{feff}{file}")] {
        let checked = run(&["check", &scratch.write("limits.toml", saved)]);
        assert_eq!((checked.code, &*checked.out), (0, understood), "{}", checked.err);
    }
}

#[test]
fn check_names_the_line_and_the_right_spelling() {
    let (scratch, good) = (Scratch::new(), policy("api", 1));
    let too_many: String = (0..10_001).map(|it| policy(&it.to_string(), 1)).collect();
    for (file, message) in [
        (
            good.replace("policies", "policy"),
            ":1: unknown name \"policy\" (did you mean \"policies\"?)",
        ),
        (
            good.replace("strategy", "Strategy"),
            ":2: unknown name \"Strategy\" (did you mean \"strategy\"?)",
        ),
        (
            good.replace("fixed-window", "fixed_window"),
            ":2: unknown strategy \"fixed_window\" (did you mean \"fixed-window\"?)",
        ),
        (
            good.replace("windowSec", "window"),
            ":3: config: \"window\" is not a config name (did you mean \"windowSec\"?)",
        ),
        (good.replace("= 1,", "= '1',"), ":3: config: limit must be a number, got \"1\""),
        (good.replace("= 1,", "= true,"), ":3: \"limit\" must be a number, not this boolean"),
        (good.replace("60", "'1 month'"), "so those take calendar-window"),
        (good.clone() + "id_ttl = '25h'", ":4: id_ttl must be above 0 and at most a day"),
        (good.clone() + "tiers.pro.strategy = 'token-bucket'", ":4: unknown name \"strategy\""),
        (
            good.clone() + "[policies.api.tiers.pro.config]\nlimit = 5\nwindow_sec = '2m'",
            ":6: config: window_sec must be the same",
        ),
        (
            good.clone() + &(0..101).map(|it| format!("tiers.{it} = {{}}\n")).collect::<String>(),
            ":104: there can be at most 100 tiers",
        ),
        (good.clone() + "max_keys = -1", ":4: max_keys must be a whole number"),
        (good.clone() + "shadow = 'yes'", ":4: shadow must be true or false"),
        (
            good.clone() + "[policies.api.overrides.x.config]\nwindowSec = 1\nlimit = 0.5",
            ":6: config: limit must",
        ),
        (good.clone() + "[policies.api.overrides.'']", ":4: key must be 1 to 1024 bytes"),
        (
            good.replace("strategy ", "strategy\u{a0}"),
            ":2: \"strategy\\u{a0}\" is not a valid name",
        ),
        (
            good.replace("= 1,", "= 1 }"),
            ":3: expected the end of the line, not \"windowSec = 60 }\"",
        ),
        (format!("```toml\n{good}"), ":1: expected `=` before the end of the line"),
        (good.clone() + &good, ":4: duplicate key"),
        (policy("'a b'", 1), ":1: policy must be up to 128"),
        ("# nothing\n".into(), "there are no policies"),
        (too_many, "at most 10000 policies"),
    ] {
        let checked = run(&["check", &scratch.write("limits.toml", file)]);
        assert_eq!(checked.code, 2);
        assert_has(&checked.err, message);
    }
    assert_has(&run(&["check", &scratch.write("limits.toml", b"\xff\xfe[\0")]).err, "UTF-8");
}
