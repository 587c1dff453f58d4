use std::process::Stdio;
use std::time::Duration;

use clap::Parser;
use limiter_core::strategy::{Algorithm, Config, ConfigError, Fit, Micros, Moment, Standing};

use super::*;

/// A user's strategy with a bug. With a store, strategies run in the store's task.
struct Panics;

impl Algorithm for Panics {
    const NAME: &str = "panics";
    const DESCRIPTION: &str = "";
    const PARAMETERS: &[&str] = &[];

    type State = ();

    fn from_config(_: &Config) -> Result<Self, ConfigError> {
        Ok(Self)
    }

    fn config(&self) -> Vec<f64> {
        Vec::new()
    }

    fn limit(&self) -> u64 {
        1
    }

    fn window(&self) -> Micros {
        Micros::ZERO
    }

    fn decide(&self, (): &(), _: Moment, _: u64) -> Fit {
        Fit::Now
    }

    fn standing(&self, (): &(), _: Moment, _: u64) -> Standing {
        Standing::new(1, Micros::from_secs(1))
    }

    fn commit(&self, (): &mut (), _: Moment, cost: u64) {
        assert_eq!(cost, 0, "the strategy's bug");
    }

    fn refund(&self, (): &mut (), _: Moment, _: u64, _: Option<Micros>) {}
}

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    flags: Flags,
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_daemon_stops_when_the_stores_task_dies() {
    // The daemon's log would else take in every other test's.
    _ = tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new());
    let folder = tempfile::tempdir().unwrap();
    let mut redis = tokio::process::Command::new("redis-server");
    redis.args(["--port", "0", "--save", "", "--unixsocket", "store"]).current_dir(&folder);
    let _server = redis.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    while !folder.path().join("store").exists() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let (address, store) = (
        format!("unix:{}/socket", folder.path().display()),
        format!("unix://{}/store", folder.path().display()),
    );
    let flags = ["serve", "--listen", &address, "--store", &store, "--strategy", "panics"];
    let serving = run(Serve::parse_from(flags).flags, Registry::default().with::<Panics>());
    let calling = async {
        loop {
            if let Ok(client) = limiter_client::Client::connect(&address).await {
                return client.allow("key").await;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let both =
        tokio::time::timeout(Duration::from_secs(5), async { tokio::join!(serving, calling) });
    let stopped = format!("{:#}", both.await.expect("it went on serving").0.unwrap_err());
    assert!(stopped.contains("the store's task has stopped"), "{stopped}");
    assert!(stopped.contains("the strategy's bug"), "{stopped}");
}
