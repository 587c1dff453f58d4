//! The calls that read and change policies. An empty policy name means `default`.

use std::collections::BTreeMap;

use crate::{
    Client, Error, ErrorKind, KeyType, OnStoreError, OnSwitch, Policy, PolicyUpdate, Strategy,
    Switched, proto,
};

pub(crate) const PAGE_SIZE: u32 = 1000;

impl Client {
    /// Creates `policy` or switches it. Every key starts unused, and what it had is set aside for
    /// [`undo`](Self::undo).
    pub async fn use_strategy<'a>(
        &self,
        policy: &str,
        strategy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        self.use_strategy_with_options(policy, strategy, config, []).await
    }

    /// The same for a strategy that takes text too, such as the `period` of `calendar-window`.
    pub async fn use_strategy_with_options<'a>(
        &self,
        policy: &str,
        strategy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        self.switch(policy, strategy, config, options, OnSwitch::StartFresh).await.map(drop)
    }

    /// Creates `policy` or switches it, with any choice about its `usage`. Returns what that did, unless the
    /// daemon is too old or too new to tell this client.
    pub async fn switch<'a>(
        &self,
        policy: &str,
        strategy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
        usage: OnSwitch,
    ) -> Result<Option<Switched>, Error> {
        let request = proto::UseStrategyRequest {
            policy: policy.into(),
            strategy: strategy.into(),
            config: to_map(config)?,
            options: to_map(options)?,
            keep_usage: usage == OnSwitch::Keep,
            keep_usage_if_possible: usage == OnSwitch::KeepIfPossible,
            erase: usage == OnSwitch::Erase,
        };
        let response = self.call(request, async |mut stub, it| stub.use_strategy(it).await).await?;
        if !response.switched() {
            return Err(Error::new(ErrorKind::UnknownStrategy, response.message));
        }
        Ok(match response.outcome() {
            proto::SwitchOutcome::Unspecified => None,
            proto::SwitchOutcome::Created => Some(Switched::Created),
            proto::SwitchOutcome::KeptUsage => Some(Switched::KeptUsage),
            proto::SwitchOutcome::SetUsageAside => Some(Switched::SetUsageAside),
            proto::SwitchOutcome::ErasedUsage => Some(Switched::ErasedUsage),
        })
    }

    /// Puts back the rule and the usage from before the latest switch or deletion of `policy`.
    pub async fn undo(&self, policy: &str) -> Result<Policy, Error> {
        let request = proto::UndoRequest { policy: policy.into() };
        self.call(request, async |mut stub, it| stub.undo(it).await).await.map(Policy::new)
    }

    /// Changes only the numbers and options that are given. Usage stays, so the window or period must too.
    pub async fn update_config<'a>(
        &self,
        policy: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Policy, Error> {
        let (policy, config, options) = (policy.into(), to_map(config)?, to_map(options)?);
        let request = proto::UpdatePolicyRequest { policy, config, options, ..Default::default() };
        self.call(request, async |mut stub, it| stub.update_policy(it).await).await.map(Policy::new)
    }

    /// The strategies that can be picked.
    pub async fn list_strategies(&self) -> Result<Vec<Strategy>, Error> {
        let request = proto::ListStrategiesRequest {};
        let strategies = self
            .call(request, async |mut stub, it| stub.list_strategies(it).await)
            .await?
            .strategies;
        Ok(strategies.into_iter().map(Strategy::new).collect())
    }

    /// Every policy, in name order.
    pub async fn list_policies(&self) -> Result<Vec<Policy>, Error> {
        all_pages(|page_size, page_token| async move {
            let request = proto::ListPoliciesRequest { page_size, page_token };
            let page =
                self.call(request, async |mut stub, it| stub.list_policies(it).await).await?;
            Ok((page.policies.into_iter().map(Policy::new), page.next_page_token))
        })
        .await
    }

    /// Changes the settings that are given. Usage stays.
    pub async fn update_policy(
        &self,
        policy: &str,
        shadow: Option<bool>,
        on_store_error: Option<OnStoreError>,
    ) -> Result<Policy, Error> {
        self.update_policy_with(
            policy,
            PolicyUpdate { shadow, on_store_error, ..Default::default() },
        )
        .await
    }

    /// The same for any of its settings. Another key type or prefix sets usage aside.
    pub async fn update_policy_with(
        &self,
        policy: &str,
        update: PolicyUpdate,
    ) -> Result<Policy, Error> {
        let PolicyUpdate {
            shadow,
            on_store_error,
            id_ttl,
            key_type,
            ipv4_prefix,
            ipv6_prefix,
            priorities,
            thresholds,
            headers,
            credits,
            borrow,
        } = update;
        let on_store_error = on_store_error.map(|choice| match choice {
            OnStoreError::Local => "local".into(),
            OnStoreError::Allow => "allow".into(),
            OnStoreError::Deny => "deny".into(),
        });
        let id_ttl_sec = id_ttl.map(|ttl| ttl.as_secs_f64());
        let request = proto::UpdatePolicyRequest {
            policy: policy.into(),
            shadow,
            on_store_error,
            id_ttl_sec,
            key_type: key_type.map(|key_type| match key_type {
                KeyType::Text => "text".into(),
                KeyType::Ip => "ip".into(),
            }),
            ipv4_prefix,
            ipv6_prefix,
            clear_priorities: priorities.is_some(),
            priorities: priorities.unwrap_or_default(),
            clear_thresholds: thresholds.is_some(),
            thresholds: thresholds.unwrap_or_default(),
            headers,
            credits,
            borrow_sec: borrow.map(|it| it.as_secs_f64()),
            ..Default::default()
        };
        self.call(request, async |mut stub, it| stub.update_policy(it).await).await.map(Policy::new)
    }

    /// Deletes `policy`. Its tiers, overrides, access list and usage are set aside for [`undo`](Self::undo).
    pub async fn delete_policy(&self, policy: &str) -> Result<(), Error> {
        let request = proto::DeletePolicyRequest { policy: policy.into(), erase: false };
        self.call(request, async |mut stub, it| stub.delete_policy(it).await).await.map(drop)
    }

    /// Deletes `policy` for good, and frees all its usage.
    pub async fn erase_policy(&self, policy: &str) -> Result<(), Error> {
        let request = proto::DeletePolicyRequest { policy: policy.into(), erase: true };
        self.call(request, async |mut stub, it| stub.delete_policy(it).await).await.map(drop)
    }

    /// Gives `policy` a tier: numbers and options to lay over its own, for the requests that name it.
    pub async fn set_tier<'a>(
        &self,
        policy: &str,
        tier: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
        options: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<(), Error> {
        let (config, options) = (to_map(config)?, to_map(options)?);
        let request =
            proto::SetTierRequest { policy: policy.into(), tier: tier.into(), config, options };
        self.call(request, async |mut stub, it| stub.set_tier(it).await).await.map(drop)
    }

    /// Deletes a tier. Requests that still name it are decided by the policy's own config.
    pub async fn delete_tier(&self, policy: &str, tier: &str) -> Result<(), Error> {
        let request = proto::DeleteTierRequest { policy: policy.into(), tier: tier.into() };
        self.call(request, async |mut stub, it| stub.delete_tier(it).await).await.map(drop)
    }
}

/// Asks for one `page` after another, each with its size and token, until one gives no token for the next.
pub(crate) async fn all_pages<I: Iterator, F: Future<Output = Result<(I, String), Error>>>(
    page: impl Fn(u32, String) -> F,
) -> Result<Vec<I::Item>, Error> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let (items, next) = page(PAGE_SIZE, token).await?;
        all.extend(items);
        if next.is_empty() {
            return Ok(all);
        }
        token = next;
    }
}

/// The daemon cannot see a name given twice, since a map holds it once.
pub(crate) fn to_map<'a, V>(
    config: impl IntoIterator<Item = (&'a str, impl Into<V>)>,
) -> Result<BTreeMap<String, V>, Error> {
    let mut map = BTreeMap::new();
    for (name, value) in config {
        if map.insert(name.to_owned(), value.into()).is_some() {
            let message = format!("config: {name:?} is given twice");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
    }
    Ok(map)
}
