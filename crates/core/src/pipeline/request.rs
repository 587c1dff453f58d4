//! A request as any API hands it in, and checking its fields.

use std::collections::BTreeMap;

use super::KeyView;
use crate::error::Error;
use crate::policy::{DEFAULT_POLICY, IpRange};
use crate::rule::{OwnOptions, Rule};
use crate::step::{Action, Ask, BatchRole};
use crate::strategy::{LeaseId, MAX_COUNT, Micros, TimeError};
use crate::text::Quoted;

pub const MAX_KEY_BYTES: usize = 1024;
/// The longest name of a policy or a tier.
const MAX_NAME_BYTES: usize = 128;
const MAX_ID_BYTES: usize = 128;

/// What a caller asks about one key. A key by itself converts into one.
///
/// ```
/// let request = limiter_core::Request::new("alice").policy("search").cost(5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) policy: &'a str,
    pub(super) key: &'a str,
    /// The tier, the priority and the request id are empty for none.
    pub(super) tier: &'a str,
    pub(super) priority: &'a str,
    pub(super) id: &'a str,
    pub(super) options: OwnOptions<'a>,
    /// Numbers to use in place of the policy's, as Envoy's rules bring. Usage must carry over to them.
    pub(super) own_rule: Option<&'a Rule>,
    /// With a rule of its own, the address by which the list of `*` holds for it.
    pub(super) listed_as: Option<&'a IpRange>,
    pub(super) ask: Ask,
    pub(super) shadow: bool,
    pub(super) refuses_lease: bool,
    /// Set if the caller's time came as a number of seconds that is no time.
    bad_time: Option<TimeError>,
    has_misplaced_wait: bool,
}

impl<'a> Request<'a> {
    /// A request of cost 1 under the `default` policy, at the time on the limiter's clock.
    pub fn new(key: &'a str) -> Self {
        Self {
            policy: DEFAULT_POLICY,
            key,
            tier: "",
            priority: "",
            id: "",
            options: OwnOptions::NONE,
            own_rule: None,
            listed_as: None,
            ask: Ask::allow(1),
            shadow: false,
            refuses_lease: false,
            bad_time: None,
            has_misplaced_wait: false,
        }
    }

    /// The policy to decide it under. An empty name means `default`.
    pub fn policy(mut self, name: &'a str) -> Self {
        self.policy = if name.is_empty() { DEFAULT_POLICY } else { name };
        self
    }

    /// How much it spends. A cost of 0 reports the key as it stands, and is allowed unless that is blocked.
    pub fn cost(mut self, cost: u64) -> Self {
        self.ask.op.cost = cost;
        self
    }

    /// The time to decide it at, for tests and for replaying logs. On a key that the clock has counted, a time up
    /// to a minute ahead means now, and a later one is an error, unless the request counts nothing.
    pub fn at(mut self, time: impl Into<Option<Micros>>) -> Self {
        self.ask.op.caller_time = time.into();
        self
    }

    /// Asks for the answer that it would get, and counts nothing.
    pub fn dry_run(self) -> Self {
        self.dry_run_if(true)
    }

    /// The tier of its policy to decide it under. An empty or unknown name means the policy's own
    /// config. A key's override is laid over it.
    pub fn tier(mut self, name: &'a str) -> Self {
        self.tier = name;
        self
    }

    /// The [priority](crate::Priorities) of its policy that says how far it may fill its key. An empty name
    /// means the whole limit, and an unknown one the policy's lowest priority.
    pub fn priority(mut self, name: &'a str) -> Self {
        self.priority = name;
        self
    }

    /// Options that win over the configured ones, such as a customer's `timeZone` and `anchor`. Take
    /// them from your own records: an end user who can change them has a way round the limit.
    pub fn options(mut self, options: &'a [(&'a str, &'a str)]) -> Self {
        self.options = OwnOptions::Pairs(options);
        self
    }

    /// Makes it count once however often it is sent, for its policy's `id_ttl`. An id is up to 128
    /// bytes, and an empty one is none. An end user who can choose it has a way round the limit.
    pub fn request_id(mut self, id: &'a str) -> Self {
        self.id = id;
        self
    }
}

#[doc(hidden)]
impl<'a> Request<'a> {
    /// The options as the wire has them.
    pub fn option_map(mut self, options: &'a BTreeMap<String, String>) -> Self {
        self.options = OwnOptions::Map(options);
        self
    }

    /// The time as the wire has it.
    pub fn at_secs(mut self, now_sec: Option<f64>) -> Self {
        match now_sec.map(Micros::try_from_secs).transpose() {
            Ok(time) => self.ask.op.caller_time = time,
            Err(problem) => self.bad_time = Some(problem),
        }
        self
    }

    /// Makes it an error if it `asks_to_wait`, which a part of a stream or a batch cannot do by itself.
    pub fn without_wait(mut self, asks_to_wait: bool) -> Self {
        self.has_misplaced_wait = asks_to_wait;
        self
    }

