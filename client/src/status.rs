//! The admin calls that show how a daemon is doing, and which timed entries are in force.

use crate::admin::all_pages;
use crate::proto::timed_entry::Entry;
use crate::{AccessEntry, Client, Error, Override, proto};

/// How one daemon is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What is wrong now, each as its kind and a message.
    pub problems: Vec<(String, String)>,
    /// The most denied first.
    pub policies: Vec<Traffic>,
    /// The daemons that share its store, itself included, or 0 without one.
    pub fleet_size: u32,
}

/// One policy's verdicts in each of the last 60 minutes. The last is the running one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The policy's name.
    pub policy: String,
    /// Those that were allowed, without the shadow denials.
    pub allowed: Vec<u32>,
    /// Those that were denied.
    pub denied: Vec<u32>,
    /// Those that a shadow policy would have denied.
    pub shadow_denied: Vec<u32>,
}

/// An entry that ends.
#[derive(Clone, Debug, PartialEq)]
pub enum TimedEntry {
    /// An override, under this policy.
    Override(String, Override),
    /// A block or an exemption.
    Access(AccessEntry),
}

impl Client {
    /// What is wrong with this daemon, and the last hour of one policy or of up to `count`.
    pub async fn status(&self, policy: Option<&str>, count: u32) -> Result<Status, Error> {
        let policy = policy.unwrap_or_default().into();
        let request = proto::GetStatusRequest { policy, count, search: String::new() };
        let it = self.call(request, async |mut stub, it| stub.get_status(it).await).await?;
        let plain = |proto::Traffic { policy, allowed, denied, shadow_denied, .. }| Traffic {
            policy,
            allowed,
            denied,
            shadow_denied,
        };
        Ok(Status {
            problems: it.problems.into_iter().map(|it| (it.kind, it.message)).collect(),
            policies: it.policies.into_iter().map(plain).collect(),
            fleet_size: it.fleet_size,
        })
    }

    /// The timed overrides and access entries of one policy or of all, by policy and then by key.
    pub async fn list_timed(
        &self,
        policy: Option<&str>,
        with_back_offs: bool,
    ) -> Result<Vec<TimedEntry>, Error> {
        let plain = |proto::TimedEntry { policy, entry }| match entry? {
            Entry::Override(it) => Some(TimedEntry::Override(policy, Override::new(it))),
            Entry::Access(it) => AccessEntry::new(it).map(TimedEntry::Access),
        };
        all_pages(|page_size, page_token| async move {
            let policy = policy.unwrap_or_default().into();
            let request =
                proto::ListTimedEntriesRequest { policy, page_size, page_token, with_back_offs };
            let page =
                self.call(request, async |mut stub, it| stub.list_timed_entries(it).await).await?;
            Ok((page.entries.into_iter().filter_map(plain), page.next_page_token))
        })
        .await
    }
}
