//! `renew` and `release`.

use serde_json::json;

use super::remote::{Remote, Terms, secs};
use super::wait::Wait;

#[derive(clap::Args)]
pub(super) struct Held {
    /// Whoever is being limited
    key: String,
    /// The lease that allow gave
    lease_id: String,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    remote: Remote,
}

const ENDED: &str = "denied: that lease has ended, or is unknown";

// The exit code is the answer, whether or not anyone reads what these print.
impl Held {
    pub(super) async fn renew(self) -> anyhow::Result<bool> {
        let Self { key, lease_id, terms, remote } = self;
        let time =
            remote.connect().await?.renew(terms.request(remote.policy(), &key), &lease_id).await?;
        let said = time.map_or(ENDED.into(), |time| format!("renewed for {}", Wait(time)));
        _ = remote.print(said, json!({ "renewed": time.is_some(), "lease_sec": time.map(secs) }));
        Ok(time.is_some())
    }

    pub(super) async fn release(self) -> anyhow::Result<bool> {
        let Self { key, lease_id, terms, remote } = self;
        let released = remote
            .connect()
            .await?
            .release(terms.request(remote.policy(), &key), &lease_id)
            .await?;
        _ = remote
            .print(if released { "released" } else { ENDED }, json!({ "released": released }));
        Ok(released)
    }
}
