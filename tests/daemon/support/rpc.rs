use std::collections::BTreeMap;

use pb::limiter_client::LimiterClient;
pub(crate) use pb::{AllowRequest, AllowResponse, Reason};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

#[allow(unreachable_pub, clippy::all, reason = "generated")]
pub(crate) mod pb {
    include!(concat!(env!("OUT_DIR"), "/tests/limiter.v1.rs"));
}

/// Every strategy, set to admit 100 and then nothing more for years.
pub(crate) const HUNDREDS: [&str; 5] = [
    "fixed-window limit=100 windowSec=315360000",
    "sliding-window-log limit=100 windowSec=315360000",
    "sliding-window-counter limit=100 windowSec=315360000",
    "token-bucket capacity=100 refillPerSec=0.000001",
    "leaky-bucket capacity=100 leakPerSec=0.000001",
];

/// Bare stubs, with short ways to make the usual calls.
#[derive(Clone)]
pub(crate) struct Rpc(pub(crate) Channel);

pub(crate) fn ask(policy: &str, key: &str) -> AllowRequest {
    AllowRequest { key: key.into(), policy: policy.into(), ..Default::default() }
}

impl AllowRequest {
    pub(crate) fn at(self, now_sec: f64) -> Self {
        Self { now_sec: Some(now_sec), ..self }
    }

    pub(crate) fn costing(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    pub(crate) fn in_tier(self, tier: &str) -> Self {
        Self { tier: tier.into(), ..self }
    }

    pub(crate) fn with(mut self, option: &str, value: &str) -> Self {
        self.options.insert(option.into(), value.into());
        self
    }

    pub(crate) fn id(self, id: &str) -> Self {
        Self { request_id: id.into(), ..self }
    }

    pub(crate) fn dry(self) -> Self {
        Self { dry_run: true, ..self }
    }

    pub(super) fn into_charge(self) -> pb::ChargeRequest {
        let Self { key, now_sec, policy, cost, tier, options, request_id, .. } = self;
        pb::ChargeRequest { key, now_sec, policy, cost, tier, options, request_id }
    }

    pub(super) fn into_refund(self, charged_at_sec: Option<f64>) -> pb::RefundRequest {
        let Self { key, now_sec, policy, cost, tier, options, request_id, .. } = self;
        pb::RefundRequest { key, now_sec, policy, cost, charged_at_sec, tier, options, request_id }
    }
}

/// The strategy and the numbers in `fixed-window limit=2 windowSec=10`.
pub(crate) fn rule(text: &str) -> (String, BTreeMap<String, f64>) {
    let numbers = pairs(text).filter_map(|(name, value)| Some((name, value.parse().ok()?)));
    (text.split(' ').next().unwrap().into(), numbers.collect())
}

/// The values there that are not numbers.
pub(crate) fn options(text: &str) -> BTreeMap<String, String> {
    pairs(text).filter(|(_, value)| value.parse::<f64>().is_err()).collect()
}

fn pairs(text: &str) -> impl Iterator<Item = (String, String)> {
    text.split(' ')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, it)| (name.into(), it.into()))
}

/// The seconds of a time such as `2026-03-31T16:00Z`.
pub(crate) fn unix(time: &str) -> f64 {
    time.parse::<jiff::Timestamp>().unwrap().as_second() as f64
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, Status>,
    code: Code,
    mentions: &str,
) {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    super::assert_has(status.message(), mentions);
}

impl Rpc {
    pub(crate) fn to(address: &str) -> Self {
        Self(Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy())
    }

    pub(crate) fn stub(&self) -> LimiterClient<Channel> {
        LimiterClient::new(self.0.clone())
    }

    pub(crate) async fn allow(&self, request: AllowRequest) -> AllowResponse {
        self.stub().allow(request).await.unwrap().into_inner()
    }

    /// What the key has left, counting nothing.
    pub(crate) async fn left(&self, request: AllowRequest) -> u64 {
        self.allow(request.costing(0)).await.remaining.unwrap()
    }

    pub(crate) async fn batch(
        &self,
        requests: &[AllowRequest],
        all_or_nothing: bool,
    ) -> pb::AllowBatchResponse {
        let request = pb::AllowBatchRequest {
            requests: requests.into(),
            all_or_nothing,
            ..Default::default()
        };
        self.stub().allow_batch(request).await.unwrap().into_inner()
    }

