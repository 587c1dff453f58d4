//! Overrides and access entries, and what lies under them.

use super::{MONTHLY, Site, in_march};
use crate::support::*;

pub(super) async fn an_override_of_another_shape_sets_the_keys_usage_aside(site: &Site) {
    let daemon = site.start_in_use(MONTHLY).await;
    let set = "set-override acme limit=50 period=day --policy api";
    daemon.says(set);
    assert_eq!(daemon.rpc().allow(in_march("api", "acme").costing(7)).await.remaining, Some(43));
    let daemon = site.restart(daemon).await;
    for (line, used) in [("delete-override acme --policy api", 900), (set, 7)] {
        daemon.says(line);
        assert_eq!(daemon.used_in_march("api", "acme").await, Some(used));
        assert_has(
            &daemon.says("keys --csv --now 1773835200"),
            &format!("\"acme\",\"api\",{used},"),
        );
    }
}

pub(super) async fn an_override_lists_only_what_differs(site: &Site) {
    let file = MONTHLY.replace(" }", ", timeZone = 'Asia/Tokyo', anchor = '2026-01-15' }")
        + "tiers.eu.config.timeZone = 'Europe/Paris'\noverrides.listed.config.limit = 2000\n";
    let daemon = site.start_in_use(&file).await;
    daemon.says("set-override acme limit=2000 period=month --policy api");
    let daemon = site.restart(daemon).await;
    for key in ["acme", "listed"] {
        for (tier, ends) in [("", "2026-04-15T00:00+09:00"), ("eu", "2026-04-15T00:00+02:00")] {
            let request = in_march("api", key).in_tier(tier);
            let seen = daemon.rpc().get_key(request.clone()).await;
            assert_eq!((seen.limit, &*seen.options["anchor"]), (2000, "2026-01-15"));
            if (key, tier) != ("acme", "eu") {
                let answer = daemon.rpc().allow(request.dry()).await;
                assert_eq!(
                    answer.decided_at_sec + answer.reset_after_sec,
                    unix(ends),
                    "{key} {tier}"
                );
            }
        }
    }
    assert_eq!(daemon.used_in_march("api", "acme").await, Some(900));
}

pub(super) async fn a_timed_override_lies_over_a_lasting_one(site: &Site) {
    let daemon = site.start_in_use(&format!("{MONTHLY}overrides.acme.config.limit = 2000")).await;
    let says = |daemon: &Daemon, line: &str| daemon.says(&format!("{line} --policy api"));
    assert_has(&says(&daemon, "set-override acme limit=5000 --for 3d --note launch"), "for 3d");
    says(&daemon, "set-override acme limit=9000 --for 0.3s");
    let limit = async |daemon: &Daemon| daemon.rpc().limit("api", "acme").await.unwrap();
    eventually("the short one ended", async || limit(&daemon).await == 5000).await;
    let daemon = site.restart(daemon).await;
    let listed = says(&daemon, "list-overrides");
    ["limit=5000", " for 3d", "note \"launch\""].iter().for_each(|part| assert_has(&listed, part));
    assert!(!daemon.says("export").contains("5000"));

    assert_has(&says(&daemon, "set-override acme limit=3000"), "a timed entry lies over it for 3d");
    assert_eq!(limit(&daemon).await, 5000);
    says(&daemon, "delete-override acme --timed-only");
    assert_eq!(daemon.rpc().left(in_march("api", "acme")).await, 2100);
    assert_has(
        &daemon.command("delete-override acme --timed-only --policy api").err,
        "no override",
    );

    let soon = jiff::Timestamp::from_second(
        daemon.rpc().get_key(ask("api", "any")).await.decided_at_sec as i64 + 5400,
    );
    assert_has(
        &says(&daemon, &format!("set-override acme limit=1 --until {}", soon.unwrap())),
        "for 1h",
    );
    for (when, refusal) in [("2020-01-01", "in the future"), ("2030-01-01T10:00", "Z or an offset")]
    {
        assert_has(
            &daemon.command(&format!("set-override acme limit=1 --until {when}")).err,
            refusal,
        );
    }
    says(&daemon, "delete-override acme");
    assert_eq!(limit(&daemon).await, 1000);
}

pub(super) async fn a_timed_access_entry_lies_over_the_others(site: &Site) {
    let daemon =
        site.start_with_file(&format!("{MONTHLY}block = ['bad', 'spared']\nexempt = ['probe']"));
    let says = |daemon: &Daemon, line: &str| daemon.says(&format!("{line} --policy api"));
    says(&daemon, "block long --for 60s");
    for line in ["block bad", "exempt spared", "block probe", "block long", "block last"] {
        says(&daemon, &format!("{line} --for 0.3s"));
    }
    let answer = async |daemon: &Daemon, key| daemon.rpc().allow(ask("api", key)).await;
    eventually("they ended", async || answer(&daemon, "last").await.allowed()).await;
    let daemon = site.restart(daemon).await;
    for key in ["bad", "spared", "long"] {
        let blocked = answer(&daemon, key).await;
        assert_eq!(
            (blocked.reason(), blocked.retry_after_sec.is_some()),
            (Reason::Blocked, key == "long")
        );
    }
    assert!(answer(&daemon, "probe").await.exempt);

    assert_has(&says(&daemon, "exempt long"), "but a timed entry lies over it for");
    assert_eq!(answer(&daemon, "long").await.reason(), Reason::Blocked);
    says(&daemon, "delete-access long --timed-only");
    assert!(answer(&daemon, "long").await.exempt);
    says(&daemon, "exempt bad --for 1h");
    says(&daemon, "delete-access bad");
    let free = answer(&daemon, "bad").await;
    assert!(free.allowed() && !free.exempt);
}
