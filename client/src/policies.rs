//! What the admin calls read and change.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::decision::duration;
use crate::proto;

/// An algorithm that can be picked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Strategy {
    /// What to pick it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The numbers that its config must have.
    pub parameters: Vec<String>,
    /// The numbers that its config may leave out, with their defaults.
    pub optional_parameters: BTreeMap<String, f64>,
    /// The text that it takes.
    pub options: Vec<StrategyOption>,
}

// No default is NaN.
impl Eq for Strategy {}

/// One of a strategy's options.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StrategyOption {
    /// What it is given under.
    pub name: String,
    /// What it may be.
    pub description: String,
    /// The default value. An option that has none must be given.
    pub default: Option<String>,
    /// Whether a request may bring its own.
    pub per_request: bool,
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
    /// Its strategy's options.
    pub options: BTreeMap<String, String>,
    /// In name order.
    pub tiers: Vec<Tier>,
    /// How long a request id is remembered.
    pub id_ttl: Duration,
    /// `text`, or `ip` if its keys are addresses.
    pub key_type: String,
    /// For `ip`: IPv4 addresses share a budget if they have this many bits in common.
    pub ipv4_prefix: Option<u32>,
    /// The same for IPv6.
    pub ipv6_prefix: Option<u32>,
    /// The part of a key's limit that a request with each priority may fill.
    pub priorities: BTreeMap<String, f64>,
    /// The percentages of a key's limit that an answer tells of reaching.
    pub thresholds: Vec<u32>,
    /// Whether its numbers go into HTTP headers.
    pub headers: bool,
    /// Whether its keys can be granted [credit](crate::Client::credit).
    pub credits: bool,
    /// How long a daemon of a fleet may hand out permits that it has taken from the store in advance.
    pub borrow: Option<Duration>,
}

/// What a policy's config becomes for the requests that name this.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tier {
    /// What requests name it by.
    pub name: String,
    /// The numbers that differ from the policy's.
    pub config: BTreeMap<String, f64>,
    /// The options that differ from the policy's.
    pub options: BTreeMap<String, String>,
}

/// Changes to a policy's settings. Start from the default, which changes none.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PolicyUpdate {
    /// As in [`Policy`].
    pub shadow: Option<bool>,
    /// As in [`Policy`].
    pub on_store_error: Option<OnStoreError>,
    /// As in [`Policy`]. It is at most a day.
    pub id_ttl: Option<Duration>,
    /// As in [`Policy`].
    pub key_type: Option<KeyType>,
    /// As in [`Policy`].
    pub ipv4_prefix: Option<u32>,
    /// As in [`Policy`].
    pub ipv6_prefix: Option<u32>,
    /// As in [`Policy`]. They replace all that it has.
    pub priorities: Option<BTreeMap<String, f64>>,
    /// As in [`Policy`]. They replace all that it has.
    pub thresholds: Option<Vec<u32>>,
    /// As in [`Policy`].
    pub headers: Option<bool>,
    /// As in [`Policy`].
    pub credits: Option<bool>,
    /// As in [`Policy`]. Zero turns it off.
    pub borrow: Option<Duration>,
}

// A daemon refuses a priority that is NaN.
impl Eq for PolicyUpdate {}

/// What a policy's keys are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyType {
    /// Any text, compared byte for byte.
    Text,
    /// IP addresses, which share a budget by their prefix.
    Ip,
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

/// What a switch is to do with the policy's usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnSwitch {
    /// Every key starts unused, and what it had is set aside.
    StartFresh,
    /// It stays, and the switch is refused if it cannot.
    Keep,
    /// It stays if it can carry over, and is else set aside.
    KeepIfPossible,
    /// It goes for good, with all that was set aside.
    Erase,
}

/// What a switch did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Switched {
    /// There was no policy of that name, and now there is.
    Created,
    /// What keys have used stays used.
    KeptUsage,
    /// What keys had used is set aside.
    SetUsageAside,
    /// What keys had used is gone for good.
    ErasedUsage,
}

impl Strategy {
    pub(crate) fn new(strategy: proto::Strategy) -> Self {
        let proto::Strategy { name, description, parameters, optional_parameters, options } =
            strategy;
        let option = |proto::StrategyOption { name, description, default_value, per_request }| {
            StrategyOption { name, description, default: default_value, per_request }
        };
        let options = options.into_iter().map(option).collect();
        Self { name, description, parameters, optional_parameters, options }
    }
}

impl Policy {
    pub(crate) fn new(policy: proto::Policy) -> Self {
        let tier = |proto::Tier { name, config, options }| Tier { name, config, options };
        Self {
            name: policy.name,
            strategy: policy.strategy,
            config: policy.config,
            shadow: policy.shadow,
            on_store_error: policy.on_store_error,
            max_keys: policy.max_keys,
            options: policy.options,
            tiers: policy.tiers.into_iter().map(tier).collect(),
            id_ttl: duration(policy.id_ttl_sec),
            key_type: policy.key_type,
            ipv4_prefix: policy.ipv4_prefix,
            ipv6_prefix: policy.ipv6_prefix,
            priorities: policy.priorities,
            thresholds: policy.thresholds,
            headers: policy.headers.unwrap_or(true),
            credits: policy.credits,
            borrow: Some(duration(policy.borrow_sec)).filter(|it| !it.is_zero()),
        }
    }
}
