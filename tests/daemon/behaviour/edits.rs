use std::fs;

use crate::support::*;

const EVERYTHING: &str = r#"block = [
  "203.0.113.0/24",
  "mallory",
]

[policies.api]
strategy = "token-bucket"
config = { capacity = 20, refillPerSec = 1.6666666666666667 }
shadow = true
on_store_error = "deny"
max_keys = 5000
id_ttl = 0.5
tiers.free.config = { }
tiers."pro.2".config = { capacity = 900, refillPerSec = 1e-5 }
exempt = [
  "a\"b\\c\u000A\u009B🦀",
]

[policies.api.overrides]
"tenant.42" = { strategy = "calendar-window", config = { limit = 5, period = "month", timeZone = "Asia/Tokyo", anchor = "2026-01-31" } }

[policies."net/v1"]
strategy = "lockout"
config = { limit = 3, windowSec = 60, blockSec = 90, factor = 1 }
key_type = "ip"
ipv4_prefix = 24
ipv6_prefix = 64

[policies."net/v1".overrides]
"2001:db8::/64" = { strategy = "concurrency", config = { limit = 2, leaseSec = 30 } }

[checks.site]
deny_status = 403
trusted_proxies = ["10.0.0.0/8"]
limits = [
  { policy = "net/v1", key = "{ip}", methods = ["POST", "PUT"], path_prefix = "/login" },
  { policy = "api", key = "{header.x-key}", tier = "{header.x-plan}", cost = 2, hash = true, when_missing = "skip" },
]
"#;

pub(super) async fn an_export_loads_as_it_was(store: &Deployment) {
    let fleet = store.fleet(EVERYTHING);
    let (daemon, last) = (&fleet.daemons[0], fleet.daemons.last().unwrap());
    assert_eq!(daemon.command("export").out, EVERYTHING);

    for line in [
        "use-strategy fixed-window limit=5 windowSec=9 --policy late",
        "set-override text limit=6 windowSec=9 --policy late",
        "block word --policy late",
        "update-policy --policy late --key-type ip",
        "block 10.0.0.1 --policy late --note scraper",
        "block 10.0.0.2 --policy late --for 1h",
        "delete-policy --policy net/v1",
    ] {
        assert_eq!(daemon.command(line).err, "");
    }
    let exported = last.command("export").out;
    for part in [
        "\"10.0.0.1\",  # \"scraper\"\n",
        "key_type) \"word\",",
        "key_type) \"text\" = ",
        "leases) [checks.site]",
    ] {
        assert_has(&exported, part);
    }
    assert!(!exported.contains("10.0.0.2"));
    let path = fleet.scratch.write("exported.toml", &exported);
    let diff = last.command(&format!("diff {path}")).out;
    assert!(
        diff.starts_with("remove check site: deny_status=403") && diff.lines().count() == 1,
        "{diff}"
    );
    let copy = Daemon::start(&["--config", &path]);
    let kept: Vec<_> =
        exported.lines().filter(|line| line.contains(" = ") && !line.contains("# (")).collect();
    assert_eq!(
        copy.command("export").out.lines().filter(|line| line.contains(" = ")).collect::<Vec<_>>(),
        kept
    );
}

const BEFORE: &str = r#"
[policies.kept]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
overrides.a.config = { limit = 20, windowSec = "3650d" }
overrides.idle.config = { limit = 20, windowSec = "3650d" }

[policies.old-name]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }

[policies.window]
strategy = "fixed-window"
config = { limit = 10, windowSec = "3650d" }
overrides.a.config = { limit = 20, windowSec = "3650d" }
"#;

const AFTER: &str = "\u{feff}block = ['x']\r
[policies.kept]
strategy = 'fixed-window'
config = { limit = 11, windowSec = '3650d' }
tiers.pro.config.limit = 50
overrides.a.config = { limit = 20, windowSec = 60 }
overrides.idle.config = { limit = 20, windowSec = 60 }

[policies.new-name]
strategy = 'fixed-window'
config = { limit = 10, windowSec = '3650d' }

[policies.window]
strategy = 'fixed-window'
config = { limit = 10, windowSec = 60 }
overrides.a.config = { limit = 20, windowSec = '3650d' }
";

const CHANGES: &str = r#"add access "x" of *: block
change policy kept: fixed-window limit=10 YEARS -> fixed-window limit=11 YEARS
change override "a" of kept: fixed-window limit=20 YEARS -> fixed-window limit=20 windowSec=60 [sets this key's usage aside]
change override "idle" of kept: fixed-window limit=20 YEARS -> fixed-window limit=20 windowSec=60 [sets this key's usage aside]
add tier "pro" of kept: limit=50
add policy new-name: fixed-window limit=10 YEARS
remove policy old-name: fixed-window limit=10 YEARS [sets its usage aside]
change policy window: fixed-window limit=10 YEARS -> fixed-window limit=10 windowSec=60 [sets its usage aside]
"#;

const LOSSES: [&str; 3] = [
    "sets aside the usage of 1 key of the policy kept",
    "retires the policy old-name, and sets aside the usage of 3 keys",
    "sets aside the usage of 2 keys of the policy window",
];

pub(super) async fn diff_foretells_a_load_and_the_load_warns(store: &Deployment) {
    let scratch = Scratch::new();
    let (path, next) = (scratch.write("limits.toml", BEFORE), scratch.write("next.toml", AFTER));
    let daemon = store.daemon(&["--config", &path]);
    assert_has(&daemon.logged("load of 3 policies").await, "add policy old-name");
    let requests =
        ["kept", "old-name", "window"].map(|policy| ["a", "b", "c"].map(|key| ask(policy, key)));
    daemon.rpc().batch(requests.as_flattened(), false).await;
    let diff = |path: &str| {
        let Finished { code, out, err } = daemon.command(&format!("diff {path}"));
        (code, out + &err)
    };
    assert_eq!(diff(&path), (0, String::new()));
    let (changes, warnings) = (
        CHANGES.replace("YEARS", "windowSec=315360000"),
        LOSSES.map(|it| format!("warning: applying it {it}\n")),
    );
    assert_eq!(diff(&next), (1, changes.clone() + &warnings.concat()));
    assert_has(
        &diff(&format!("{next} --json")).1,
        r#"{"fate":"dropped","keys":3,"policy":"old-name"}"#,
    );
    let bad = scratch.write("bad.toml", BEFORE.replace("limit = 20", "limt = 20"));
    assert!(diff(&bad).0 == 2 && diff(&bad).1.contains("bad.toml:5: "), "{:?}", diff(&bad));
    assert!(!daemon.log().contains("sets aside"));

    daemon.reload("config", true, || fs::write(&path, AFTER).unwrap()).await;
    let line = daemon.logged("by=\"reload\"").await;
    changes.lines().for_each(|change| assert_has(&line, change));
    for loss in LOSSES {
        assert_has(&daemon.logged(loss).await, "WARN");
    }
    assert_eq!((daemon.rpc().used("*").await.len(), diff(&next)), (3, (0, String::new())));
}
