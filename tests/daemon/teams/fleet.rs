//! Folders in a fleet, where each daemon's copy changes in its own time.

use super::folder::BUCKET;
use super::*;

const BOTH: [&str; 2] = ["ml/api", "rival/api"];

fn join(redis: &Redis, scratch: &Scratch) -> Daemon {
    Daemon::start(&["--store", &redis.url(), "--config", &scratch.path("teams")])
}

fn copy() -> Scratch {
    let scratch = Scratch::new();
    folder(&scratch, &[("ml", &policy("api", 1)), ("rival", &policy("api", 1))]);
    scratch
}

async fn agree(daemons: [&Daemon; 2], limits: [u64; 2]) {
    for daemon in daemons {
        eventually(&format!("it has {limits:?}"), async || {
            daemon.limits(BOTH).await == limits.map(Some)
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_newest_file_of_each_team_wins() {
    let (redis, first, second) = (Redis::start("").await, copy(), copy());
    let (a, b) = (join(&redis, &first), join(&redis, &second));
    a.edit(&first, "ml", policy("api", 2), true).await;
    b.edit(&second, "rival", policy("api", 3), true).await;
    assert_eq!(b.limits(BOTH).await, [Some(2), Some(3)]);
    agree([&a, &b], [2, 3]).await;

    let stale = join(&redis, &copy());
    assert_eq!(stale.limits(BOTH).await, [Some(2), Some(3)]);
    stale.stop().await;
    b.edit(&second, "ml", policy("api", 1) + "# edited", true).await;
    agree([&a, &b], [1, 3]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_daemon_joins_with_a_bad_file_and_that_team_keeps_what_it_has() {
    let (redis, scratch) = (Redis::start("").await, copy());
    let daemon = join(&redis, &scratch);
    daemon.rpc().set_tier("ml/api", "pro limit=5").await.unwrap();
    daemon.stop().await;
    for (limit, bad) in [(2, "[policies"), (3, BUCKET)] {
        folder(
            &scratch,
            &[("ml", bad), ("rival", &(policy("api", limit) + &policy(&limit.to_string(), 1)))],
        );
        let daemon = join(&redis, &scratch);
        let names = ["ml/api".to_owned(), format!("rival/{limit}"), "rival/api".into()];
        eventually("only the old one is retired", async || {
            daemon.rpc().policy_names().await == names
        })
        .await;
        assert_eq!(daemon.limits(BOTH).await, [Some(1), Some(limit.into())]);
        assert_has(&daemon.stop().await, "ml.toml");
    }
}
