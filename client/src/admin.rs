//! The calls that read and change policies. An empty policy name means `default`.

use std::collections::BTreeMap;

use crate::{Client, Error, ErrorKind, proto};

const PAGE_SIZE: u32 = 1000;

/// An algorithm that can be picked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Strategy {
    /// What to pick it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The config names that it takes.
    pub parameters: Vec<String>,
}

/// A named strategy and config.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// What requests name it by.
    pub name: String,
    /// The name of its strategy.
    pub strategy: String,
    /// That strategy's numbers.
    pub config: BTreeMap<String, f64>,
    /// It keeps usage and gives reasons, but allows everything.
    pub shadow: bool,
    /// `local`, `allow` or `deny`: its answer when the shared store fails.
    pub on_store_error: String,
    /// The most keys that it may hold in memory.
    pub max_keys: Option<u64>,
}

/// A policy's answer when the shared store fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnStoreError {
    /// Each daemon decides from its own memory.
    Local,
    /// Everything is allowed.
    Allow,
    /// Everything is denied.
    Deny,
}

/// One key's own strategy and config.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Override {
    /// The key that it is for.
    pub key: String,
    /// The name of its strategy.
    pub strategy: String,
    /// That strategy's numbers.
    pub config: BTreeMap<String, f64>,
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
}

impl Client {
    /// Creates `policy` or switches it. Every key starts fresh.
    pub async fn use_strategy<'a>(
        &self,
        policy: &str,
        strategy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        self.switch(policy, strategy, to_map(config)?, false).await
    }

    /// Changes the numbers of `policy`, while what was used stays used.
    pub async fn retune<'a>(
        &self,
        policy: &str,
        strategy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        self.switch(policy, strategy, to_map(config)?, true).await
    }

    /// The strategies that can be picked.
    pub async fn list_strategies(&self) -> Result<Vec<Strategy>, Error> {
        let request = proto::ListStrategiesRequest {};
        let strategies = self
            .call(request, async |mut stub, it| stub.list_strategies(it).await)
            .await?
            .strategies;
        let plain = |proto::Strategy { name, description, parameters }| Strategy {
            name,
            description,
            parameters,
        };
        Ok(strategies.into_iter().map(plain).collect())
    }

    /// Every policy, in name order.
    pub async fn list_policies(&self) -> Result<Vec<Policy>, Error> {
        let (mut policies, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = proto::ListPoliciesRequest { page_size: PAGE_SIZE, page_token };
            let page =
                self.call(request, async |mut stub, it| stub.list_policies(it).await).await?;
            policies.extend(page.policies.into_iter().map(to_policy));
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(policies);
            }
        }
    }

    /// Changes the settings that are given. Usage stays.
    pub async fn update_policy(
        &self,
        policy: &str,
        shadow: Option<bool>,
        on_store_error: Option<OnStoreError>,
    ) -> Result<Policy, Error> {
        let on_store_error = on_store_error.map(|choice| match choice {
            OnStoreError::Local => "local".into(),
            OnStoreError::Allow => "allow".into(),
            OnStoreError::Deny => "deny".into(),
        });
        let request = proto::UpdatePolicyRequest { policy: policy.into(), shadow, on_store_error };
        self.call(request, async |mut stub, it| stub.update_policy(it).await).await.map(to_policy)
    }

    /// Deletes `policy` with its overrides and usage.
    pub async fn delete_policy(&self, policy: &str) -> Result<(), Error> {
        let request = proto::DeletePolicyRequest { policy: policy.into() };
        self.call(request, async |mut stub, it| stub.delete_policy(it).await).await.map(drop)
    }

    /// Gives `key` its own whole config, and its own strategy or else the policy's present one.
    pub async fn set_override<'a>(
        &self,
        policy: &str,
        key: &str,
        strategy: Option<&str>,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        let request = proto::SetOverrideRequest {
            policy: policy.into(),
            key: key.into(),
            strategy: strategy.unwrap_or_default().into(),
            config: to_map(config)?,
        };
        self.call(request, async |mut stub, it| stub.set_override(it).await).await.map(drop)
    }

    /// Puts `key` back under its policy.
    pub async fn delete_override(&self, policy: &str, key: &str) -> Result<(), Error> {
        let request = proto::DeleteOverrideRequest { policy: policy.into(), key: key.into() };
        self.call(request, async |mut stub, it| stub.delete_override(it).await).await.map(drop)
    }

    /// Every override of `policy`, in key order.
    pub async fn list_overrides(&self, policy: &str) -> Result<Vec<Override>, Error> {
        let (mut overrides, mut page_token) = (Vec::new(), String::new());
        loop {
            let policy = policy.into();
            let request = proto::ListOverridesRequest { policy, page_size: PAGE_SIZE, page_token };
            let page =
                self.call(request, async |mut stub, it| stub.list_overrides(it).await).await?;
            let plain =
                |proto::Override { key, strategy, config }| Override { key, strategy, config };
            overrides.extend(page.overrides.into_iter().map(plain));
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(overrides);
            }
        }
    }

    /// Up to `count` of the keys that this daemon denied most of late, under one policy or all.
    pub async fn list_denied_keys(
        &self,
        policy: Option<&str>,
        count: u32,
    ) -> Result<Vec<DeniedKey>, Error> {
        let request = proto::ListDeniedKeysRequest { policy: policy.unwrap_or("").into(), count };
        let keys =
            self.call(request, async |mut stub, it| stub.list_denied_keys(it).await).await?.keys;
        let plain = |proto::DeniedKey { policy, key, denied }| DeniedKey { policy, key, denied };
        Ok(keys.into_iter().map(plain).collect())
    }

    async fn switch(
        &self,
        policy: &str,
        strategy: &str,
        config: BTreeMap<String, f64>,
        keep_usage: bool,
    ) -> Result<(), Error> {
        let (policy, strategy) = (policy.into(), strategy.into());
        let request = proto::UseStrategyRequest { strategy, config, policy, keep_usage };
        let response = self.call(request, async |mut stub, it| stub.use_strategy(it).await).await?;
        match response.switched() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::UnknownStrategy, response.message)),
        }
    }
}

/// The daemon cannot see a name given twice, since a map holds it once.
fn to_map<'a>(
    config: impl IntoIterator<Item = (&'a str, f64)>,
) -> Result<BTreeMap<String, f64>, Error> {
    let mut map = BTreeMap::new();
    for (name, value) in config {
        if map.insert(name.to_owned(), value).is_some() {
            let message = format!("config: {name:?} is given twice");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
    }
    Ok(map)
}

fn to_policy(policy: proto::Policy) -> Policy {
    let proto::Policy { name, strategy, config, shadow, on_store_error, max_keys } = policy;
    Policy { name, strategy, config, shadow, on_store_error, max_keys }
}
