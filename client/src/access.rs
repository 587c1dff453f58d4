//! The admin calls for access lists. An empty policy name means `default`, and `*` means every policy.

use std::time::Duration;

use crate::admin::all_pages;
use crate::decision::duration;
use crate::{Client, Error, proto};

/// What an access entry does to the keys that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// They are denied at any cost.
    Block,
    /// They are allowed, and count nothing.
    Exempt,
}

/// A key or a range that is blocked or exempt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessEntry {
    /// The policy whose list it is on, or `*`.
    pub policy: String,
    /// A key, an address or a range.
    pub key: String,
    /// What it does.
    pub access: Access,
    /// How long it has left, if it ends.
    pub ttl: Option<Duration>,
    /// Why it is there.
    pub note: String,
    /// Who set it, if it ends.
    pub set_by: String,
}

/// How an entry that has just been set stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// The key or range as it is listed.
    pub key: String,
    /// For a lasting entry that timed ones of the other kind lie over, how long until they have all ended.
    pub covered_for: Option<Duration>,
}

impl Access {
    pub(crate) fn of(access: proto::Access) -> Option<Self> {
        match access {
            proto::Access::Unspecified => None,
            proto::Access::Block => Some(Self::Block),
            proto::Access::Exempt => Some(Self::Exempt),
        }
    }
}

impl AccessEntry {
    /// Gives nothing for a kind of access that is newer than this client.
    pub(crate) fn new(entry: proto::AccessEntry) -> Option<Self> {
        let (access, ttl) = (Access::of(entry.access())?, entry.ttl_sec.map(duration));
        let proto::AccessEntry { policy, key, note, set_by, .. } = entry;
        Some(Self { policy, key, access, ttl, note, set_by })
    }
}

impl Client {
    /// Blocks or exempts `key`, for good or for `ttl`. Under an `ip` policy it may be a range, such as
    /// `203.0.113.0/24`. Returns the key as it is listed.
    pub async fn set_access(
        &self,
        policy: &str,
        key: &str,
        access: Access,
        ttl: Option<Duration>,
        note: &str,
    ) -> Result<String, Error> {
        Ok(self.put_on_list(policy, key, access, ttl, note).await?.key)
    }

    /// The same, with a fuller answer.
    pub async fn put_on_list(
        &self,
        policy: &str,
        key: &str,
        access: Access,
        ttl: Option<Duration>,
        note: &str,
    ) -> Result<Listed, Error> {
        let access = match access {
            Access::Block => proto::Access::Block,
            Access::Exempt => proto::Access::Exempt,
        };
        let request = proto::SetAccessRequest {
            policy: policy.into(),
            key: key.into(),
            access: access.into(),
            ttl_sec: ttl.map(|ttl| ttl.as_secs_f64()),
            note: note.into(),
        };
        let set = self.call(request, async |mut stub, it| stub.set_access(it).await).await?;
        Ok(Listed { key: set.key, covered_for: set.covered_for_sec.map(duration) })
    }

    /// Takes `key` off the list of `policy`.
    pub async fn delete_access(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.delete_entries(policy, key, false).await
    }

    /// Ends the timed entries of `key`, and leaves any lasting one.
    pub async fn delete_timed_access(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.delete_entries(policy, key, true).await
    }

    async fn delete_entries(&self, policy: &str, key: &str, timed_only: bool) -> Result<(), Error> {
        let request =
            proto::DeleteAccessRequest { policy: policy.into(), key: key.into(), timed_only };
        self.call(request, async |mut stub, it| stub.delete_access(it).await).await.map(drop)
    }

    /// Every entry on the list of `policy`, in key order.
    pub async fn list_access(&self, policy: &str) -> Result<Vec<AccessEntry>, Error> {
        self.list_entries(policy, false).await
    }

    /// The same, but a list that is outside the token's scope gives no entries, and no error.
    pub async fn list_access_in_scope(&self, policy: &str) -> Result<Vec<AccessEntry>, Error> {
        self.list_entries(policy, true).await
    }

    async fn list_entries(
        &self,
        policy: &str,
        only_if_in_scope: bool,
    ) -> Result<Vec<AccessEntry>, Error> {
        all_pages(|page_size, page_token| async move {
            let request = proto::ListAccessRequest {
                policy: policy.into(),
                page_size,
                page_token,
                only_if_in_scope,
            };
            let page = self.call(request, async |mut stub, it| stub.list_access(it).await).await?;
            Ok((page.entries.into_iter().filter_map(AccessEntry::new), page.next_page_token))
        })
        .await
    }
}