    pub(crate) async fn stream(&self, requests: Vec<AllowRequest>) -> Vec<AllowResponse> {
        use futures_util::TryStreamExt;
        let answers = self.stub().allow_stream(tokio_stream::iter(requests)).await.unwrap();
        answers.into_inner().try_collect().await.unwrap()
    }

    pub(crate) async fn try_switch(
        &self,
        policy: &str,
        text: &str,
        keep_usage: bool,
    ) -> Result<pb::UseStrategyResponse, Status> {
        let (strategy, config) = rule(text);
        let request = pb::UseStrategyRequest {
            strategy,
            config,
            options: options(text),
            policy: policy.into(),
            keep_usage,
            ..Default::default()
        };
        Ok(self.stub().use_strategy(request).await?.into_inner())
    }

    pub(crate) async fn switch(&self, policy: &str, text: &str) {
        assert_eq!(self.try_switch(policy, text, false).await.unwrap().switched, Some(true));
    }

    pub(crate) async fn change_numbers(&self, policy: &str, text: &str) {
        assert_eq!(self.try_switch(policy, text, true).await.unwrap().switched, Some(true));
    }

    pub(crate) async fn charge(&self, request: AllowRequest) -> Result<pb::ChargeResponse, Status> {
        Ok(self.stub().charge(request.into_charge()).await?.into_inner())
    }

    pub(crate) async fn refund(
        &self,
        request: AllowRequest,
        charged_at_sec: Option<f64>,
    ) -> Result<pb::RefundResponse, Status> {
        Ok(self.stub().refund(request.into_refund(charged_at_sec)).await?.into_inner())
    }

    pub(crate) async fn renew(
        &self,
        request: AllowRequest,
        lease_id: &str,
    ) -> Result<bool, Status> {
        let AllowRequest { key, now_sec, policy, tier, .. } = request;
        let request = pb::RenewRequest { policy, key, lease_id: lease_id.into(), now_sec, tier };
        Ok(self.stub().renew(request).await?.into_inner().renewed.unwrap())
    }

    pub(crate) async fn release(
        &self,
        request: AllowRequest,
        lease_id: &str,
    ) -> Result<bool, Status> {
        let AllowRequest { key, now_sec, policy, .. } = request;
        let request = pb::ReleaseRequest { policy, key, lease_id: lease_id.into(), now_sec };
        Ok(self.stub().release(request).await?.into_inner().released.unwrap())
    }

    /// Takes `block POLICY KEY` or `exempt POLICY KEY`. Returns the key as it is listed.
    pub(crate) async fn set_access(
        &self,
        text: &str,
        ttl_sec: Option<f64>,
    ) -> Result<String, Status> {
        let [access, policy, key] = text.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let access =
            pb::Access::from_str_name(&format!("ACCESS_{}", access.to_uppercase())).unwrap().into();
        let request = pb::SetAccessRequest {
            policy: policy.into(),
            key: key.into(),
            access,
            ttl_sec,
            note: "why".into(),
        };
        Ok(self.stub().set_access(request).await?.into_inner().key)
    }

    pub(crate) async fn delete_access(&self, policy: &str, key: &str) -> Result<(), Status> {
        let request =
            pb::DeleteAccessRequest { policy: policy.into(), key: key.into(), timed_only: false };
        self.stub().delete_access(request).await.map(drop)
    }

    pub(crate) async fn access_entries(&self, policy: &str) -> Vec<pb::AccessEntry> {
        let request = pb::ListAccessRequest { policy: policy.into(), ..Default::default() };
        self.stub().list_access(request).await.unwrap().into_inner().entries
    }

    pub(crate) async fn get_key(&self, request: AllowRequest) -> pb::GetKeyResponse {
        self.try_get_key(request).await.unwrap()
    }

    pub(crate) async fn try_get_key(
        &self,
        request: AllowRequest,
    ) -> Result<pb::GetKeyResponse, Status> {
        let AllowRequest { key, now_sec, policy, tier, options, .. } = request;
        let request = pb::GetKeyRequest { key, policy, tier, options, now_sec };
        Ok(self.stub().get_key(request).await?.into_inner())
    }

    /// Takes `pro limit=1000`.
    pub(crate) async fn set_tier(&self, policy: &str, text: &str) -> Result<(), Status> {
        let (tier, config) = rule(text);
        let request =
            pb::SetTierRequest { policy: policy.into(), tier, config, options: options(text) };
        self.stub().set_tier(request).await.map(drop)
    }