    /// The field that keeps it from waiting, if it has one.
    pub(crate) fn obstacle_to_waiting(&self) -> Option<&'static str> {
        let has_time = self.ask.op.caller_time.is_some() || self.bad_time.is_some();
        has_time.then_some("now_sec").or(self.ask.dry_run.then_some("dry_run"))
    }

    pub fn dry_run_if(mut self, is_dry_run: bool) -> Self {
        self.ask.dry_run = is_dry_run;
        self
    }

    pub fn action(mut self, action: Action) -> Self {
        self.ask.op.action = action;
        self
    }

    /// Makes it add to its key's credit, or take from it.
    pub fn credit(self, amount: i64) -> Self {
        self.action(Action::Credit { amount }).cost(amount.unsigned_abs())
    }

    /// Makes it the renewal or the release of a lease. With none, it finds that the lease has ended.
    pub fn on_lease(mut self, action: Action, lease: Option<LeaseId>) -> Self {
        self.ask.op.lease = lease;
        self.action(action).request_id("")
    }

    /// Makes it an error under a rule that would give it a lease.
    pub fn without_lease(mut self) -> Self {
        self.refuses_lease = true;
        self
    }

    /// Decides it by `rule`, and keeps its usage under an internal policy that `rule` fits.
    pub fn under_own_rule(mut self, internal_policy: &'a str, rule: &'a Rule) -> Self {
        (self.policy, self.own_rule) = (internal_policy, Some(rule));
        self
    }

    /// Makes a request with a rule of its own follow what the list of `*` says of this `address`.
    pub fn listed_as(mut self, address: Option<&'a IpRange>) -> Self {
        self.listed_as = address;
        self
    }

    /// Its role in an all-or-nothing batch.
    pub fn role(mut self, role: BatchRole) -> Self {
        self.ask.role = role;
        self
    }

    /// Whether it is a shadow whatever its policy says.
    pub fn shadow(mut self, is_shadow: bool) -> Self {
        self.shadow = is_shadow;
        self
    }

    pub fn counts_if_denied(&self) -> bool {
        self.ask.counts_if_denied()
    }

    pub fn policy_and_key(&self) -> (&'a str, &'a str) {
        (self.policy, self.key)
    }

    /// Makes it the request that shows how its key stands.
    pub fn inspection(self) -> Self {
        self.action(Action::Inspect).cost(0).request_id("")
    }

    /// Itself under the tier that its key was last counted in, if it names none and `view` shows that there is one.
    pub fn in_tier_of<'b>(&self, view: &'b KeyView) -> Option<Request<'b>>
    where
        'a: 'b,
    {
        (self.tier.is_empty() && !view.last_tier.is_empty())
            .then(|| self.clone().tier(&view.last_tier))
    }

    /// Its time, if it brings one, once that has been checked.
    pub fn checked_time(&self, may_bring_time: bool) -> Result<Option<Micros>, Error> {
        self.check(may_bring_time).map(|()| self.ask.op.caller_time)
    }

    /// What it does to its key, unless it is a dry run.
    pub fn real_action(&self) -> Option<Action> {
        (!self.ask.dry_run).then_some(self.ask.op.action)
    }

    pub(super) fn check(&self, may_bring_time: bool) -> Result<(), Error> {
        let (op, bad_time) = (&self.ask.op, &self.bad_time);
        if !may_bring_time && (bad_time.is_some() || op.caller_time.is_some()) {
            return Err(Error::invalid(
                "now_sec",
                "must be left out: the daemon has --no-caller-time",
            ));
        }
        check_key(self.key)?;

        if let Some(problem) = bad_time {
            return Err(Error::invalid("now_sec", problem));
        }
        if self.ask.dry_run
            && matches!(op.action, Action::Refund { .. } | Action::Renew | Action::Release)
        {
            return Err(Error::invalid(
                "dry_run",
                "cannot be used with a refund, a renewal or a release",
            ));
        }
        if let Action::Credit { amount } = op.action {
            self.check_credit(amount)?;
        }
        if self.has_misplaced_wait {
            let problem = "cannot be used in a stream or on one item; give it to Allow, or to an all_or_nothing batch";
            return Err(Error::invalid("max_wait_sec", problem));
        }
        check_name("tier", self.tier)?;
        check_name("priority", self.priority)?;
        self.options.check_size()?;
        match self.id.len() {
            0..=MAX_ID_BYTES => Ok(()),
            got => Err(Error::invalid(
                "request_id",
                format!("must be at most {MAX_ID_BYTES} bytes, got {got}"),
            )),
        }
    }

    fn check_credit(&self, amount: i64) -> Result<(), Error> {
        if !(1..=MAX_COUNT as u64).contains(&amount.unsigned_abs()) {
            return Err(Error::invalid(
                "amount",
                format!("must be from -1e15 to 1e15 and not 0, got {amount}"),
            ));
        }
        let problem = "must be given, so that a credit which is sent twice counts once";
        if self.id.is_empty() { Err(Error::invalid("request_id", problem)) } else { Ok(()) }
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

pub fn check_key(key: &str) -> Result<&str, Error> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(key),
        got => Err(Error::invalid(
            "key",
            format_args!("must be 1 to {MAX_KEY_BYTES} bytes, got {got}"),
        )),
    }
}

/// The policy that `name` means.
pub fn check_policy(name: &str) -> Result<&str, Error> {
    if name.is_empty() { Ok(DEFAULT_POLICY) } else { check_name("policy", name) }
}

/// The name of a tier that is being set or deleted.
pub fn check_tier(name: &str) -> Result<&str, Error> {
    if name.is_empty() {
        Err(Error::invalid("tier", "must not be empty"))
    } else {
        check_name("tier", name)
    }
}

pub fn check_name<'a>(field: &'static str, name: &'a str) -> Result<&'a str, Error> {
    let accepted = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte);
    if name.len() <= MAX_NAME_BYTES && name.bytes().all(accepted) {
        return Ok(name);
    }
    let accepted = format!("up to {MAX_NAME_BYTES} letters, digits and _.:/-");
    Err(Error::invalid(field, format!("must be {accepted}, got {}", Quoted(name))))
}
