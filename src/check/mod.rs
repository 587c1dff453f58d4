//! Checks: from the request that an end user made of a web site, to a verdict on it.
//!
//! A check is a named list of limits in the policy file. Each says which requests it is for, and makes a
//! key of their parts. Nothing here knows how the request was heard of: `server/web` asks for proxies, and
//! `simulate` for the lines of a log.

mod named;
mod part;
mod path;
mod proxy;
mod template;

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;
use limiter_core::Error;
use limiter_core::pipeline::Mode;
use limiter_core::pipeline::{Request, check_tier};
use limiter_core::policy::{IpRange, Scope};
use limiter_core::strategy::Micros;
pub(crate) use named::{
    Checks, ChecksByName, Question, differences, envoy_check_in, replaced_within, within,
};
pub(crate) use part::{FORWARDED_FOR, ForwardedRequest, Part, address_in, hops_in};
use part::{Purpose, RequestParts};
pub(crate) use path::{Paths, split_url};
pub(crate) use proxy::Proxy;
use smol_str::SmolStr;
pub(crate) use template::Template;

use crate::auth::Caller;
use crate::service::Service;

pub(crate) const DEFAULT_DENY_STATUS: u16 = 429;

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub(crate) deny_status: u16,
    /// Whose word is taken for the request. With none, it is counted by each account of it that has come.
    pub(crate) proxy: Option<Proxy>,
    /// The origins whose pages may read a denial, or `*`.
    pub(crate) cors_origins: Vec<String>,
    /// The hops in front of the proxy that asks.
    pub(crate) trusted_proxies: Vec<IpRange>,
    /// How long a request that does not fit is held for its turn.
    pub(crate) max_wait: Micros,
    pub(crate) limits: Vec<Limit>,
}

#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub(crate) policy: SmolStr,
    pub(crate) key: Template,
    pub(crate) tier: Option<Template>,
    /// It is empty for none.
    pub(crate) priority: SmolStr,
    pub(crate) cost: u64,
    /// The methods that it is for, in upper case. With none, it is for every method.
    pub(crate) methods: Vec<String>,
    pub(crate) paths: Option<Paths>,
    pub(crate) hash: bool,
    /// Whether a request that lacks a value which this needs goes on without it.
    pub(crate) skips_missing: bool,
}

pub(crate) struct Verdict {
    pub(crate) allowed: bool,
    /// How long an allowed request must wait for its turn.
    pub(crate) delay: Micros,
    pub(crate) headers: Vec<(&'static str, String)>,
}

/// Why a request could not be decided. It is then denied, or the cause would be a way round the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    MissingValue,
    RepeatedHeader,
    AmbiguousPath,
    InvalidKey,
    UnknownPolicy,
    Concurrency,
    Unavailable,
}

/// A limit that applies to a request, with the key and the tier that it has made of it.
pub(crate) struct MatchedLimit<'a> {
    /// The limit's place in its check.
    pub(crate) place: usize,
    limit: &'a Limit,
    pub(crate) key: Cow<'a, str>,
    pub(crate) tier: Cow<'a, str>,
}

impl Check {
    /// What a policy's name means as a check's, with [`Template::ip`] as the `key`.
    pub(crate) fn of_policy(policy: &str, key: Template) -> Self {
        let limits = vec![Limit::new(policy.into(), key)];
        let (proxy, cors_origins, trusted_proxies, max_wait) = Default::default();
        Self {
            deny_status: DEFAULT_DENY_STATUS,
            proxy,
            cors_origins,
            trusted_proxies,
            max_wait,
            limits,
        }
    }

    /// Whether all of its policies are in `scope`.
    pub(crate) fn is_within(&self, scope: &Scope) -> bool {
        self.limits.iter().all(|it| scope.contains(&it.policy))
    }

