//! The calls that read and change policies.

use limiter_core::Error;
use limiter_core::pipeline::{check_policy, check_tier};
use limiter_core::policy::{
    CatalogEntry, Change, OnSwitch, Percentages, PolicySettings, PriorityFractions, entries_after,
};
use limiter_core::rule::Values;
use limiter_core::strategy::TextOption;
use limiter_store::{Changed, Store};
use prost::Message;
use smol_str::SmolStr;
use tonic::Request;

use super::{open, proto};
use crate::service::Service;

const MAX_PAGE: u32 = 1000;
/// Policies with many tiers could else pass the 4 MiB that most gRPC clients take.
const PAGE_BYTES: usize = 1 << 20;

pub(super) fn list_strategies(store: &Store) -> proto::ListStrategiesResponse {
    let strategies = store.limiter.registry().list().map(|info| proto::Strategy {
        name: info.name.into(),
        description: info.description.into(),
        parameters: info.names.required.iter().map(|name| name.to_string()).collect(),
        optional_parameters: info
            .names
            .optional
            .iter()
            .map(|&(name, it)| (name.into(), it))
            .collect(),
        options: info.names.options.iter().map(to_option).collect(),
    });
    proto::ListStrategiesResponse { strategies: strategies.collect() }
}

pub(super) async fn use_strategy(
    service: &Service,
    request: Request<proto::UseStrategyRequest>,
) -> Result<proto::UseStrategyResponse, Error> {
    let (caller, request) = open(request)?;
    let policy = SmolStr::from(check_policy(&request.policy)?);
    let usage = match (request.keep_usage, request.keep_usage_if_possible, request.erase) {
        (false, false, false) => OnSwitch::StartFresh,
        (true, false, false) => OnSwitch::Keep,
        (false, true, false) => OnSwitch::KeepIfPossible,
        (false, false, true) => OnSwitch::Erase,
        _ => {
            let fields = "keep_usage, keep_usage_if_possible and erase";
            return Err(Error::invalid(fields, "rule each other out"));
        }
    };
    let values = Values::of_maps(&request.config, &request.options);
    let rule = match service.store.limiter.registry().rule_of(&request.strategy, &values) {
        Err(unknown @ Error::UnknownStrategy { .. }) => {
            return Ok(proto::UseStrategyResponse {
                switched: Some(false),
                message: unknown.to_string(),
                ..Default::default()
            });
        }
        rule => rule?,
    };
    let message = format!("policy {policy} now uses {rule}");
    let change = Change::UseStrategy { policy: policy.clone(), rule, usage };
    let outcome = outcome_of_switch(&policy, &service.change(&caller, change).await?)?.into();
    Ok(proto::UseStrategyResponse { switched: Some(true), message, outcome })
}

fn outcome_of_switch(
    policy: &str,
    Changed { before, after }: &Changed,
) -> Result<proto::SwitchOutcome, Error> {
    let (before, new) = (&before.catalog, after.get(policy)?);
    let revived = || {
        let retired = before.retired.get(policy).map(|it| &*it.entry);
        retired.filter(|it| it.namespace() == new.namespace())
    };
    Ok(match before.get(policy).ok().or_else(revived) {
        None => proto::SwitchOutcome::Created,
        Some(old) if old.namespace() != new.namespace() => proto::SwitchOutcome::ErasedUsage,
        Some(old) if after.fate_of(old).is_some() => proto::SwitchOutcome::SetUsageAside,
        Some(_) => proto::SwitchOutcome::KeptUsage,
    })
}

pub(super) fn list_policies(
    service: &Service,
    request: Request<proto::ListPoliciesRequest>,
) -> Result<proto::ListPoliciesResponse, Error> {
    let (caller, request) = open(request)?;
    let catalog = service.catalog(&caller);
    let rest = entries_after(&catalog.policies, &request.page_token);
    let (policies, next_page_token) = page(rest, request.page_size, |name, it| to_policy(name, it));
    Ok(proto::ListPoliciesResponse { policies, next_page_token })
}

pub(super) async fn update_policy(
    service: &Service,
    request: Request<proto::UpdatePolicyRequest>,
) -> Result<proto::Policy, Error> {
    let (caller, request) = open(request)?;
    let name = check_policy(&request.policy)?;
    let values = Values::of_maps(&request.config, &request.options);
    let settings = PolicySettings {
        shadow: request.shadow,
        on_store_error: request.on_store_error,
        max_keys: None,
        id_ttl: request.id_ttl_sec,
        key_type: request.key_type,
        ipv4_prefix: request.ipv4_prefix.map(Into::into),
        ipv6_prefix: request.ipv6_prefix.map(Into::into),
        priorities: (request.clear_priorities || !request.priorities.is_empty())
            .then_some(PriorityFractions { by_name: request.priorities }),
        thresholds: (request.clear_thresholds || !request.thresholds.is_empty())
            .then_some(Percentages { each: request.thresholds }),
        headers: request.headers,
        credits: request.credits,
        borrow: request.borrow_sec,
    };
    let change = Change::UpdatePolicy { policy: name.into(), settings, values };
    Ok(to_policy(name, service.change(&caller, change).await?.after.get(name)?))
}