    pub(crate) async fn delete_tier(&self, policy: &str, tier: &str) -> Result<(), Status> {
        let request = pb::DeleteTierRequest { policy: policy.into(), tier: tier.into() };
        self.stub().delete_tier(request).await.map(drop)
    }

    pub(crate) async fn set_id_ttl(&self, policy: &str, secs: f64) -> Result<pb::Policy, Status> {
        let (policy, id_ttl_sec) = (policy.into(), Some(secs));
        let request = pb::UpdatePolicyRequest { policy, id_ttl_sec, ..Default::default() };
        Ok(self.stub().update_policy(request).await?.into_inner())
    }

    pub(crate) async fn reset(&self, policy: &str, key: &str) -> Result<(), Status> {
        let request =
            pb::ResetKeyRequest { key: key.into(), policy: policy.into(), ..Default::default() };
        self.stub().reset_key(request).await.map(drop)
    }

    pub(crate) async fn set_override(
        &self,
        policy: &str,
        key: &str,
        text: &str,
    ) -> Result<(), Status> {
        let (strategy, config) = rule(text);
        let request = pb::SetOverrideRequest {
            policy: policy.into(),
            key: key.into(),
            strategy,
            config,
            options: options(text),
            ..Default::default()
        };
        self.stub().set_override(request).await.map(drop)
    }

    pub(crate) async fn delete_override(&self, policy: &str, key: &str) -> Result<(), Status> {
        let request =
            pb::DeleteOverrideRequest { policy: policy.into(), key: key.into(), timed_only: false };
        self.stub().delete_override(request).await.map(drop)
    }

    pub(crate) async fn update(
        &self,
        policy: &str,
        shadow: Option<bool>,
        on_store_error: Option<&str>,
    ) -> Result<pb::Policy, Status> {
        let on_store_error = on_store_error.map(Into::into);
        let request = pb::UpdatePolicyRequest {
            policy: policy.into(),
            shadow,
            on_store_error,
            ..Default::default()
        };
        Ok(self.stub().update_policy(request).await?.into_inner())
    }

    pub(crate) async fn delete(&self, policy: &str) -> Result<(), Status> {
        self.stub()
            .delete_policy(pb::DeletePolicyRequest { policy: policy.into(), erase: false })
            .await
            .map(drop)
    }

    pub(crate) async fn policy_names(&self) -> Vec<String> {
        let request = pb::ListPoliciesRequest { page_size: 1000, ..Default::default() };
        let policies = self.stub().list_policies(request).await.unwrap().into_inner().policies;
        policies.into_iter().map(|policy| policy.name).collect()
    }

    pub(crate) async fn status(&self) -> pb::GetStatusResponse {
        self.stub().get_status(pb::GetStatusRequest::default()).await.unwrap().into_inner()
    }

    /// The kinds of problem that the daemon has now.
    pub(crate) async fn problems(&self) -> Vec<String> {
        self.status().await.problems.into_iter().map(|it| it.kind).collect()
    }

    pub(crate) async fn most_denied(&self, policy: &str) -> Vec<(String, String, u64)> {
        let request = pb::ListDeniedKeysRequest { policy: policy.into(), ..Default::default() };
        let keys = self.stub().list_denied_keys(request).await.unwrap().into_inner().keys;
        keys.into_iter().map(|it| (it.policy, it.key, it.denied)).collect()
    }

    /// What each key of `policy` has used. No key may be listed twice.
    pub(crate) async fn used(&self, policy: &str) -> BTreeMap<String, u64> {
        let mut request =
            pb::ListKeysRequest { policy: policy.into(), page_size: 1000, ..Default::default() };
        let mut used = BTreeMap::new();
        loop {
            let page = self.stub().list_keys(request.clone()).await.unwrap().into_inner();
            page.keys
                .iter()
                .for_each(|it| assert_eq!(used.insert(it.key.clone(), it.used()), None));
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return used;
            }
        }
    }

    /// The limit in force for `key`, if its policy exists.
    pub(crate) async fn limit(&self, policy: &str, key: &str) -> Option<u64> {
        self.stub().allow(ask(policy, key).costing(0)).await.ok().map(|it| it.into_inner().limit)
    }
}
