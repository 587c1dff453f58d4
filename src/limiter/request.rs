//! A request as a front door hands it in, and the stage that checks its fields.

use crate::error::Error;
use crate::policy::{Call, DEFAULT_POLICY};
use crate::rule::{OptionList, OwnOptions, Rule};
use crate::step::{Action, Ask, BatchRole, IdUse};
use crate::strategy::{LeaseId, Micros, TimeError};
use crate::text::Quoted;

pub(crate) const MAX_KEY_BYTES: usize = 1024;
/// Of a policy or a tier.
const MAX_NAME_BYTES: usize = 128;
const MAX_ID_BYTES: usize = 128;

/// What a caller asks about one key. A key by itself converts into one.
///
/// ```
/// let request = limiterd::Request::new("alice").policy("search").cost(5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<'a> {
    /// Not yet checked.
    pub(super) call: Call<'a>,
    /// Set if the caller's time came as a number of seconds that is no time.
    bad_time: Option<TimeError>,
}

impl<'a> Request<'a> {
    /// A request of cost 1 under the `default` policy, at the time on the limiter's clock.
    #[inline]
    pub fn new(key: &'a str) -> Self {
        Self { call: Call::new(DEFAULT_POLICY, key, Ask::allow(1)), bad_time: None }
    }

    /// The policy to decide it under. An empty name means `default`.
    #[inline]
    pub fn policy(mut self, name: &'a str) -> Self {
        self.call.policy = if name.is_empty() { DEFAULT_POLICY } else { name };
        self
    }

    /// How much it spends. A cost of 0 reports the key as it stands, and is allowed unless that is blocked.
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
    pub fn dry_run(self) -> Self {
        self.dry_run_if(true)
    }

    /// The tier of its policy to decide it under. An empty or unknown name means the policy's own
    /// config, and a key's override wins over any.
    #[inline]
    pub fn tier(mut self, name: &'a str) -> Self {
        self.call.tier = name;
        self
    }

    /// Options that win over the configured ones, such as a customer's `timeZone` and `anchor`. Take
    /// them from your own records: an end user who can change them has a way round the limit.
    #[inline]
    pub fn options(mut self, options: &'a [(&'a str, &'a str)]) -> Self {
        self.call.options = OwnOptions::Pairs(options);
        self
    }

    /// Makes it count once however often it is sent, for its policy's `id_ttl`. An id is up to 128
    /// bytes, and an empty one is none. An end user who can choose it has a way round the limit.
    #[inline]
    pub fn request_id(mut self, id: &'a str) -> Self {
        self.call.id = id;
        self.call.ask.id = if id.is_empty() { IdUse::None } else { IdUse::Once };
        self
    }

    /// The options as the wire has them.
    #[inline]
    pub(crate) fn option_list(mut self, list: &'a impl OptionList) -> Self {
        if list.len() > 0 {
            self.call.options = OwnOptions::List(list);
        }
        self
    }

    /// The time as the wire has it.
    #[inline(always)]
    pub(crate) fn at_secs(mut self, now_sec: Option<f64>) -> Self {
        match now_sec.map(Micros::try_from_secs).transpose() {
            Ok(time) => self.call.ask.op.caller_time = time,
            Err(problem) => self.bad_time = Some(problem),
        }
        self
    }

    #[inline]
    pub(crate) fn dry_run_if(mut self, is_dry_run: bool) -> Self {
        self.call.ask.dry_run = is_dry_run;
        self
    }

    pub(crate) fn action(mut self, action: Action) -> Self {
        self.call.ask.op.action = action;
        self
    }

    /// Makes it the renewal or the release of a lease. With none, it finds that the lease has ended.
    pub(crate) fn on_lease(mut self, action: Action, lease: Option<LeaseId>) -> Self {
        self.call.ask.op.lease = lease;
        self.action(action).request_id("")
    }

    /// Makes it an error under a rule that would give it a lease.
    pub(crate) fn without_lease(mut self) -> Self {
        self.call.ask.refuses_lease = true;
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

    pub(crate) fn policy_and_key(&self) -> (&'a str, &'a str) {
        (self.call.policy, self.call.key)
    }

    /// What it does to its key, unless it is a dry run.
    pub(crate) fn real_action(&self) -> Option<Action> {
        (!self.is_dry_run()).then_some(self.call.ask.op.action)
    }

    #[inline(always)]
    pub(super) fn check(&self, may_bring_time: bool) -> Result<(), Error> {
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
        if call.ask.dry_run
            && matches!(op.action, Action::Refund { .. } | Action::Renew | Action::Release)
        {
            return Err(Error::invalid(
                "dry_run",
                "cannot be used with a refund, a renewal or a release",
            ));
        }
        if !(call.tier.is_empty() && call.id.is_empty() && call.options.is_empty()) {
            check_extras(call.tier, call.options, call.id)?;
        }
        Ok(())
    }
}

#[inline(never)]
fn check_extras(tier: &str, options: OwnOptions, id: &str) -> Result<(), Error> {
    check_name("tier", tier)?;
    options.check_size()?;
    match id.len() {
        0..=MAX_ID_BYTES => Ok(()),
        got => Err(Error::invalid(
            "request_id",
            format_args!("must be at most {MAX_ID_BYTES} bytes, got {got}"),
        )),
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
    if name.is_empty() { Ok(DEFAULT_POLICY) } else { check_name("policy", name) }
}

/// The name of a tier that is being set or deleted.
pub(crate) fn check_tier(name: &str) -> Result<&str, Error> {
    if name.is_empty() {
        Err(Error::invalid("tier", "must not be empty"))
    } else {
        check_name("tier", name)
    }
}

#[inline]
pub(crate) fn check_name<'a>(field: &'static str, name: &'a str) -> Result<&'a str, Error> {
    let accepted = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte);
    if name.len() <= MAX_NAME_BYTES && name.bytes().all(accepted) {
        return Ok(name);
    }
    let accepted = format!("up to {MAX_NAME_BYTES} letters, digits and _.:/-");
    Err(Error::invalid(field, format!("must be {accepted}, got {}", Quoted(name))))
}
