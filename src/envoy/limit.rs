//! What a descriptor in the file does to the requests that it matches.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use limiter_core::Error;
use limiter_core::rule::Rule;
use limiter_core::step::Answer;
use limiter_core::strategy::{CalendarWindow, FixedWindow, Micros};
use prost_types::Struct;

use super::tree::Domain;
use super::unit::Unit;

/// The most entries in `rate_limits`.
pub(super) const MAX_LIMITS: usize = 32;

/// A descriptor's `rate_limit` or `rate_limits`, with the settings beside it.
#[derive(Default)]
pub(super) struct Limits {
    /// Empty if it is `unlimited`.
    pub(super) list: Vec<Limit>,
    /// The names of the limits that give way to these, in a request that matches both.
    pub(super) replaces: Vec<Bytes>,
    pub(super) is_shadow: bool,
    pub(super) is_quota: bool,
    pub(super) metadata: Struct,
}

/// Limits are not policies: a call brings its rule with it, and all limits of a domain that keep the
/// same kind of usage share one policy. So a changed number keeps usage, and callers' own limits
/// create nothing.
pub(super) struct Limit {
    pub(super) name: Bytes,
    pub(super) policy: Arc<str>,
    pub(super) rule: Rule,
    /// Whether it counts in the original's fixed windows. Its reset is then its window's end.
    pub(super) is_per_unit: bool,
    /// Its window as it was given, in a unit and any multiplier.
    pub(super) units: Option<(Unit, Option<u32>)>,
    pub(super) count_denied: CountDenied,
}

/// Whether hits are counted even if they are denied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CountDenied {
    Always,
    /// As in the original, unless `--envoy-all-or-nothing` is on.
    ByDefault,
    /// The same, but only where a descriptor states its own hits. That is how a gateway reports tokens that have
    /// already been spent.
    IfStated,
    Never,
}

impl Limit {
    pub(super) fn per_unit(domain: &Domain, requests: u32, unit: Unit) -> Result<Self, Error> {
        let rule = match unit.calendar_period().filter(|_| domain.has_calendar_months) {
            // Nothing lists the past periods of Envoy's keys.
            Some(period) => {
                Rule::new(CalendarWindow::new(requests.into(), period)?.keep_periods(0)?)
            }
            None => Rule::new(FixedWindow::new(requests.into(), unit.length.into())?),
        };
        let count_denied = CountDenied::ByDefault;
        let units = Some((unit, None));
        Ok(Self {
            is_per_unit: true,
            units,
            count_denied,
            ..Self::with_strategy(&domain.name, rule)
        })
    }

    /// A caller's own limit of several units. A caller must create no policy, so all such limits share that of the
    /// fixed windows of a second, and their keys say how long the window is.
    pub(super) fn per_units(
        domain: &Domain,
        requests: u32,
        unit: Unit,
        multiplier: u32,
    ) -> Result<Self, Error> {
        let window = Duration::from(unit.length) * multiplier;
        let rule = FixedWindow::new(requests.into(), window).map_err(|_| {
            Error::invalid(
                "limit.unit_multiplier",
                format!("must make a window of a second to ten years, got {multiplier}"),
            )
        })?;
        let units = Some((unit, Some(multiplier)));
        Ok(Self { rule: Rule::new(rule), units, ..Self::per_unit(domain, requests, Unit::SECOND)? })
    }

    pub(super) fn with_strategy(domain: &str, rule: Rule) -> Self {
        let (strategy, tag) = rule.usage_kind();
        let mut policy = format!("envoy@{domain}/{strategy}");
        if tag != 0 {
            // The windows' tag is their usual length in microseconds.
            policy += &format!("/{}", tag as f64 / 1e6);
        }
        let (name, count_denied) = (Bytes::new(), CountDenied::Never);
        Self { name, policy: policy.into(), rule, is_per_unit: false, units: None, count_denied }
    }

    /// The time that its status gives as the reset.
    pub(super) fn reset_after(&self, decision: &Answer) -> Micros {
        let (at, window) = (decision.decided_at, decision.window.get());
        match self.rule.downcast::<CalendarWindow>() {
            _ if !self.is_per_unit => decision.retry_after.unwrap_or(decision.reset_after),
            Some(calendar) => calendar.end_after(at) - at,
            None => Micros::new(window - at.get() % window),
        }
    }

    /// Gives it usage apart from the other limits of its list. It is the policy that differs and not
    /// the key, so the whole list stays in one shard, and in one slot of a cluster.
    pub(super) fn set_apart(&mut self, by: &str) {
        // With no slash after the strategy's part, no domain can make the same name.
        let by = by.replace('%', "%25").replace('/', "%2F").replace('#', "%23");
        self.policy = format!("{}#{by}", self.policy).into();
    }
}

/// The domain that an internal `policy` is for, as [`Limit::with_strategy`] has named it.
pub(crate) fn domain_of(policy: &str) -> Option<&str> {
    let (start, last) = policy.strip_prefix("envoy@")?.rsplit_once('/')?;
    let is_tag = last.split('#').next()?.bytes().all(|it| it.is_ascii_digit() || it == b'.');
    if is_tag { start.rsplit_once('/').map(|(domain, _)| domain) } else { Some(start) }
}

/// As `check` and `explain` print it.
impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.list.is_empty() {
            f.write_str("unlimited")?;
        }
        for (place, limit) in self.list.iter().enumerate() {
            write!(f, "{}{}", if place > 0 { ", and " } else { "" }, limit.rule)?;
            if limit.count_denied == CountDenied::Always {
                f.write_str(" count_denied")?;
            }
        }
        let modes = [(self.is_shadow, " shadow"), (self.is_quota, " quota")];
        modes.iter().filter(|(is_on, _)| *is_on).try_for_each(|(_, mode)| f.write_str(mode))
    }
}
