//! The admin calls that list keys: those that have usage, and those that are denied most.

use std::time::Duration;

use crate::admin::PAGE_SIZE;
use crate::decision::duration;
use crate::{Client, Error, ErrorKind, Period, proto};

/// Some of the keys that have usage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyPage {
    /// In no order. There may be none on a page that is not the last.
    pub keys: Vec<KeyUsage>,
    /// What to ask for the next page with, unless this is the last.
    pub next: Option<String>,
}

/// How a key stands under its override, and the tier of its last counted call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyUsage {
    /// The policy's name.
    pub policy: String,
    /// Whoever is being limited.
    pub key: String,
    /// What it has used, rounded up.
    pub used: u64,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// What its usage leaves of that, with its credit.
    pub remaining: u64,
    /// The time until it is the same as a new key.
    pub reset_after: Duration,
    /// The tier of its last counted call, or empty.
    pub tier: String,
    /// As in [`Decision`](crate::Decision).
    pub credit: Option<u64>,
    /// Its latest finished period, from [`list_previous`](Client::list_previous).
    pub previous: Option<Period>,
}

/// A key that was denied of late.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeniedKey {
    /// The policy that denied it.
    pub policy: String,
    /// Whoever was limited.
    pub key: String,
    /// How often, shadow denials included.
    pub denied: u64,
    /// Why the latest was denied, as in the metrics: `over_limit`, `blocked` and so on.
    pub reason: String,
    /// Its limit then.
    pub limit: u64,
    /// What it had used then, or 0 if that was not read.
    pub used: u64,
    /// That one was only a shadow denial.
    pub shadow: bool,
    /// The time of that one, since the Unix epoch.
    pub denied_at: Duration,
}

/// Which denials to look at. Start from the default, which is this daemon's of the last one to two minutes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DenialQuery {
    /// Without one, every policy.
    pub policy: Option<String>,
    /// Without one, every key.
    pub key: Option<String>,
    /// How many keys to give; 0 means 10.
    pub count: u32,
    /// Adds those of the other daemons.
    pub fleet: bool,
    /// How far back to look, up to an hour.
    pub since: Duration,
}

/// Who is being limited.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MostDenied {
    /// The most denied first.
    pub keys: Vec<DeniedKey>,
    /// The shared store failed, and these are one daemon's keys alone.
    pub degraded: bool,
}

impl Client {
    /// A page of the keys of `policy`, or with `*` of every policy. They are as of the daemon's time, or
    /// else `at` this time since the Unix epoch. For any but the first, give the `next` of the one before.
    pub async fn list_keys(
        &self,
        policy: &str,
        at: Option<Duration>,
        page: Option<String>,
    ) -> Result<KeyPage, Error> {
        self.page_of_keys(policy, at, page, false).await
    }

    /// The same for the keys that have a finished period, each with its latest.
    pub async fn list_previous(
        &self,
        policy: &str,
        at: Option<Duration>,
        page: Option<String>,
    ) -> Result<KeyPage, Error> {
        self.page_of_keys(policy, at, page, true).await
    }

    async fn page_of_keys(
        &self,
        policy: &str,
        at: Option<Duration>,
        page: Option<String>,
        previous: bool,
    ) -> Result<KeyPage, Error> {
        let request = proto::ListKeysRequest {
            policy: policy.into(),
            page_size: PAGE_SIZE,
            page_token: page.unwrap_or_default(),
            now_sec: at.map(|time| time.as_secs_f64()),
            previous,
        };
        let page = self.call(request, async |mut stub, it| stub.list_keys(it).await).await?;
        let keys = page.keys.into_iter().map(|it| KeyUsage {
            used: it.used(),
            limit: it.limit,
            remaining: it.remaining(),
            reset_after: duration(it.reset_after_sec),
            policy: it.policy,
            key: it.key,
            tier: it.tier,
            credit: it.credit,
            previous: it.previous.map(Period::new),
        });
        Ok(KeyPage {
            keys: keys.collect(),
            next: Some(page.next_page_token).filter(|it| !it.is_empty()),
        })
    }

    /// Up to `count` of the keys that this daemon denied most of late, under one policy or all.
    pub async fn list_denied_keys(
        &self,
        policy: Option<&str>,
        count: u32,
    ) -> Result<Vec<DeniedKey>, Error> {
        let query = DenialQuery { policy: policy.map(Into::into), count, ..Default::default() };
        Ok(self.ask_denied(query).await?.0.keys)
    }

    /// The same for a whole fleet, for one key, or further back. Here a policy that does not exist is an error.
    pub async fn find_denied(&self, query: DenialQuery) -> Result<MostDenied, Error> {
        let unknown = format!("unknown policy {:?}", query.policy.as_deref().unwrap_or(""));
        match self.ask_denied(query).await? {
            (denied, false) => Ok(denied),
            (_, true) => Err(Error::new(ErrorKind::NotFound, unknown)),
        }
    }

    /// Asks for the most denied keys, and whether the policy is unknown.
    async fn ask_denied(&self, query: DenialQuery) -> Result<(MostDenied, bool), Error> {
        let DenialQuery { policy, key, count, fleet, since } = query;
        let (policy, key, since_sec) =
            (policy.unwrap_or_default(), key.unwrap_or_default(), since.as_secs_f64());
        let request = proto::ListDeniedKeysRequest { policy, count, fleet, since_sec, key };
        let proto::ListDeniedKeysResponse { keys, unknown_policy, degraded } =
            self.call(request, async |mut stub, it| stub.list_denied_keys(it).await).await?;
        let plain = |it: proto::DeniedKey| DeniedKey {
            policy: it.policy,
            key: it.key,
            denied: it.denied,
            reason: it.reason,
            limit: it.limit,
            used: it.used,
            shadow: it.shadow,
            denied_at: duration(it.denied_at_sec),
        };
        Ok((MostDenied { keys: keys.into_iter().map(plain).collect(), degraded }, unknown_policy))
    }
}
