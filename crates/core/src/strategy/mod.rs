//! The algorithms, and the trait that a new one implements.
//!
//! An [`Algorithm`] is pure. It sees its config, one key's state, the time and a cost; keys, locks,
//! clocks, batches, overrides and storage are somebody else's job.

mod billing;
mod blocking;
mod bucket;
mod calendar_window;
mod concurrency;
mod config;
mod fixed_window;
mod leaky_bucket;
mod leasing;
mod lending;
mod lockout;
mod rate;
mod script;
mod sliding_window_counter;
mod sliding_window_log;
mod text_option;
mod time;
mod token_bucket;
mod window;

pub use billing::Period;
pub(crate) use billing::{Billing, Statement};
#[doc(hidden)]
pub use billing::{Books, Total};
pub(crate) use blocking::Blocking;
pub use calendar_window::CalendarWindow;
pub use concurrency::Concurrency;
pub(crate) use config::MAX_OPTION_BYTES;
pub use config::{Config, ConfigError};
#[doc(hidden)]
pub use config::{ConfigNames, MAX_COUNT, spells};
pub use fixed_window::FixedWindow;
pub use leaky_bucket::LeakyBucket;
pub(crate) use leasing::Leasing;
pub use leasing::{Lease, LeaseId, NotALeaseId};
#[doc(hidden)]
pub use lending::Lending;
pub use lockout::Lockout;
pub(crate) use rate::quotient;
pub(crate) use script::Script;
use serde::{Serialize, de::DeserializeOwned};
pub use sliding_window_counter::SlidingWindowCounter;
pub use sliding_window_log::SlidingWindowLog;
pub use text_option::TextOption;
pub use time::{Micros, TimeError};
pub use token_bucket::TokenBucket;

/// The one list of built-in algorithms.
#[doc(hidden)]
pub fn add_built_in(list: &mut impl AlgorithmList) {
    list.add::<CalendarWindow>();
    list.add::<Concurrency>();
    list.add::<FixedWindow>();
    list.add::<LeakyBucket>();
    list.add::<Lockout>();
    list.add::<SlidingWindowCounter>();
    list.add::<SlidingWindowLog>();
    list.add::<TokenBucket>();
}

/// Something that is handed each algorithm in turn, as a type.
#[doc(hidden)]
pub trait AlgorithmList {
    fn add<A: Algorithm>(&mut self);
}

