//! The limiter: the stages that every request passes, with usage in this process's memory.
//!
//! It is synchronous and knows no transport. The daemon's service runs these same
//! stages, and adds a shared store and metrics.

mod access;
mod admin;
mod batch;
mod headers;
mod inspect;
mod request;
mod screen;
mod screened;
mod usage;

use std::sync::Arc;

pub(crate) use access::check_list_name;
pub use batch::Batch;
pub(crate) use batch::Merged;
pub(crate) use headers::Headers;
pub use inspect::KeyView;
pub use request::Request;
pub(crate) use request::{MAX_KEY_BYTES, check_key, check_name, check_policy, check_tier};
pub(crate) use screen::group_of;
pub(crate) use screened::Screened;
pub(crate) use usage::{MAX_BATCH, check_batch_size};

use crate::clock::Clock;
use crate::error::Error;
use crate::memory::{self, Memory};
use crate::policy::DEFAULT_POLICY;
use crate::rule::{KnownOptions, Registry};
use crate::strategy::{Algorithm, Micros};

/// A rate limiter that any number of threads can share.
///
/// ```
/// use limiterd::{Limiter, Micros};
///
/// let limiter = Limiter::new("fixed-window", [("limit", 1.0), ("windowSec", 10.0)])?;
/// assert!(limiter.allow("alice", Micros::from_secs(0))?.allowed);
/// let denied = limiter.allow("alice", Micros::from_secs(4))?;
/// assert_eq!(denied.retry_after, Some(Micros::from_secs(6)));
///
/// limiter.use_strategy("token-bucket", [("capacity", 3.0), ("refillPerSec", 1.0)])?;
/// assert_eq!(limiter.allow("alice", None)?.remaining, 2);
/// # Ok::<(), limiterd::Error>(())
/// ```
///
/// It can hold many policies, and decide across them:
///
/// ```
/// use limiterd::strategy::TokenBucket;
/// use limiterd::{Limiter, Options, Policy, Request};
///
/// let limiter = Limiter::with_options(Options::default());
/// limiter.set_policy("user", Policy::new(TokenBucket::new(10.0, 0.001)?))?;
/// limiter.set_policy("tenant", Policy::new(TokenBucket::new(100.0, 0.001)?))?;
/// limiter.set_override("user", "root", TokenBucket::new(1000.0, 0.001)?)?;
///
/// let both = |user, cost| {
///     [Request::new(user).policy("user").cost(cost), Request::new("acme").policy("tenant").cost(cost)]
/// };
/// assert!(!limiter.decide_all_or_nothing(&both("alice", 40))?.allowed());
/// assert!(limiter.decide_all_or_nothing(&both("root", 40))?.allowed());
/// assert_eq!(limiter.decide(Request::new("acme").policy("tenant").cost(0))?.remaining, 60);
/// # Ok::<(), limiterd::Error>(())
/// ```
pub struct Limiter {
    pub(crate) memory: Memory,
    options: Options,
}

/// How a [`Limiter`] is set up, apart from its policies.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The strategies that can be picked by name.
    pub registry: Registry,
    /// The time for requests that bring none, and for forgetting keys. `None` is the system's.
    pub clock: Option<Arc<dyn Clock>>,
    /// Whether a request may bring its own time.
    pub caller_time: bool,
    /// How long past its reset a key is kept, if it was last counted at a caller's own time.
    pub replay_grace: Micros,
    /// The bytes that keys, their usage and request ids may take.
    pub max_memory: usize,
    /// Whether a key that does not fit in memory is allowed.
    pub allow_when_full: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            registry: Registry::default(),
            clock: None,
            caller_time: true,
            replay_grace: Micros::from_secs(3600),
            max_memory: 1 << 30,
            allow_when_full: false,
        }
    }
}

impl Limiter {
    /// A limiter whose `default` policy has the built-in strategy `name`.
    pub fn new<'a>(
        name: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<Self, Error> {
        let limiter = Self::with_options(Options::default());
        limiter.use_strategy(name, config)?;
        Ok(limiter)
    }

    /// A limiter whose `default` policy has a strategy value, built in or your own.
    ///
    /// ```
    /// use limiterd::{Limiter, strategy::TokenBucket};
    ///
    /// let limiter = Limiter::with_strategy(TokenBucket::new(10.0, 0.5)?, Default::default());
    /// assert_eq!(limiter.allow("alice", None)?.remaining, 9);
    /// # Ok::<(), limiterd::Error>(())
    /// ```
    pub fn with_strategy<A: Algorithm>(strategy: A, options: Options) -> Self {
        let limiter =
            Self::with_options(Options { registry: options.registry.with::<A>(), ..options });
        // A first policy with a valid name cannot be refused.
        _ = limiter.switch_policy(DEFAULT_POLICY, strategy);
        limiter
    }

    /// A limiter with no policies yet.
    pub fn with_options(options: Options) -> Self {
        let memory = Memory::new(memory::Settings {
            clock: options.clock.clone(),
            replay_grace: options.replay_grace,
            max_bytes: options.max_memory,
            allow_when_full: options.allow_when_full,
            known_options: KnownOptions::of(&options.registry),
        });
        Self { memory, options }
    }

    /// The strategies that it can pick by name.
    pub fn registry(&self) -> &Registry {
        &self.options.registry
    }

    /// Frees the keys that are the same as new ones, and expired request ids. It changes no verdict.
    ///
    /// The daemon calls this every second. Without it, expired keys are freed only when memory is full.
    pub fn sweep(&self) {
        self.memory.sweep();
    }

    /// The number of keys held, including any that have expired and wait to be swept.
    pub fn key_count(&self) -> usize {
        self.memory.in_force().key_counts().map(|(_, count)| count).sum()
    }

    /// The bytes that keys, their usage and request ids take.
    pub fn memory_used(&self) -> usize {
        self.memory.bytes_used()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Limiter").field("keys", &self.key_count()).finish_non_exhaustive()
    }
}