pub(super) async fn delete_policy(
    service: &Service,
    request: Request<proto::DeletePolicyRequest>,
) -> Result<proto::DeletePolicyResponse, Error> {
    let (caller, request) = open(request)?;
    let (policy, erase) = (check_policy(&request.policy)?.into(), request.erase);
    service.change(&caller, Change::DeletePolicy { policy, erase }).await?;
    Ok(proto::DeletePolicyResponse {})
}

pub(super) async fn undo(
    service: &Service,
    request: Request<proto::UndoRequest>,
) -> Result<proto::Policy, Error> {
    let (caller, request) = open(request)?;
    let name = check_policy(&request.policy)?;
    Ok(to_policy(
        name,
        service.change(&caller, Change::Undo { policy: name.into() }).await?.after.get(name)?,
    ))
}

pub(super) async fn set_tier(
    service: &Service,
    request: Request<proto::SetTierRequest>,
) -> Result<proto::SetTierResponse, Error> {
    let (caller, request) = open(request)?;
    let (policy, tier) = (check_policy(&request.policy)?.into(), check_tier(&request.tier)?.into());
    let values = Values::of_maps(&request.config, &request.options);
    service.change(&caller, Change::SetTier { policy, tier, values }).await?;
    Ok(proto::SetTierResponse {})
}

pub(super) async fn delete_tier(
    service: &Service,
    request: Request<proto::DeleteTierRequest>,
) -> Result<proto::DeleteTierResponse, Error> {
    let (caller, request) = open(request)?;
    let (policy, tier) = (check_policy(&request.policy)?.into(), check_tier(&request.tier)?.into());
    service.change(&caller, Change::DeleteTier { policy, tier }).await?;
    Ok(proto::DeleteTierResponse {})
}

pub(super) fn size(asked: u32, default: u32) -> usize {
    (if asked == 0 { default } else { asked.min(MAX_PAGE) }) as usize
}

/// The token is the last name given, so that paging misses nothing while the list changes.
pub(super) fn page<'a, T: 'a, P: Message>(
    rest: impl Iterator<Item = (&'a SmolStr, &'a T)>,
    page_size: u32,
    convert: impl Fn(&str, &T) -> P,
) -> (Vec<P>, String) {
    let (mut page, mut bytes, mut last) = (Vec::new(), 0, "");
    for (name, it) in rest {
        if page.len() == size(page_size, 100) || bytes > PAGE_BYTES {
            return (page, last.into());
        }
        bytes += page.push_mut(convert(name, it)).encoded_len();
        last = name;
    }
    (page, String::new())
}

fn to_option(option: &TextOption) -> proto::StrategyOption {
    proto::StrategyOption {
        name: option.name.into(),
        description: option.description.into(),
        default_value: option.default.map(Into::into),
        per_request: option.check_in_request.is_some(),
    }
}

fn to_policy(name: &str, entry: &CatalogEntry) -> proto::Policy {
    let policy = entry.settings();
    let (strategy, values) = (policy.rule.name(), policy.rule.all_values());
    let (config, options) = values.to_maps();
    let tiers = entry.tiers.iter().map(|(name, tier)| {
        let (config, options) = tier.values.to_maps();
        proto::Tier { name: name.to_string(), config, options }
    });
    proto::Policy {
        name: name.into(),
        strategy: strategy.into(),
        config,
        options,
        tiers: tiers.collect(),
        shadow: policy.shadow,
        on_store_error: policy.on_store_error.name().into(),
        max_keys: policy.max_keys,
        id_ttl_sec: policy.id_ttl.as_secs_f64(),
        key_type: policy.key_type.name().into(),
        ipv4_prefix: policy.key_type.prefixes().map(|prefixes| prefixes.v4.into()),
        ipv6_prefix: policy.key_type.prefixes().map(|prefixes| prefixes.v6.into()),
        priorities: policy.priorities.to_fractions().unwrap_or_default().by_name,
        thresholds: policy.thresholds.percentages().into(),
        headers: Some(policy.headers),
        credits: policy.credits,
        borrow_sec: policy.borrow.unwrap_or_default().as_secs_f64(),
    }
}
