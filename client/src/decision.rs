use std::time::Duration;

use crate::{Access, Error, ErrorKind, proto};

/// The answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The verdict.
    pub allowed: bool,
    /// Why it was denied or, under a shadow policy, would have been.
    pub reason: Option<Reason>,
    /// The cause, for [`Reason::UnknownPolicy`] and [`Reason::Invalid`].
    pub message: String,
    /// The limit or capacity, rounded down.
    pub limit: u64,
    /// The window, or capacity ÷ rate.
    pub window: Duration,
    /// The largest cost that would be allowed now, after this request.
    pub remaining: u64,
    /// When the same request will be allowed, if waiting helps.
    pub retry_after: Option<Duration>,
    /// The time until the key is the same as a new one.
    pub reset_after: Duration,
    /// Under a pacing strategy, how long to wait before going ahead.
    pub delay: Duration,
    /// The time since the Unix epoch that the decision used.
    pub decided_at: Duration,
    /// The daemon could not use its usual state: memory is full, or the shared store failed.
    pub degraded: bool,
    /// The daemon decided it from a loan or a remembered denial, so its numbers are estimates.
    pub estimated: bool,
    /// The tier that was used, or empty.
    pub tier: String,
    /// An earlier call had its request id, so this one counted nothing.
    pub duplicate: bool,
    /// If nothing remains: how long until a cost of 1 fits, unless it never will.
    pub available_after: Option<Duration>,
    /// What to add to an HTTP response, if the request was [`with_headers`](crate::Request::with_headers).
    /// The names are in lower case.
    pub http_headers: Vec<(String, String)>,
    /// Under `concurrency`, the lease that the request now holds. It is empty if that holds nothing.
    pub lease_id: String,
    /// An access list exempts the key, so nothing was counted.
    pub exempt: bool,
    /// How long it waited, under [`max_wait`](crate::Request::max_wait).
    pub waited: Duration,
    /// What the key has used, with this request. That is above the limit while it is overdrawn or spending credit.
    pub used: u64,
    /// The credit that the key has left, if it has any or its policy takes some. `remaining` includes it.
    pub credit: Option<u64>,
    /// The policy's thresholds that this request took the key to or past, as percentages.
    pub crossed: Vec<u32>,
}

/// Why a request was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The key has used its budget for now, or requests that are waiting come first.
    OverLimit,
    /// The cost is above the limit, so waiting never helps.
    CostExceedsLimit,
    /// It fitted, but its all-or-nothing batch was denied.
    BatchDenied,
    /// The key does not fit in the daemon's memory.
    MemoryFull,
    /// The shared store failed.
    StoreDown,
    /// In a batch or stream: there is no such policy.
    UnknownPolicy,
    /// In a batch or stream: a field is bad.
    Invalid,
    /// A reason that is newer than this client.
    Other,
    /// Too many calls were waiting on the shared store. Nothing was counted.
    Overloaded,
    /// An access list or a back-off blocks the key.
    Blocked,
    /// It would have had to wait, and too many calls are waiting already.
    QueueFull,
    /// No daemon answered, so the verdict is the client's [`on_error`](crate::Builder::on_error).
    Unavailable,
}

/// The answers to a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// Whether every request was allowed.
    pub allowed: bool,
    /// The longest wait of the denied requests, if waiting helps them all.
    pub retry_after: Option<Duration>,
    /// One for each request, in order.
    pub decisions: Vec<Decision>,
    /// What to add to an HTTP response, with an item for each policy, if any request was
    /// [`with_headers`](crate::Request::with_headers).
    pub http_headers: Vec<(String, String)>,
    /// Under pacing strategies, how long to wait before going ahead: the longest of the delays.
    pub delay: Duration,
    /// As in [`Decision`].
    pub waited: Duration,
}

/// A key after a charge or a refund.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balance {
    /// The largest cost that would be allowed now.
    pub remaining: u64,
    /// The time until the key is the same as a new one.
    pub reset_after: Duration,
    /// The time since the Unix epoch that was used.
    pub decided_at: Duration,
    /// The shared store or the state folder failed, and only one daemon's memory was changed.
    pub degraded: bool,
    /// The tier that was used, or empty.
    pub tier: String,
    /// An earlier call had its request id, so this one changed nothing.
    pub duplicate: bool,
    /// Set if the key is on an access list. Nothing changes for one that is exempt.
    pub access: Option<Access>,
    /// As in [`Decision`].
    pub limit: u64,
    /// As in [`Decision`].
    pub used: u64,
    /// As in [`Decision`].
    pub credit: Option<u64>,
    /// As in [`Decision`].
    pub crossed: Vec<u32>,
}

