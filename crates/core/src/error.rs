//! Why a call or a change was refused.

use crate::strategy::ConfigError;
use crate::text::Quoted;

/// A refusal. Nothing was changed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A field is outside what is accepted.
    #[error("{field} {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The field's name.
        field: &'static str,
        /// What is accepted.
        problem: String,
    },
    /// No strategy has this name.
    #[error("unknown strategy {}{hint}; the strategies are {}", Quoted(name), known.join(", "))]
    #[non_exhaustive]
    UnknownStrategy {
        /// The name asked for.
        name: String,
        /// The names there are.
        known: Vec<&'static str>,
        /// A likely spelling, or nothing.
        hint: String,
    },
    /// The strategy refused its config.
    #[error("config: {0}")]
    Config(#[from] ConfigError),
    /// No policy has this name.
    #[error("unknown policy {}", Quoted(.0))]
    UnknownPolicy(String),
    /// This key has no override.
    #[error("no override for key {}", Quoted(.0))]
    UnknownOverride(String),
    /// Usage has no meaning under the new strategy or window.
    #[error(
        "usage cannot carry over to another strategy or window; leave out keep_usage to set it aside"
    )]
    CannotKeepUsage,
    /// The named strategy paces, and takes no refunds.
    #[error("{0} paces requests, so a refund would book one slot twice")]
    NoRefunds(&'static str),
    /// The key, or its request id, does not fit in memory.
    #[error("the key or its request id does not fit within --max-memory or the policy's max_keys")]
    MemoryFull,
    /// There would be more of something than the daemon holds.
    #[error("there can be at most {0} {1}")]
    TooMany(usize, &'static str),
    /// The state folder or the shared store failed.
    #[error("{0}")]
    Unavailable(String),
    /// The policy has no tier of this name.
    #[error("unknown tier {}", Quoted(.0))]
    UnknownTier(String),
    /// A change to a policy would leave one of its tiers with no meaning.
    #[error(
        "the tier {tier} of {policy} would no longer fit: {cause}; change or delete that tier first"
    )]
    #[non_exhaustive]
    TierDoesNotFit {
        /// The policy's name.
        policy: String,
        /// The tier's name.
        tier: String,
        /// What is wrong with the tier's config, laid over the policy's new one.
        cause: Box<ConfigError>,
    },
    /// The named strategy hands out leases, and takes no charges or refunds.
    #[error(
        "{0} holds each cost under a lease, so it takes no charge or refund; release the lease"
    )]
    OnlyLeases(&'static str),
    /// This key or range is on no access list of that policy.
    #[error("no access entry for {}", Quoted(.0))]
    UnknownAccess(String),
    /// Another daemon of the fleet could not read the change, since it lacks what is named here.
    #[error(
        "another running daemon could not read this change, since it does not know {0}; upgrade or stop that daemon first"
    )]
    NotReadByFleet(String),
    /// An update would change the policy's window or period.
    #[error(
        "an update cannot change windowSec or period, since usage would not carry over; use UseStrategy"
    )]
    ChangesShape,
    /// This policy has had no switch or deletion, or its last one erased what came before.
    #[error("the policy {} has no switch or deletion to undo", Quoted(.0))]
    NothingToUndo(String),
    /// One team would have more than its part of what the daemon holds.
    #[error("one team can have at most {0} {1}")]
    TooManyInTeam(usize, &'static str),
    /// The caller's token does not reach this far. Only a daemon gives this.
    #[error("{0}")]
    NotPermitted(String),
    /// The caller's token was removed while its call waited. Only a daemon gives this.
    #[error("{0}")]
    Unauthenticated(String),
    /// A daemon has stopped holding a call that waited, as at a shutdown. It is safe to resend.
    #[error("{0}")]
    Interrupted(String),
    /// A credit was for a policy that has not got `credits`. Only a daemon gives this, and the next four.
    #[error("the policy {} takes no credit; set credits = true in it", Quoted(.0))]
    TakesNoCredit(String),
    /// More credit was to be taken away than the key has, which is this much.
    #[error("the key has only {0} of credit to take away")]
    TooLittleCredit(u64),
    /// A change would put the credit of this policy's keys out of reach.
    #[error(
        "the policy {} has credits, so its usage cannot be set aside, by a switch, another period or key type, or a deletion; it can only be erased",
        Quoted(.0)
    )]
    HoldsCredit(String),
    /// An override would do that to one key.
    #[error(
        "the policy {} cannot have both credits and an override with another strategy or period",
        Quoted(.0)
    )]
    OverrideHidesCredit(String),
    /// This policy has `credits`, and the daemon's storage could lose them.
    #[error(
        "the policy {} has credits, which need --state-dir, or a --store that does not evict keys",
        Quoted(.0)
    )]
    CannotKeepCredit(String),
}

#[doc(hidden)]
impl Error {
    pub fn invalid(field: &'static str, problem: impl ToString) -> Self {
        Self::Invalid { field, problem: problem.to_string() }
    }

    pub fn cut_short(cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("the work was cut short: {cause}"))
    }

    /// Refuses a call that has the request id of an earlier one, but not its cost.
    pub(crate) fn same_cost(first: u64, cost: u64) -> Result<(), Self> {
        let problem = format_args!("was first sent with a cost of {first}, and now has {cost}");
        if first == cost { Ok(()) } else { Err(Self::invalid("request_id", problem)) }
    }

    /// Refuses a list that is too long.
    pub fn at_most(list: &'static str, limit: usize, got: usize) -> Result<(), Self> {
        match got <= limit {
            true => Ok(()),
            false => Err(Self::invalid(list, format_args!("must be at most {limit}, got {got}"))),
        }
    }
}
