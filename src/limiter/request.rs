//! A request as a front door hands it in, and the stage that checks its fields.

use crate::error::Error;
use crate::policy::{Call, DEFAULT_POLICY};
use crate::rule::Rule;
use crate::step::{Action, Ask, BatchRole};
use crate::strategy::{Micros, TimeError};
use crate::text::Quoted;

pub(crate) const MAX_KEY_BYTES: usize = 1024;
const MAX_POLICY_NAME: usize = 128;

/// What a caller asks about one key. A key by itself converts into one.
///
/// ```
/// let request = limiterd::Request::new("alice").policy("search").cost(5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<'a> {
    /// Not yet checked.
    call: Call<'a>,
    /// Set if the caller's time came as a number of seconds that is no time.
    bad_time: Option<TimeError>,
}

impl<'a> Request<'a> {
    /// A request of cost 1 under the `default` policy, at the time on the limiter's clock.
    #[inline]
    pub fn new(key: &'a str) -> Self {
        let call = Call { policy: DEFAULT_POLICY, key, own_rule: None, ask: Ask::allow(1) };
        Self { call, bad_time: None }
    }

    /// The policy to decide it under. An empty name means `default`.
    #[inline]
    pub fn policy(mut self, name: &'a str) -> Self {
        self.call.policy = if name.is_empty() { DEFAULT_POLICY } else { name };
        self
    }

    /// How much it spends. A cost of 0 is always allowed, and reports the key as it stands.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.call.ask.op.cost = cost;
        self
    }

    /// The time to decide it at, for tests and for replaying logs.
    #[inline]
    pub fn at(mut self, time: impl Into<Option<Micros>>) -> Self {
        self.call.ask.op.caller_time = time.into();
        self
    }

    /// Asks for the answer that it would get, and counts nothing.
    #[inline]
    pub fn dry_run(mut self) -> Self {
        self.call.ask.dry_run = true;
        self
    }

    /// The time as the wire has it.
    #[inline]
    pub(crate) fn at_secs(self, now_sec: Option<f64>) -> Self {
        match now_sec.map(Micros::try_from_secs).transpose() {
            Ok(time) => self.at(time),
            Err(problem) => Self { bad_time: Some(problem), ..self },
        }
    }

    pub(crate) fn action(mut self, action: Action) -> Self {
        self.call.ask.op.action = action;
        self
    }

    /// Decides it by `rule`, and keeps its usage under an internal policy that `rule` fits.
    pub(crate) fn under_own_rule(mut self, internal_policy: &'a str, rule: &'a Rule) -> Self {
        (self.call.policy, self.call.own_rule) = (internal_policy, Some(rule));
        self
    }

    /// Its role in an all-or-nothing batch.
    pub(crate) fn role(mut self, role: BatchRole) -> Self {
        self.call.ask.role = role;
        self
    }

    /// Whether it is a shadow whatever its policy says.
    pub(crate) fn shadow(mut self, is_shadow: bool) -> Self {
        self.call.ask.shadow = is_shadow;
        self
    }

    pub(crate) fn counts_if_denied(&self) -> bool {
        self.call.ask.counts_if_denied()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.call.ask.dry_run
    }

    /// Its policy and key, if it asks for a verdict that is acted on. Only those are in the metrics.
    pub(crate) fn limits(&self) -> Option<(&'a str, &'a str)> {
        let is_judged = matches!(self.call.ask.op.action, Action::Allow | Action::Hit);
        (is_judged && !self.is_dry_run()).then_some((self.call.policy, self.call.key))
    }

    #[inline(always)]
    pub(super) fn check(&self, may_bring_time: bool) -> Result<&Call<'a>, Error> {
        let Self { call, bad_time } = self;
        let op = &call.ask.op;
        if !may_bring_time && (bad_time.is_some() || op.caller_time.is_some()) {
            return Err(Error::invalid(
                "now_sec",
                "must be left out: the daemon has --no-caller-time",
            ));
        }
        check_key(call.key)?;
        if call.own_rule.is_none() && call.policy != DEFAULT_POLICY {
            check_policy(call.policy)?;
        }
        if let Some(problem) = bad_time {
            return Err(Error::invalid("now_sec", problem));
        }
        if call.ask.dry_run && matches!(op.action, Action::Refund { .. }) {
            return Err(Error::invalid("dry_run", "cannot be used with a refund"));
        }
        Ok(call)
    }
}

impl<'a> From<&'a str> for Request<'a> {
    fn from(key: &'a str) -> Self {
        Self::new(key)
    }
}

impl<'a> From<&'a String> for Request<'a> {
    fn from(key: &'a String) -> Self {
        Self::new(key)
    }
}

#[inline(always)]
pub(crate) fn check_key(key: &str) -> Result<&str, Error> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(key),
        got => Err(Error::invalid(
            "key",
            format_args!("must be 1 to {MAX_KEY_BYTES} bytes, got {got}"),
        )),
    }
}

/// The policy that `name` means.
#[inline]
pub(crate) fn check_policy(name: &str) -> Result<&str, Error> {
    let accepted = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte);
    if name.is_empty() {
        Ok(DEFAULT_POLICY)
    } else if name.len() <= MAX_POLICY_NAME && name.bytes().all(accepted) {
        Ok(name)
    } else {
        let accepted = format!("up to {MAX_POLICY_NAME} letters, digits and _.:/-");
        Err(Error::invalid("policy", format!("must be {accepted}, got {}", Quoted(name))))
    }
}
