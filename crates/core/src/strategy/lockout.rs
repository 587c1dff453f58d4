use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::window::{Window, admit};
use super::{
    Algorithm, Blocking, Config, ConfigError, Fit, Micros, Moment, Script, Standing, config,
    next_fit_on,
};

const DAY: Micros = Micros::from_secs(86_400);
const MAX_FACTOR: f64 = 1000.0;

/// A few tries and then a block, for passwords and codes.
///
/// A block denies even a cost of 0. A charge can start one, but a dry run cannot, nor can a cost above the limit.
/// When the numbers change, a running block keeps its end.
#[derive(Clone, Debug)]
pub struct Lockout {
    window: Window,
    first_block: Micros,
    factor: u64,
    /// The longest block, if the config gives it. Otherwise it follows `first_block`, which a tier may
    /// change.
    given_max_block: Option<Micros>,
    /// A priority's lower limit. Only the window's own starts a block, since that shuts out every priority.
    ceiling: Option<u64>,
}

/// The key's latest window, and the blocks before that one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tries {
    count: u64,
    opened_at: Micros,
    /// The end of the block that this window started, or zero if it has started none.
    blocked_until: Micros,
    earlier_blocks: u32,
    /// The end of the last of those.
    freed_at: Micros,
}

impl Lockout {
    /// The try that reaches `limit` within `window` of the first, or would pass it, starts a `block`.
    pub fn new(limit: u64, window: Duration, block: Duration) -> Result<Self, ConfigError> {
        Ok(Self {
            window: Window::new(limit, window)?,
            first_block: config::duration("blockSec", block.as_secs_f64())?,
            factor: 1,
            given_max_block: None,
            ceiling: None,
        })
    }

    /// Makes each block `factor` times as long as the one before, up to `max_block`. A key that stays
    /// out of blocks for `max_block` starts again from the first.
    pub fn growing(self, factor: u32, max_block: Duration) -> Result<Self, ConfigError> {
        let max_block = config::duration("maxBlockSec", max_block.as_secs_f64())?;
        Ok(Self { factor: check_factor(factor.into())?, given_max_block: Some(max_block), ..self })
    }

    fn max_block(&self) -> Micros {
        self.given_max_block.unwrap_or(self.first_block.max(DAY))
    }

    /// `tries` without what has ended by `now`.
    fn as_of(&self, mut tries: Tries, now: Micros) -> Tries {
        if now < tries.blocked_until {
            return tries;
        }
        if tries.blocked_until > Micros::ZERO {
            let earlier_blocks = tries.earlier_blocks.saturating_add(1);
            tries = Tries { earlier_blocks, freed_at: tries.blocked_until, ..Tries::default() };
        }
        if now >= self.window_end(&tries) {
            tries.count = 0;
        }
        if now >= tries.freed_at + self.max_block() {
            tries.earlier_blocks = 0;
        }
        tries
    }

    fn window_end(&self, tries: &Tries) -> Micros {
        tries.opened_at + self.window.length()
    }

    /// When a key with these up-to-date `tries` is the same as a new one.
    fn new_at(&self, tries: &Tries) -> Micros {
        // While blocks do not grow, there is no need to remember them.
        let remembered = |end| if self.factor > 1 { end + self.max_block() } else { end };
        if tries.blocked_until > Micros::ZERO {
            return remembered(tries.blocked_until);
        }
        let window = (tries.count > 0).then(|| self.window_end(tries));
        let blocks = (tries.earlier_blocks > 0).then(|| remembered(tries.freed_at));
        window.max(blocks).unwrap_or(Micros::ZERO)
    }
}

fn check_factor(factor: f64) -> Result<u64, ConfigError> {
    match (1.0..=MAX_FACTOR).contains(&factor) && factor.fract() == 0.0 {
        true => Ok(factor as u64),
        false => Err(ConfigError::invalid("factor", "a whole number from 1 to 1000", factor)),
    }
}

impl Blocking<Tries> for Lockout {
    fn blocked_for(&self, tries: &Tries, at: Moment) -> Option<Micros> {
        (at.now < tries.blocked_until).then(|| tries.blocked_until - at.now)
    }

    fn blocks_when_full(&self) -> bool {
        self.ceiling.is_none()
    }

    fn blocked(&self, tries: &Tries, at: Moment) -> Tries {
        let tries = self.as_of(*tries, at.now);
        let growth = self.factor.saturating_pow(tries.earlier_blocks);
        let block = Micros::new(self.first_block.get().saturating_mul(growth));
        Tries { blocked_until: at.now + block.min(self.max_block()), ..tries }
    }
}

