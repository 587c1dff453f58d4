//! The limiter as a plain synchronous library: shards, policies and expiry.

mod admin;
pub(crate) mod batch;
mod budget;
mod call;
mod clock;
mod decide;
mod error;
mod keys;
mod object;
pub(crate) mod policy;
mod rule;
mod shard;
mod slot;
mod upkeep;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub(crate) use budget::Account;
pub(crate) use call::{Action, Call, DEFAULT_POLICY, MAX_KEY_BYTES, Need, Outcome};
pub use call::{Decision, Reason};
pub(crate) use call::{check_key, check_policy};
pub use clock::Clock;
pub(crate) use clock::SystemClock;
pub use error::Error;
pub(crate) use keys::Hashed;
pub(crate) use object::Strategy;
pub use rule::Registry;
pub(crate) use rule::Rule;
pub(crate) use slot::Times;
pub(crate) use upkeep::SavedKey;

use crate::strategy::Algorithm;
pub(crate) use crate::strategy::Micros;
use budget::Budget;
use policy::{Catalog, Change};
use shard::{SHARDS, Shard};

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
pub struct Limiter {
    shards: Box<[Shard; SHARDS]>,
    catalog: RwLock<Catalog>,
    /// Held from planning a change to applying it.
    admin: Mutex<()>,
    memory: Arc<Budget>,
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
    /// How long past its reset a key is kept, if it was last counted at a caller's own time.
    pub replay_grace: Micros,
    /// The bytes that keys and their usage may take.
    pub max_memory: usize,
    /// Whether a key that does not fit in memory is allowed.
    pub allow_when_full: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            registry: Registry::default(),
            clock: None,
            replay_grace: Micros::from_secs(3600),
            max_memory: 1 << 30,
            allow_when_full: false,
        }
    }
}

impl Limiter {
    /// A limiter with the built-in strategy `name`.
    pub fn new<'a>(
        name: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<Self, Error> {
        let limiter = Self::empty(Options::default());
        limiter.use_strategy(name, config)?;
        Ok(limiter)
    }

    /// A limiter with a strategy value, built in or your own.
    ///
    /// ```
    /// use limiterd::{Limiter, strategy::TokenBucket};
    ///
    /// let limiter = Limiter::with_strategy(TokenBucket::new(10.0, 0.5)?, Default::default());
    /// assert_eq!(limiter.allow("alice", None)?.remaining, 9);
    /// # Ok::<(), limiterd::Error>(())
    /// ```
    pub fn with_strategy<A: Algorithm>(strategy: A, options: Options) -> Self {
        let limiter = Self::empty(Options { registry: options.registry.with::<A>(), ..options });
        limiter.apply(vec![policy::create(DEFAULT_POLICY, Rule::new(strategy))]);
        limiter
    }

    pub(crate) fn empty(options: Options) -> Self {
        let limiter = Self {
            shards: Box::new(std::array::from_fn(|_| Shard::new())),
            catalog: RwLock::default(),
            admin: Mutex::default(),
            memory: Budget::new(options.max_memory),
            options,
        };
        // The system clock calibrates itself on first use, which must not happen under a lock.
        limiter.now();
        limiter
    }

    /// Decides one request of `key`, at the time `now` or, given `None`, by the clock.
    #[inline]
    pub fn allow(&self, key: &str, now: impl Into<Option<Micros>>) -> Result<Decision, Error> {
        self.run(&Call { now: now.into(), ..Call::allow(DEFAULT_POLICY, check_key(key)?) })
    }

    /// Switches to the strategy `name`, for all threads at once. Every key starts fresh.
    pub fn use_strategy<'a>(
        &self,
        name: &str,
        config: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        let rule = self.registry().rule(name, config)?;
        let change = Change::UseStrategy { policy: DEFAULT_POLICY.into(), rule, keep_usage: false };
        self.change(&change, |_| Ok(())).map(drop)
    }

    /// The number of keys held, including any that wait to be swept.
    pub fn key_count(&self) -> usize {
        self.catalog().key_counts().map(|(_, count)| count).sum()
    }

    /// The bytes that keys and their usage take.
    pub fn memory_used(&self) -> usize {
        self.memory.used()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.options.registry
    }

    #[inline]
    pub(crate) fn now(&self) -> Micros {
        self.options.clock.as_ref().map_or_else(|| SystemClock.now(), |clock| clock.now())
    }
}

impl std::fmt::Debug for Limiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Limiter").field("keys", &self.key_count()).finish_non_exhaustive()
    }
}
