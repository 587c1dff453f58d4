//! The admin calls for overrides. An empty policy name means `default`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::admin::{all_pages, to_map};
use crate::decision::duration;
use crate::{Client, Error, proto};

/// The strategy and config that one key's overrides make of its policy's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Override {
    /// The key that it is for.
    pub key: String,
    /// The name of its strategy.
    pub strategy: String,
    /// That strategy's numbers.
    pub config: BTreeMap<String, f64>,
    /// That strategy's options.
    pub options: BTreeMap<String, String>,
    /// How long the topmost of them has left, if it ends.
    pub ttl: Option<Duration>,
    /// Why that one is there.
    pub note: String,
    /// Who set that one, if it ends.
    pub set_by: String,
}

impl Override {
    pub(crate) fn new(it: proto::Override) -> Self {
        let proto::Override { key, strategy, config, options, ttl_sec, note, set_by, .. } = it;
        Self { key, strategy, config, options, ttl: ttl_sec.map(duration), note, set_by }
    }
}

/// An override to set. Start from the default.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct NewOverride {
    /// Without one, the strategy that the policy has now.
    pub strategy: Option<String>,
    /// Under the policy's own strategy, only the numbers that differ. Under another, all of them.
    pub config: BTreeMap<String, f64>,
    /// The same for options.
    pub options: BTreeMap<String, String>,
    /// How long it lies over the key's other overrides. Without one, it replaces the lasting override.
    pub ttl: Option<Duration>,
    /// Why it is there.
    pub note: String,
}

impl Client {
    /// Gives `key` its own config. Under the policy's own strategy, list only what differs.
    pub async fn set_override<'a>(
        &self,
        policy: &str,
        key: &str,
        strategy: Option<&str>,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        self.set_override_with_options(policy, key, strategy, config, []).await
    }

    /// The same for a strategy that takes text too.
    pub async fn set_override_with_options<'a>(
        &self,
        policy: &str,
        key: &str,
        strategy: Option<&str>,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        let (strategy, config, options) =
            (strategy.map(Into::into), to_map(config)?, to_map(options)?);
        let new = NewOverride { strategy, config, options, ..NewOverride::default() };
        self.set_override_with(policy, key, new).await.map(drop)
    }

    /// The same with an end or a note. If timed overrides lie over it, this returns how long they last.
    pub async fn set_override_with(
        &self,
        policy: &str,
        key: &str,
        NewOverride { strategy, config, options, ttl, note }: NewOverride,
    ) -> Result<Option<Duration>, Error> {
        let request = proto::SetOverrideRequest {
            policy: policy.into(),
            key: key.into(),
            strategy: strategy.unwrap_or_default(),
            config,
            options,
            ttl_sec: ttl.map(|ttl| ttl.as_secs_f64()),
            note,
        };
        let response = self.call(request, async |mut stub, it| stub.set_override(it).await).await?;
        Ok(response.covered_for_sec.map(duration))
    }

    /// Puts `key` back under its policy.
    pub async fn delete_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.delete_overrides(policy, key, false).await
    }

    /// Ends the timed overrides of `key`, and leaves any lasting one.
    pub async fn delete_timed_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        self.delete_overrides(policy, key, true).await
    }

    /// Every key of `policy` that has an override, in order.
    pub async fn list_overrides(&self, policy: &str) -> Result<Vec<Override>, Error> {
        all_pages(|page_size, page_token| async move {
            let request =
                proto::ListOverridesRequest { policy: policy.into(), page_size, page_token };
            let page =
                self.call(request, async |mut stub, it| stub.list_overrides(it).await).await?;
            Ok((page.overrides.into_iter().map(Override::new), page.next_page_token))
        })
        .await
    }

    async fn delete_overrides(
        &self,
        policy: &str,
        key: &str,
        timed_only: bool,
    ) -> Result<(), Error> {
        let request =
            proto::DeleteOverrideRequest { policy: policy.into(), key: key.into(), timed_only };
        self.call(request, async |mut stub, it| stub.delete_override(it).await).await.map(drop)
    }
}