impl Algorithm for Lockout {
    const NAME: &str = "lockout";
    const DESCRIPTION: &str = "Allows limit tries within windowSec of the first, and then blocks for blockSec; \
        each later block is factor times as long, up to maxBlockSec, whose default is never below blockSec.";
    const PARAMETERS: &[&str] = &["limit", "windowSec", "blockSec"];
    const OPTIONAL_PARAMETERS: &[(&str, f64)] = &[("factor", 1.0), ("maxBlockSec", 86_400.0)];
    const SCRIPT: Option<Script<Self>> = Some(Script {
        source: include_str!("lockout.lua"),
        numbers: |it, _| {
            let blocks = [it.first_block.get(), it.factor, it.max_block().get()];
            [it.window.script_numbers(), blocks.map(|number| number as f64).into()].concat()
        },
    });

    type State = Tries;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let max_block = config.is_given("maxBlockSec").then(|| config.duration("maxBlockSec"));
        Ok(Self {
            window: Window::from_config(config)?,
            first_block: config.duration("blockSec")?,
            factor: check_factor(config.number("factor")?)?,
            given_max_block: max_block.transpose()?,
            ceiling: None,
        })
    }

    fn config(&self) -> Vec<f64> {
        let (first, max) = (self.first_block.as_secs_f64(), self.max_block().as_secs_f64());
        [self.window.config(), vec![first, self.factor as f64, max]].concat()
    }

    fn derived_parameters(&self) -> &'static [&'static str] {
        if self.given_max_block.is_none() { &["maxBlockSec"] } else { &[] }
    }

    fn limit(&self) -> u64 {
        self.ceiling.unwrap_or(self.window.limit)
    }

    fn with_ceiling(&self, ceiling: u64) -> Option<Self> {
        Some(Self { ceiling: Some(ceiling), ..self.clone() })
    }

    fn window(&self) -> Micros {
        self.window.length()
    }

    fn blocking(&self) -> Option<&dyn Blocking<Tries>> {
        Some(self)
    }

    fn decide(&self, tries: &Tries, at: Moment, cost: u64) -> Fit {
        let tries = self.as_of(*tries, at.now);
        match self.blocked_for(&tries, at) {
            Some(rest) => Fit::After(rest),
            None => {
                admit(self.limit(), tries.count.into(), cost, || self.window_end(&tries) - at.now)
            }
        }
    }

    fn standing(&self, tries: &Tries, at: Moment, cost: u64) -> Standing {
        let mut tries = self.as_of(*tries, at.now);
        if cost > 0 {
            self.commit(&mut tries, at, cost);
        }
        let remaining = match self.blocked_for(&tries, at) {
            Some(_) => 0,
            None => self.limit().saturating_sub(tries.count),
        };
        Standing::new(remaining, self.new_at(&tries) - at.now)
    }

    fn commit(&self, tries: &mut Tries, at: Moment, cost: u64) {
        *tries = self.as_of(*tries, at.now);
        if tries.count == 0 {
            tries.opened_at = at.now;
        }
        tries.count = tries.count.saturating_add(cost);
        if tries.count >= self.window.limit && tries.blocked_until == Micros::ZERO {
            *tries = self.blocked(tries, at);
        }
    }

    fn refund(&self, tries: &mut Tries, at: Moment, cost: u64, charged_at: Option<Micros>) {
        let window = tries.opened_at..self.window_end(tries);
        let is_for_this_window = charged_at.map(|then| window.contains(&then));
        // A block is lifted only by naming a try that led to it.
        let acts = match self.blocked_for(tries, at) {
            Some(_) => is_for_this_window == Some(true),
            None => is_for_this_window != Some(false) && self.amount_used(tries, at) > 0,
        };
        if acts && cost > 0 {
            (tries.count, tries.blocked_until) = (tries.count.saturating_sub(cost), Micros::ZERO);
        }
    }

    fn amount_used(&self, tries: &Tries, at: Moment) -> u64 {
        self.as_of(*tries, at.now).count
    }

    fn next_fit(&self, tries: &Tries, at: Moment, cost: u64) -> Fit {
        next_fit_on(self, *tries, at, cost)
    }

    fn move_times(tries: &mut Tries, moved: impl Fn(Micros) -> Micros) {
        for time in [&mut tries.opened_at, &mut tries.blocked_until, &mut tries.freed_at] {
            *time = moved(*time);
        }
    }
}
