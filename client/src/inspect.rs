//! The calls that show how a key stands.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::decision::duration;
use crate::{AccessEntry, Client, Error, Period, Request, proto};

/// How a key stands under one policy, as a usage page would show it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeyView {
    /// The policy's name.
    pub policy: String,
    /// Whoever is being limited. Under an `ip` policy, this is the address's group.
    pub key: String,
    /// The name of the strategy in force for it.
    pub strategy: String,
    /// That strategy's numbers.
    pub config: BTreeMap<String, f64>,
    /// Its options, with the request's own laid over them.
    pub options: BTreeMap<String, String>,
    /// Where these come from: `policy`, `tier` or `override`.
    pub source: String,
    /// The tier that was used, or empty.
    pub tier: String,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// The window, or capacity ÷ rate.
    pub window: Duration,
    /// What it has used, rounded up. That is above the limit while it is overdrawn.
    pub used: u64,
    /// The largest cost that would be allowed now.
    pub remaining: u64,
    /// The time until it is the same as a new key.
    pub reset_after: Duration,
    /// If a cost of 1 would be denied: when it will fit, unless it never will.
    pub retry_after: Option<Duration>,
    /// The time since the Unix epoch that all this is as of.
    pub decided_at: Duration,
    /// The shared store failed, and this is what one daemon's memory holds.
    pub degraded: bool,
    /// The access entry that decides for it. `remaining` and the waits allow for that.
    pub access: Option<AccessEntry>,
    /// Up to 100 of the leases that it holds, the first to end first.
    pub leases: Vec<HeldLease>,
    /// Under `calendar-window`, its finished periods, newest first. They go back to the oldest that is kept and in
    /// which it used anything.
    pub periods: Vec<Period>,
    /// As in [`Decision`](crate::Decision).
    pub credit: Option<u64>,
}

/// One of the leases that a key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldLease {
    /// What it is renewed and released by.
    pub id: String,
    /// How much of the limit it takes.
    pub cost: u64,
    /// The time since the Unix epoch at which it ends, unless it is renewed.
    pub ends_at: Duration,
}

impl Client {
    /// How the request's key stands under its policy, tier and options. It changes nothing. With no tier, it
    /// uses that of the key's last counted call. At a time in one of the key's past periods, it shows that period.
    pub async fn get_key(&self, request: impl Into<Request>) -> Result<KeyView, Error> {
        let proto::AllowRequest { key, policy, tier, now_sec, options, .. } = *request.into().0;
        let request = proto::GetKeyRequest { key, policy, tier, options, now_sec };
        self.repeatable_call(request, async |mut stub, it| stub.get_key(it).await).await.map(view)
    }

    /// The same under every policy where the key has usage, an override or an access entry. It is an
    /// admin call.
    pub async fn inspect_key(&self, request: impl Into<Request>) -> Result<Vec<KeyView>, Error> {
        let proto::AllowRequest { key, tier, now_sec, options, .. } = *request.into().0;
        let request = proto::InspectKeyRequest { key, tier, options, now_sec };
        self.call(request, async |mut stub, it| stub.inspect_key(it).await).await.map(views)
    }

    /// The same under each limit of the Envoy rule that a descriptor matches. It is an admin call.
    pub async fn inspect_descriptor<'a>(
        &self,
        domain: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<KeyView>, Error> {
        let request =
            proto::InspectDescriptorRequest { domain: domain.into(), entries: list(entries) };
        self.call(request, async |mut stub, it| stub.inspect_descriptor(it).await).await.map(views)
    }

    /// Makes an Envoy descriptor the same as a new one, under the rule that it matches. It is an admin call.
    pub async fn reset_descriptor<'a>(
        &self,
        domain: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        let request =
            proto::ResetDescriptorRequest { domain: domain.into(), entries: list(entries) };
        self.call(request, async |mut stub, it| stub.reset_descriptor(it).await).await.map(drop)
    }
}

fn list<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<proto::Entry> {
    entries
        .into_iter()
        .map(|(key, value)| proto::Entry { key: key.into(), value: value.into() })
        .collect()
}

fn views(response: proto::InspectKeyResponse) -> Vec<KeyView> {
    response.keys.into_iter().map(view).collect()
}

fn view(it: proto::GetKeyResponse) -> KeyView {
    let lease = |it: proto::Lease| HeldLease {
        id: it.lease_id,
        cost: it.cost,
        ends_at: duration(it.ends_at_sec),
    };
    KeyView {
        limit: it.limit,
        window: duration(it.window_sec),
        used: it.used(),
        remaining: it.remaining(),
        reset_after: duration(it.reset_after_sec),
        retry_after: it.retry_after_sec.map(duration),
        decided_at: duration(it.decided_at_sec),
        degraded: it.degraded,
        policy: it.policy,
        key: it.key,
        strategy: it.strategy,
        config: it.config,
        options: it.options,
        source: it.source,
        tier: it.tier,
        access: it.access.and_then(AccessEntry::new),
        leases: it.leases.into_iter().map(lease).collect(),
        periods: it.periods.into_iter().map(Period::new).collect(),
        credit: it.credit,
    }
}
