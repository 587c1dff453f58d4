//! Upgrading a fleet: the old daemons stop, and the first new one migrates the store.

use tonic::Code;

use super::acl_of;
use super::policies::all_have;
use crate::config_file::policy;
use crate::state_folder::formats::{
    assert_holds, assert_holds_all_of_0_2_0, assert_knows_the_payment, fixture,
};
use crate::support::*;

/// As the release's manual gives it. It is never edited.
const RELEASED_ACL: &str = "user limiterd on >PASSWORD ~limiterd:* +eval +evalsha +get +set +setrange \
    +del +exists +pttl +lindex +lrange +rpush +ltrim +time +ping +info +select +asking +cluster|slots";

/// A store whose daemons have that ACL line.
async fn store_of_the_release(is_cluster: bool) -> Deployment {
    let acl = acl_of(RELEASED_ACL);
    let mut store = match is_cluster {
        true => Deployment::cluster_of([&acl; 3].map(String::as_str)).await,
        false => Deployment::single(Redis::start(&acl).await),
    };
    store.url = store.url.map(|url| url.replace("://", "://limiterd:hunter2@"));
    store
}

/// A daemon of the release, under which `key` has spent 40 of the 100 of `added`.
async fn old_daemon(store: &Deployment, flags: &[&str]) -> Daemon {
    let old = Daemon::start_with(released_limiterd(), &[&store.flags()[..], flags].concat());
    old.rpc().switch("added", HUNDREDS[0]).await;
    assert!(!old.rpc().allow(ask("added", "key").costing(40)).await.degraded);
    old
}

async fn is_ready(daemon: &Daemon) -> bool {
    daemon.get("/readyz").await.contains(" 200 ")
}

async fn store_from_dump(fixtures: &str, scratch: &Scratch) -> Deployment {
    std::fs::copy(fixture(&format!("{fixtures}/redis.rdb")), scratch.path("dump.rdb")).unwrap();
    let server = Redis::start(&format!("dir {}", scratch.path(""))).await;
    eventually("it has loaded", async || server.try_send::<()>(&redis::cmd("DBSIZE")).is_ok())
        .await;
    Deployment::single(server)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn stores_of_format_1_open_whole() {
    for fixtures in ["1", "75fb56b"] {
        let scratch = Scratch::new();
        let store = store_from_dump(fixtures, &scratch).await;
        let first = store.daemon(&["--config", &fixture(&format!("{fixtures}/limits.toml"))]);
        assert!(
            first.log().contains("migrated") && !first.log().contains("admin change"),
            "{}",
            first.log()
        );
        for daemon in [first, store.daemon(&[])] {
            assert_holds(&daemon, fixtures).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_of_format_2_opens_whole() {
    let scratch = Scratch::new();
    let store = store_from_dump("0.2.0", &scratch).await;
    assert_holds_all_of_0_2_0(&store.daemon(&["--config", &fixture("0.2.0/limits.toml")])).await;

    let restored = store.daemon(&["--store-prefix", "restored"]);
    assert_eq!(restored.command(&format!("restore {}", fixture("0.2.0/backup"))).err, "");
    assert_knows_the_payment(&restored);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn old_usage_ids_and_leases_go_on_counting() {
    let scratch = Scratch::new();
    let mut store = store_from_dump("75fb56b", &scratch).await;
    let daemon = store.daemon(&[]);
    let rpc = daemon.rpc();
    let order =
        rpc.allow(ask("fixed", "paid").at(1000.0).in_tier("pro").costing(5).id("order-7")).await;
    assert_eq!((order.duplicate, order.remaining()), (true, 995));
    let job = rpc.allow(ask("leases", "key").at(1000.0).costing(40).id("job-1")).await;
    assert!(
        job.duplicate && rpc.release(ask("leases", "key").at(1000.0), &job.lease_id).await.unwrap()
    );
    for (name, left) in
        [("fixed", 59), ("log", 59), ("token", 159), ("calendar", 59), ("leases", 99)]
    {
        rpc.allow(ask(name, "key").at(1000.0)).await;
        assert_eq!(store.daemon(&[]).rpc().left(ask(name, "key").at(1000.0)).await, left, "{name}");
    }

    // The store goes back to its dump from before the upgrade.
    rpc.switch("later", HUNDREDS[0]).await;
    store.servers[0].restart().await;
    daemon.logged("has put them back").await;
    let joiner = store.daemon(&[]);
    assert_eq!(joiner.rpc().limit("later", "key").await, Some(100));
    let left = async || joiner.rpc().left(ask("fixed", "key").at(1000.0)).await;
    eventually("the call since the dump is put back", async || left().await == 59).await;
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn a_new_daemon_waits_for_the_old_ones_and_then_keeps_them_out() {
    let scratch = Scratch::new();
    let with_file = ["--config", &scratch.write("limits.toml", policy("default", 10))];
    for (is_cluster, flags) in [(false, &[][..]), (false, &with_file), (true, &with_file)] {
        let store = store_of_the_release(is_cluster).await;
        let (old, new) = (old_daemon(&store, flags).await, store.daemon(flags));
        assert_has(&new.logged("this daemon is not ready").await, "before version 0.2.0");
        assert!(!is_ready(&new).await);
        assert_refused(
            new.rpc().stub().allow(ask("", "key")).await,
            Code::Unavailable,
            "before version 0.2.0",
        );
        assert_refused(
            new.rpc().try_switch("", HUNDREDS[0], false).await,
            Code::Unavailable,
            "before version 0.2.0",
        );
        old.rpc().switch("meanwhile", HUNDREDS[3]).await;
        assert_eq!(old.rpc().allow(ask("added", "key")).await.remaining(), 59);

        old.stop().await;
        eventually("it is ready", async || is_ready(&new).await).await;
        let refusal = Daemon::try_start(released_limiterd(), &[&store.flags()[..], flags].concat());
        assert_has(&refusal.err().unwrap(), "cannot read the policies in the store");
        all_have(
            &[&new, &store.daemon(&[])],
            &[("added", 100), ("default", 10), ("meanwhile", 100)],
        )
        .await;
        assert_eq!(new.rpc().allow(ask("added", "key")).await.remaining(), 58);
    }
}

#[tokio::test]
#[ignore = "needs redis-server and the released binary"]
async fn an_old_daemon_that_wakes_after_the_migration_damages_nothing() {
    let store = store_of_the_release(false).await;
    let (old, new) = (old_daemon(&store, &[]).await, store.daemon(&[]));
    old.process.freeze().await;
    eventually("it is ready", async || is_ready(&new).await).await;
    new.rpc().switch("later", HUNDREDS[0]).await;
    assert_eq!(new.rpc().allow(ask("added", "key")).await.remaining(), 59);
    let list = || store.servers[0].ask::<Vec<Vec<u8>>>("LRANGE limiterd:{%policies} 0 -1");
    let before = list();

    old.process.signal("CONT");
    old.logged("cannot read the policies in the store").await;
    assert!(old.rpc().try_switch("added", HUNDREDS[3], false).await.is_err());
    assert!(old.rpc().allow(ask("added", "key")).await.degraded);
    assert_eq!(list(), before);
    assert_eq!(new.rpc().allow(ask("added", "key")).await.remaining(), 58);
}