/// A rate-limiting algorithm with its numbers filled in.
pub trait Algorithm: Sized + Send + Sync + 'static {
    /// The name that operators pick it by.
    const NAME: &'static str;
    /// One sentence for `ListStrategies`.
    const DESCRIPTION: &'static str;
    /// The numbers that a config must give, in camelCase. Each is also accepted in snake_case.
    ///
    /// In files and on the command line, one whose name ends in `PerSec` may be written as a rate,
    /// such as `100/min`, and any other that ends in `Sec` as a time, such as `15m`.
    const PARAMETERS: &'static [&'static str];
    /// The numbers that a config may leave out, with their defaults.
    const OPTIONAL_PARAMETERS: &'static [(&'static str, f64)] = &[];
    /// The part of its config that is text.
    const OPTIONS: &'static [TextOption] = &[];
    /// Whether it hands out time slots. Such an algorithm refuses refunds.
    const PACES: bool = false;
    /// Whether its limit is only a cap, with no say in how usage is counted. The most that a key ever used is
    /// then the least limit that never denies it, which `simulate` can find in one pass.
    #[doc(hidden)]
    const LIMIT_ONLY_CAPS: bool = false;
    /// Its counting in Lua, for a shared store. Only built-in algorithms can have this.
    #[doc(hidden)]
    const SCRIPT: Option<Script<Self>> = None;

    /// What one key has used; the default is a new key.
    ///
    /// It must keep its meaning under every config with the same [`usage_tag`](Self::usage_tag).
    /// Its serialized form is stored in state folders and in Redis, so that form must not change.
    type State: Default + Send + Serialize + DeserializeOwned;

    /// Checks the values of a config that holds exactly the names above.
    fn from_config(config: &Config) -> Result<Self, ConfigError>;

    /// The numbers in use, in the order of [`PARAMETERS`](Self::PARAMETERS) and then of
    /// [`OPTIONAL_PARAMETERS`](Self::OPTIONAL_PARAMETERS).
    fn config(&self) -> Vec<f64>;

    /// The optional numbers that have their defaults, and are left out when the rule is stored or a tier is laid
    /// over it. One whose default follows other numbers must be.
    #[doc(hidden)]
    fn derived_parameters(&self) -> &'static [&'static str] {
        &[]
    }

    /// The options in use, in the order of [`OPTIONS`](Self::OPTIONS).
    fn options(&self) -> Vec<String> {
        Vec::new()
    }

    /// The largest cost that can ever be allowed at once.
    fn limit(&self) -> u64;

    /// The time over which [`limit`](Self::limit) applies.
    fn window(&self) -> Micros;

    /// The window of one key, for an algorithm whose windows differ in length.
    fn window_of(&self, _state: &Self::State, _at: Moment) -> Micros {
        self.window()
    }

    /// Usage carries over between two configs of this algorithm when their tags are equal.
    fn usage_tag(&self) -> u64 {
        0
    }

    /// Itself for a request that may fill a key only up to `ceiling`, which is at most [`limit`](Self::limit).
    /// Priorities need this. The default lowers the first of the [`PARAMETERS`](Self::PARAMETERS), and gives
    /// nothing unless that turns out to be the limit.
    fn with_ceiling(&self, ceiling: u64) -> Option<Self> {
        let (names, mut numbers, options) =
            (ConfigNames::of::<Self>(), self.config(), self.options());
        *numbers.first_mut()? = ceiling as f64;
        let options = names.options.iter().zip(&options).map(|(it, value)| (it.name, &**value));
        let numbers = names.numbers().zip(numbers).map(|(name, it)| (name as &str, it));
        let lowered = Self::from_config(&names.parse(numbers, options).ok()?);
        lowered.ok().filter(|it| it.limit() == ceiling && it.usage_tag() == self.usage_tag())
    }

    /// Itself, if it blocks keys. Only built-in algorithms can.
    #[doc(hidden)]
    fn blocking(&self) -> Option<&dyn Blocking<Self::State>> {
        None
    }

    /// Itself, if it hands out leases. Only built-in algorithms can.
    #[doc(hidden)]
    fn leasing(&self) -> Option<&dyn Leasing<Self::State>> {
        None
    }

    /// Itself, if it keeps past periods and credit. Only built-in algorithms can.
    #[doc(hidden)]
    fn billing(&self) -> Option<&dyn Billing<Self::State>> {
        None
    }

    /// The terms for a loan that lasts at most `_longest`, if it lends. Only built-in algorithms can.
    #[doc(hidden)]
    fn lending(&self, _longest: Micros) -> Option<Lending<Self>> {
        None
    }

    /// Whether `cost`, which is at most [`limit`](Self::limit), fits on top of `state`.
    fn decide(&self, state: &Self::State, at: Moment, cost: u64) -> Fit;

    /// How the key would stand if `cost` were counted. With 0, how it stands now.
    fn standing(&self, state: &Self::State, at: Moment, cost: u64) -> Standing;

    /// Counts `cost`, which is above 0, whether or not it fits. `at.now` becomes the next `at.last`.
    fn commit(&self, state: &mut Self::State, at: Moment, cost: u64);

    /// Gives back up to `cost`, from the usage counted at `charged_at` or else from the newest.
    /// A refund does not move `at.last`.
    fn refund(&self, state: &mut Self::State, at: Moment, cost: u64, charged_at: Option<Micros>);

    /// What the key has used, rounded up. The default cannot tell how far a key is overdrawn.
    fn amount_used(&self, state: &Self::State, at: Moment) -> u64 {
        self.limit().saturating_sub(self.standing(state, at, 0).remaining)
    }

    /// When a cost of 1 would fit, after `cost` was counted and left nothing. The default tries that
    /// on a copy of `state`, which it makes by serializing.
    fn next_fit(&self, state: &Self::State, at: Moment, cost: u64) -> Fit {
        let copy = postcard::to_stdvec(state).and_then(|bytes| postcard::from_bytes(&bytes));
        next_fit_on(self, copy.unwrap_or_default(), at, cost)
    }

    /// How long an allowed request waits for its slot.
    fn delay(&self, _state: &Self::State, _at: Moment) -> Micros {
        Micros::ZERO
    }

    /// Replaces each Unix time that `state` holds by `moved(time)`, after the clock has stepped back
    /// a long way. A state that holds no times, and relies on [`Moment`], needs nothing here.
    fn move_times(_state: &mut Self::State, _moved: impl Fn(Micros) -> Micros) {}

    /// A copy of `state`, from an algorithm whose states can be large. A shared store then keeps their changes
    /// as a log, so that a call does not have to encode and send all of one.
    #[doc(hidden)]
    fn copy(_state: &Self::State) -> Option<Self::State> {
        None
    }

    /// The heap memory that `state` holds, for the memory cap.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }

    /// The heap memory that a [`commit`](Self::commit) would add.
    fn heap_growth(&self, _state: &Self::State, _at: Moment) -> usize {
        0
    }
}

/// [`Algorithm::next_fit`], given a `copy` of the state to count on.
fn next_fit_on<A: Algorithm>(rule: &A, mut copy: A::State, at: Moment, cost: u64) -> Fit {
    rule.commit(&mut copy, at, cost);
    rule.decide(&copy, Moment::new(at.now, at.now), 1)
}

/// When a decision is made. `now` is never before `last`: backwards time is already dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moment {
    /// The time of the key's last counted request; `now` for a new key.
    pub last: Micros,
    /// The time to decide at.
    pub now: Micros,
}

impl Moment {
    /// A moment at `now`, or at `last` if that is later.
    pub fn new(last: Micros, now: Micros) -> Self {
        Self { last, now: now.max(last) }
    }

    /// The time since the key's last counted request.
    pub fn elapsed(self) -> Micros {
        self.now - self.last
    }
}

/// When a cost fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fit {
    /// It fits now.
    Now,
    /// With no other traffic it fits exactly this much later, and no sooner.
    After(Micros),
}

/// What a key has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// The largest cost that fits.
    pub remaining: u64,
    /// The time until the key is the same as a new one, when it may be forgotten.
    pub reset_after: Micros,
}

impl Standing {
    /// A standing from its two parts.
    pub fn new(remaining: u64, reset_after: Micros) -> Self {
        Self { remaining, reset_after }
    }
}
