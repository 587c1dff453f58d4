//! The policies in force follow from the files of the daemons that are running.

use crate::changes::{MONTHLY, OTHER, in_march};
use crate::support::*;

/// A store, and a file for each pod.
struct Deploy {
    store: Deployment,
    scratch: Scratch,
}

impl Deploy {
    async fn new() -> Self {
        Self { store: Deployment::redis().await, scratch: Scratch::new() }
    }

    fn start(&self, pod: &str, text: &str) -> Daemon {
        self.store.daemon(&[&["--config", &self.scratch.write(pod, text)], &HTTP[..]].concat())
    }
}

/// Waits until `daemon` has this `limit` for `policy`, or lacks the policy.
async fn comes_to(daemon: &Daemon, policy: &str, limit: Option<u64>) {
    eventually(&format!("{policy} has {limit:?}"), async || {
        daemon.rpc().limit(policy, "key").await == limit
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stray_daemon_speaks_only_for_the_default_policy() {
    let deploy = Deploy::new().await;
    let own = deploy.start("own", MONTHLY);
    own.rpc().allow(in_march("api", "acme").costing(900)).await;
    let stray = deploy.store.daemon(&["--set", "capacity=5"]);
    comes_to(&own, "default", Some(5)).await;
    assert_eq!(own.used_in_march("api", "acme").await, Some(900));

    // Not even as the only one that is running.
    own.stop().await;
    stray.says("export");
    assert_eq!(stray.used_in_march("api", "acme").await, Some(900));
    let own = deploy.start("own", MONTHLY);
    drop(stray);
    comes_to(&own, "default", None).await;
    assert_eq!(own.used_in_march("api", "acme").await, Some(900));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn only_an_edit_makes_an_old_file_the_newest() {
    let (deploy, old_text) = (Deploy::new().await, OTHER.replace("= 5", "= 4"));
    let old = deploy.start("old", &old_text);
    let new = deploy.start("new", &format!("{OTHER}{MONTHLY}"));
    new.rpc().allow(in_march("api", "acme").costing(900)).await;
    let assert_is_new = async |daemon: &Daemon, limit| {
        // This makes it catch up with the store.
        daemon.says("export");
        assert_eq!(daemon.rpc().limit("other", "key").await, Some(limit));
        assert_eq!(daemon.used_in_march("api", "acme").await, Some(900));
    };
    old.reload("config", true, || old.process.signal("HUP")).await;
    assert_is_new(&old, 5).await;
    old.reload("config", true, || _ = deploy.scratch.write("old", &old_text)).await;
    assert_is_new(&old, 5).await;
    drop(old);
    let old = deploy.start("old", &old_text);
    assert_has(&old.log(), "a running daemon has a newer config file");
    assert_is_new(&old, 5).await;

    for (text, limit) in [(&*OTHER.replace("= 5", "= 6"), 6), (&old_text, 4)] {
        old.edit_config(&deploy.scratch, "old", text).await;
        assert_is_new(&new, limit).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rollback_lands_and_a_new_pod_that_was_only_down_finds_its_usage() {
    let (deploy, new_text) = (Deploy::new().await, OTHER.replace("= 60", "= 30") + MONTHLY);
    let mut old = deploy.start("old", OTHER);
    old.rpc().allow(in_march("other", "acme").costing(2)).await;
    let mut new = deploy.start("new", &new_text);
    new.rpc()
        .batch(&[in_march("api", "acme").costing(900), in_march("other", "acme")], false)
        .await;
    new.says("block mallory --policy api");
    for is_killed in [true, false] {
        if is_killed {
            drop(new);
        } else {
            new.stop().await;
        }
        drop(old);
        old = deploy.start("old", OTHER);
        comes_to(&old, "api", None).await;
        assert_eq!(old.used_in_march("other", "acme").await, Some(2));

        new = deploy.start("new", &new_text);
        comes_to(&old, "api", Some(1000)).await;
        assert_eq!(old.used_in_march("api", "acme").await, Some(900));
        assert_eq!(old.used_in_march("other", "acme").await, Some(1));
        assert_eq!(old.rpc().allow(ask("api", "mallory")).await.reason(), Reason::Blocked);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_names_of_a_renamed_policy_share_one_budget_during_a_deploy() {
    let old_text = OTHER.replace("= 60", "= '3650d'")
        + "\n[checks.site]\nlimits = [{ policy = 'other', key = 'all' }]";
    let new_text = old_text.replace("other", "site").replace("\n\n", "\nrenamed_from = 'other'\n");
    let deploy = Deploy::new().await;
    let is_allowed =
        async |daemon: &Daemon| http_get(&daemon.http, "/check/site", "").await.contains(" 200 ");
    let old = deploy.start("old", &old_text);
    assert!(is_allowed(&old).await);
    let new = deploy.start("new", &new_text);
    comes_to(&old, "site", Some(5)).await;
    for (daemon, allowed) in [(&old, true), (&new, true), (&old, true), (&new, true), (&old, false)]
    {
        assert_eq!(is_allowed(daemon).await, allowed);
    }
    assert_eq!(new.rpc().used("*").await, [("all".into(), 5)].into());
    old.stop().await;
    comes_to(&new, "other", None).await;
    assert_eq!(new.rpc().left(ask("site", "all")).await, 0);
}
