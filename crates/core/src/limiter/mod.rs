//! The limiter: the policies in force, a clock, and usage in this process's memory.
//!
//! It is synchronous and knows no transport. A daemon adds a state folder or a shared store, and metrics.

mod access;
mod admin;
mod back_off;
mod catalog;
mod usage;

use std::sync::{Arc, Weak};

pub use access::check_list_name;
pub use back_off::BackOff;
pub use catalog::{CatalogWatcher, Staged};
use parking_lot::{Mutex, RwLock};

use crate::clock::{Clock, Timekeeper};
use crate::error::Error;
use crate::memory::Memory;
use crate::policy::{CatalogSnapshot, DEFAULT_POLICY};
use crate::rule::{ConfigValue, KnownOptions, Registry};
use crate::step::Now;
use crate::strategy::{Algorithm, Micros};

/// A rate limiter that any number of threads can share.
///
/// ```
/// use limiter_core::{Limiter, Micros};
///
/// let limiter = Limiter::new("fixed-window", [("limit", 1.0), ("windowSec", 10.0)])?;
/// assert!(limiter.allow("alice", Micros::from_secs(0))?.allowed);
/// let denied = limiter.allow("alice", Micros::from_secs(4))?;
/// assert_eq!(denied.retry_after, Some(Micros::from_secs(6)));
///
/// limiter.use_strategy("token-bucket", [("capacity", 3.0), ("refillPerSec", 1.0)])?;
/// assert_eq!(limiter.allow("alice", None)?.remaining, 2);
/// # Ok::<(), limiter_core::Error>(())
/// ```
///
/// It can hold many policies, and decide across them:
///
/// ```
/// use limiter_core::strategy::TokenBucket;
/// use limiter_core::{Limiter, Options, Policy, Request};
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
/// # Ok::<(), limiter_core::Error>(())
/// ```
pub struct Limiter {
    catalog: RwLock<Arc<CatalogSnapshot>>,
    /// Held for the whole of a change to the catalog.
    changing: Mutex<()>,
    watchers: Mutex<Vec<Weak<dyn CatalogWatcher>>>,
    clock: Arc<Timekeeper>,
    memory: Arc<Memory>,
    known_options: KnownOptions,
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
    /// A limiter whose `default` policy has the built-in strategy `name`. The values of its `config` are
    /// numbers, or text as on the command line.
    ///
    /// ```
    /// let limiter = limiter_core::Limiter::new("calendar-window", [("limit", "1000"), ("period", "month")])?;
    /// assert_eq!(limiter.allow("acme", None)?.remaining, 999);
    /// # Ok::<(), limiter_core::Error>(())
    /// ```
    pub fn new<'a>(
        name: &str,
        config: impl IntoIterator<Item = (&'a str, impl Into<ConfigValue<'a>>)>,
    ) -> Result<Self, Error> {
        let limiter = Self::with_options(Options::default());
        limiter.use_strategy(name, config)?;
        Ok(limiter)
    }

    /// A limiter whose `default` policy has a strategy value, built in or your own.
    ///
    /// ```
    /// use limiter_core::{Limiter, strategy::TokenBucket};
    ///
    /// let limiter = Limiter::with_strategy(TokenBucket::new(10.0, 0.5)?, Default::default());
    /// assert_eq!(limiter.allow("alice", None)?.remaining, 9);
    /// # Ok::<(), limiter_core::Error>(())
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
        let clock = Arc::new(Timekeeper::new(options.clock.clone()));
        Self {
            catalog: RwLock::default(),
            changing: Mutex::default(),
            watchers: Mutex::default(),
            memory: Arc::new(Memory::new(&options, clock.clone())),
            clock,
            known_options: KnownOptions::of(&options.registry),
            options,
        }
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

    /// The number of keys held, including any that have expired and wait to be swept. It leaves out usage that
    /// is set aside.
    pub fn key_count(&self) -> usize {
        self.memory.key_count()
    }

    /// The bytes that keys, their usage and request ids take.
    pub fn memory_used(&self) -> usize {
        self.memory.bytes_used()
    }
}

#[doc(hidden)]
impl Limiter {
    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn now(&self) -> Micros {
        self.clock.read().time
    }

    /// The time to step a key at, outside memory.
    pub fn step_time(&self) -> Now {
        self.memory.step_time(self.clock.read())
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    pub(crate) fn known_options(&self) -> &KnownOptions {
        &self.known_options
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Limiter").field("keys", &self.key_count()).finish_non_exhaustive()
    }
}