    /// The parts of a request that it may read. One can come more than once.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Part> {
        let hops = (!self.trusted_proxies.is_empty()).then_some(Part::Header(FORWARDED_FOR));
        self.limits.iter().flat_map(Limit::parts).chain(hops)
    }

    /// The limits that apply by any of these `accounts` of one request, each with its key. A limit comes once for
    /// each key that the request could have.
    pub(crate) fn matching<'a>(
        &'a self,
        accounts: &'a [impl ForwardedRequest],
    ) -> Result<Vec<MatchedLimit<'a>>, Refusal> {
        let mut matched = Vec::new();
        for forwarded in accounts {
            let parts = RequestParts::new(forwarded, &self.trusted_proxies);
            for (place, limit) in self.limits.iter().enumerate() {
                match limit.add_matches(place, &parts, &mut matched) {
                    Err(Refusal::MissingValue) if limit.can_be_left_out(forwarded) => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(matched)
    }

    /// Decides the limits that apply, all or nothing.
    async fn decide(
        &self,
        service: &Service,
        caller: &Caller,
        accounts: &[impl ForwardedRequest],
    ) -> Result<Verdict, Refusal> {
        let matched = self.matching(accounts)?;
        let requests: Vec<_> = matched.iter().map(MatchedLimit::request).collect();
        let run = |max_wait: Micros| {
            service.run_within(caller, &requests, Mode::AllOrNothing, max_wait.as_secs_f64())
        };
        let batch = match run(self.max_wait)?.await {
            // A proxy would not send it again, so it gets the verdict of this moment.
            Err(Error::Interrupted(_)) => run(Micros::ZERO)?.await?,
            outcome => outcome?,
        };
        batch.answers.iter().try_for_each(|it| it.as_ref().map(drop).map_err(Error::clone))?;
        Ok(Verdict {
            allowed: batch.allowed(),
            delay: batch.delay(),
            headers: batch.headers(&requests),
        })
    }
}

impl Limit {
    /// A limit that counts every request once.
    pub(crate) fn new(policy: SmolStr, key: Template) -> Self {
        Self {
            policy,
            key,
            tier: None,
            priority: SmolStr::default(),
            cost: 1,
            methods: Vec::new(),
            paths: None,
            hash: false,
            skips_missing: false,
        }
    }

    fn parts(&self) -> impl Iterator<Item = Part> {
        let method = (!self.methods.is_empty()).then_some(Part::Method);
        let path = self.paths.is_some().then_some(Part::Path);
        let templates = self.tier.iter().chain([&self.key]);
        templates.flat_map(Template::parts).cloned().chain(method).chain(path)
    }

    /// Whether `forwarded` may go on without it, for lack of a value.
    fn can_be_left_out(&self, forwarded: &impl ForwardedRequest) -> bool {
        let needs_header = || self.key.parts().any(|it| matches!(it, Part::Header(_)));
        self.skips_missing || needs_header() && forwarded.is_preflight()
    }

    fn applies_to(&self, parts: &RequestParts<impl ForwardedRequest>) -> Result<bool, Refusal> {
        let by_method = (!self.methods.is_empty()).then(|| {
            let method = parts.forwarded.raw(&Part::Method)?;
            Ok(self.methods.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(method)))
        });
        let by_path = self.paths.as_ref().map(|it| Ok(it.hold_any(parts.paths()?)));
        // If one rules the request out, the value of the other is not needed.
        match [by_method, by_path].contains(&Some(Ok(false))) {
            true => Ok(false),
            false => by_method.transpose().and(by_path.transpose()).map(|_| true),
        }
    }

    fn add_matches<'a>(
        &'a self,
        place: usize,
        parts: &RequestParts<'a, impl ForwardedRequest>,
        matched: &mut Vec<MatchedLimit<'a>>,
    ) -> Result<(), Refusal> {
        if !self.applies_to(parts)? {
            return Ok(());
        }
        let has_path = self.key.parts().any(|it| *it == Part::Path);
        for reading in 0..if has_path { parts.paths()?.len() } else { 1 } {
            let key = self.key.key(parts, Purpose { reading, is_tier: false }, self.hash)?;
            let tier = self.tier.as_ref();
            let tier =
                tier.and_then(|it| it.key(parts, Purpose { reading, is_tier: true }, false).ok());
            let tier = tier.filter(|name| check_tier(name).is_ok()).unwrap_or_default();
            if !matched.iter().any(|it| it.place == place && it.key == key && it.tier == tier) {
                matched.push(MatchedLimit { place, limit: self, key, tier });
            }
        }
        Ok(())
    }
}

impl MatchedLimit<'_> {
    /// Its limit's cost, for a request that counts `times`.
    pub(crate) fn cost(&self, times: u64) -> u64 {
        self.limit.cost.saturating_mul(times)
    }

    pub(crate) fn request(&self) -> Request<'_> {
        let Self { limit, key, tier, .. } = self;
        Request::new(key)
            .policy(&limit.policy)
            .tier(tier)
            .priority(&limit.priority)
            .cost(limit.cost)
            .without_lease()
    }
}

impl Refusal {
    const ALL: [Self; 7] = [
        Self::MissingValue,
        Self::RepeatedHeader,
        Self::AmbiguousPath,
        Self::InvalidKey,
        Self::UnknownPolicy,
        Self::Concurrency,
        Self::Unavailable,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::MissingValue => "missing_value",
            Self::RepeatedHeader => "repeated_header",
            Self::AmbiguousPath => "ambiguous_path",
            Self::InvalidKey => "invalid_key",
            Self::UnknownPolicy => "unknown_policy",
            Self::Concurrency => "concurrency",
            Self::Unavailable => "unavailable",
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { .. } => Self::InvalidKey,
            Error::UnknownPolicy(_) => Self::UnknownPolicy,
            Error::OnlyLeases(_) => Self::Concurrency,
            _ => Self::Unavailable,
        }
    }
}

/// Its settings, and then a line for each limit.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "deny_status={}", self.deny_status)?;
        self.proxy.iter().try_for_each(|it| write!(f, " proxy={}", it.name()))?;
        if !self.cors_origins.is_empty() {
            write!(f, " cors_origins={}", self.cors_origins.join(","))?;
        }
        if !self.trusted_proxies.is_empty() {
            write!(f, " trusted_proxies={}", self.trusted_proxies.iter().format(","))?;
        }
        if self.max_wait > Micros::ZERO {
            write!(f, " max_wait={}s", self.max_wait.as_secs_f64())?;
        }
        self.limits.iter().try_for_each(|limit| write!(f, "\n  {limit}"))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = [
            self.tier.as_ref().map(|tier| format!("tier={:?}", tier.text())),
            (!self.priority.is_empty()).then(|| format!("priority={}", self.priority)),
            (self.cost != 1).then(|| format!("cost={}", self.cost)),
            (!self.methods.is_empty()).then(|| format!("methods={}", self.methods.join(","))),
            self.paths.as_ref().map(|it| format!("{}={:?}", it.setting, it.text)),
            self.hash.then(|| "hash=true".into()),
            self.skips_missing.then(|| "when_missing=skip".into()),
        ];
        write!(f, "{}: key={:?}", self.policy, self.key.text())?;
        settings.into_iter().flatten().try_for_each(|it| write!(f, " {it}"))
    }
}
