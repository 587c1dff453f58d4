//! Overrides and calendars that the latest release stored keep their usage and their meaning.

use super::{MONTHLY, Site, in_march};
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn overrides_keep_their_usage_and_their_meaning() {
    let file = MONTHLY.replace(" }", ", timeZone = 'Asia/Tokyo' }")
        + "overrides.listed.config = { limit = 2000, period = 'month' }\n";
    for store in [Deployment::memory().await, Deployment::redis().await] {
        let site = Site { store, scratch: Scratch::new() };
        let (path, state) = (site.scratch.write("limits.toml", &file), site.scratch.path("state"));
        let storage =
            site.store.url.as_ref().map_or(["--state-dir", &state], |url| ["--store", url]);
        let old = Daemon::start_with(released_limiterd(), &[storage, ["--config", &path]].concat());
        let (rpc, monthly) = (old.rpc(), "calendar-window limit=2000 period=month");
        rpc.set_override("api", "daily", "calendar-window limit=2000 period=day").await.unwrap();
        // Having had another shape, this one has the policy's again, but not the policy's label.
        rpc.set_override("api", "changed", HUNDREDS[0]).await.unwrap();
        rpc.set_override("api", "changed", monthly).await.unwrap();
        let keys = ["plain", "listed", "daily", "changed"];
        rpc.batch(&keys.map(|key| in_march("api", key).costing(900)), false).await;
        old.stop().await;

        let daemon = site.start_with_file(&file);
        eventually("it is ready", async || daemon.get("/readyz").await.contains(" 200 ")).await;
        let daemon = site.restart(daemon).await;
        for (key, zone) in keys.into_iter().zip(["Asia/Tokyo", "UTC", "UTC", "UTC"]) {
            let seen = daemon.rpc().get_key(in_march("api", key)).await;
            assert_eq!((seen.used(), &*seen.options["timeZone"]), (900, zone), "{key}");
        }
        daemon.rpc().delete_override("api", "changed").await.unwrap();
        assert_eq!(daemon.used_in_march("api", "changed").await, Some(900));
    }
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn a_store_keeps_the_month_of_the_upgrade_after_it_has_ended() {
    let site = Site { store: Deployment::redis().await, scratch: Scratch::new() };
    let file = ["--config", &site.scratch.write("limits.toml", MONTHLY)];
    let old = Daemon::start_with(released_limiterd(), &[&site.store.flags()[..], &file].concat());
    old.rpc().allow(ask("api", "idle")).await;
    old.stop().await;
    let server = &site.store.servers[0];
    let [name]: [String; 1] = server.try_send(redis::cmd("KEYS").arg("*{idle}*")).unwrap();
    let days_left = || server.try_send::<f64>(redis::cmd("TTL").arg(&name)).unwrap() / 86_400.0;
    let before = days_left();

    let daemon = site.start_with_file(MONTHLY);
    eventually("it is ready", async || daemon.get("/readyz").await.contains(" 200 ")).await;
    assert_eq!((days_left() - before).round(), 31.0);
}