impl Batch {
    pub(crate) fn of_equals(decision: Decision, count: usize) -> Self {
        let Decision { allowed, retry_after, delay, waited, .. } = decision;
        let (http_headers, decisions) = (decision.http_headers.clone(), vec![decision; count]);
        Self { allowed, retry_after, decisions, http_headers, delay, waited }
    }
}

impl Decision {
    /// A batch or a stream answers a mistake with a denial, where a call of its own would fail.
    pub(crate) fn check_for_mistake(&self) -> Result<(), Error> {
        match self.reason {
            Some(Reason::Invalid) => Err(Error::new(ErrorKind::InvalidArgument, &self.message)),
            Some(Reason::UnknownPolicy) => Err(Error::new(ErrorKind::NotFound, &self.message)),
            _ => Ok(()),
        }
    }

    /// The `RateLimit-Policy`, `RateLimit` and, if waiting helps, `Retry-After` headers for an HTTP
    /// response, under the name `policy`. Times round up to whole seconds.
    ///
    /// Prefer [`http_headers`](Self::http_headers), which the daemon makes: it knows of shadow policies
    /// and batches.
    pub fn headers(&self, policy: &str) -> Vec<(&'static str, String)> {
        let whole = |time: Duration| time.as_nanos().div_ceil(1_000_000_000);
        let plain = |letter: &char| letter.is_ascii_graphic() && !matches!(letter, '"' | '\\');
        let name: String = policy.chars().filter(plain).collect();
        let next = whole(self.retry_after.or(self.available_after).unwrap_or(self.reset_after));
        let mut headers = vec![
            (
                "ratelimit-policy",
                format!("\"{name}\";q={};w={}", self.limit, whole(self.window).max(1)),
            ),
            ("ratelimit", format!("\"{name}\";r={};t={next}", self.remaining)),
        ];
        headers.extend(self.retry_after.map(|_| ("retry-after", next.to_string())));
        headers
    }
}

/// The daemon counts whole microseconds; this gets them back from the nearest double.
pub(crate) fn duration(secs: f64) -> Duration {
    Duration::from_secs(secs as u64) + Duration::from_micros((secs.fract() * 1e6).round() as u64)
}

pub(crate) fn decision(response: proto::AllowResponse) -> Decision {
    let reason = match proto::Reason::try_from(response.reason) {
        Ok(proto::Reason::Unspecified) => None,
        Ok(proto::Reason::OverLimit) => Some(Reason::OverLimit),
        Ok(proto::Reason::CostExceedsLimit) => Some(Reason::CostExceedsLimit),
        Ok(proto::Reason::BatchDenied) => Some(Reason::BatchDenied),
        Ok(proto::Reason::MemoryFull) => Some(Reason::MemoryFull),
        Ok(proto::Reason::StoreDown) => Some(Reason::StoreDown),
        Ok(proto::Reason::UnknownPolicy) => Some(Reason::UnknownPolicy),
        Ok(proto::Reason::Invalid) => Some(Reason::Invalid),
        Ok(proto::Reason::Overloaded) => Some(Reason::Overloaded),
        Ok(proto::Reason::Blocked) => Some(Reason::Blocked),
        Ok(proto::Reason::QueueFull) => Some(Reason::QueueFull),
        Err(_) => Some(Reason::Other),
    };
    Decision {
        allowed: response.allowed(),
        reason,
        limit: response.limit,
        window: duration(response.window_sec),
        remaining: response.remaining(),
        used: response.used(),
        credit: response.credit,
        crossed: response.crossed,
        retry_after: response.retry_after_sec.map(duration),
        reset_after: duration(response.reset_after_sec),
        delay: duration(response.delay_sec),
        decided_at: duration(response.decided_at_sec),
        degraded: response.degraded,
        estimated: response.estimated,
        message: response.message,
        tier: response.tier,
        duplicate: response.duplicate,
        available_after: response.available_after_sec.map(duration),
        http_headers: pairs(response.headers),
        lease_id: response.lease_id,
        exempt: response.exempt,
        waited: duration(response.waited_sec),
    }
}

pub(crate) fn pairs(entries: Vec<proto::Entry>) -> Vec<(String, String)> {
    entries.into_iter().map(|entry| (entry.key, entry.value)).collect()
}

/// From the response to a charge or a refund, which have the same fields but for `crossed`.
macro_rules! balance {
    ($it:ident, $crossed:expr) => {
        Balance {
            remaining: $it.remaining(),
            used: $it.used(),
            limit: $it.limit,
            credit: $it.credit,
            reset_after: duration($it.reset_after_sec),
            decided_at: duration($it.decided_at_sec),
            degraded: $it.degraded,
            duplicate: $it.duplicate,
            access: crate::Access::of($it.access()),
            tier: $it.tier,
            crossed: $crossed,
        }
    };
}
pub(crate) use balance;
