//! What a caller asks of one key, and the answer.

use super::{Error, Rule};
use crate::strategy::Micros;
use crate::text::Quoted;

pub(crate) const DEFAULT_POLICY: &str = "default";
pub(crate) const MAX_KEY_BYTES: usize = 1024;
const MAX_POLICY_NAME: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    pub(crate) policy: &'a str,
    pub(crate) key: &'a str,
    pub(crate) action: Action,
    pub(crate) cost: u64,
    /// The caller's own time, if it gave one.
    pub(crate) now: Option<Micros>,
    /// Numbers to use in place of the policy's. Its usage must carry over to them.
    pub(crate) rule: Option<&'a Rule>,
    pub(crate) need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Decide, and count if allowed.
    Allow,
    DryRun,
    /// Decide, and count either way. Here a cost of 0 is denied to an overdrawn key.
    Hit,
    /// Count without deciding.
    Charge,
    Refund {
        charged_at: Option<Micros>,
    },
    Reset,
    /// A dry run that keeps the key's place in memory, until `Commit` or `Release`.
    Hold,
    Commit,
    Release,
}

/// What an all-or-nothing batch needs of this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Nothing: it is a shadow, whatever its policy says.
    Nothing,
    /// At least one call of this kind must fit.
    AnyOne,
    Fit,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn allow(policy: &'a str, key: &'a str) -> Self {
        Self { policy, key, action: Action::Allow, cost: 1, now: None, rule: None, need: Need::Fit }
    }
}

#[inline]
pub(crate) fn check_key(key: &str) -> Result<&str, Error> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(key),
        got => Err(Error::invalid("key", format!("must be 1 to {MAX_KEY_BYTES} bytes, got {got}"))),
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

/// The answer for one key. Its waits count from the request's own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The verdict.
    pub allowed: bool,
    /// Why it was denied, or would have been.
    pub reason: Option<Reason>,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// The window, or capacity ÷ rate.
    pub window: Micros,
    /// The largest cost that would be allowed now, after this request.
    pub remaining: u64,
    /// When the same request will be allowed, if waiting helps.
    pub retry_after: Option<Micros>,
    /// The time until the key is the same as a new one.
    pub reset_after: Micros,
    /// How long an allowed request waits for its slot, under a pacing strategy.
    pub delay: Micros,
    /// The time that the decision used.
    pub decided_at: Micros,
    /// The usual state could not be used.
    pub degraded: bool,
    pub(crate) shadow: bool,
}

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The key has used its budget for now.
    OverLimit,
    /// The cost is above the limit, so waiting never helps.
    CostExceedsLimit,
    /// It fitted, but another request in its all-or-nothing batch did not.
    BatchDenied,
    /// The key does not fit in memory.
    MemoryFull,
    /// The shared store did not answer.
    StoreDown,
}

impl Decision {
    /// Lets it through, keeping the reason that it would have been denied for.
    #[inline]
    pub(crate) fn make_shadow(&mut self) {
        self.shadow = true;
        self.allowed = true;
        self.retry_after = None;
        self.delay = Micros::ZERO;
    }

    /// Whether the cost was counted, given that this answers `Action::Allow`.
    pub(crate) fn fits(&self) -> bool {
        self.reason.is_none()
    }
}

pub(crate) type Outcome = Result<Decision, Error>;
