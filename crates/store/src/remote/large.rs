//! Large values, such as a long sliding log or many leases, which would be slow to send and to decode on every call.
//!
//! Such a value is a snapshot with a log of the effects since, which grows at its end. Protobuf reads fields that are
//! appended to a message as part of it, so the record is still a [`StoredUsage`], with the fields of a [`Tail`] too.
//! Each piece ends with its write's token. So a daemon that finds its token where its copy ends needs only the rest.
//!
//! No script steps on a large value, so daemons take turns on it.

use std::sync::Arc;

use limiter_core::rule::{DecodedUsage, Values};
use limiter_core::step::{Effect, StoredUsage, When};
use limiter_core::strategy::Moment;
use limiter_core::tier_name::TierName;
use limiter_core::{LeaseId, Micros, Rule};
use prost::Message;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::value::{HEADER, Token};
use super::{Contents, StoredValue, Write};

/// About 170 leases, or 1,000 entries of a log.
pub(crate) const LARGE_BYTES: usize = 4096;
/// The memory for the values that are kept decoded, each of which takes up to this multiple of its stored size.
const MAX_BYTES: u64 = 64 << 20;
const DECODED_MULTIPLE: u64 = 8;

#[derive(Clone, PartialEq, prost::Message)]
struct Tail {
    #[prost(message, optional, tag = 6)]
    snapshot: Option<Snapshot>,
    #[prost(message, repeated, tag = 7)]
    effects: Vec<LoggedEffect>,
    /// It has the last tag here, so that it is written last.
    #[prost(fixed64, required, tag = 8)]
    token: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Snapshot {
    /// Those of the rule that the effects are applied under, in the order of its config.
    #[prost(double, repeated, tag = 1)]
    numbers: Vec<f64>,
    /// When the store drops the value, since appending does not move that.
    #[prost(uint64, tag = 2)]
    kept_until_micros: u64,
    /// The length past which a new snapshot is written.
    #[prost(uint64, tag = 3)]
    most_bytes: u64,
}

/// An [`Effect`], with its times in microseconds.
#[derive(Clone, PartialEq, prost::Message)]
struct LoggedEffect {
    #[prost(enumeration = "Kind", tag = 1)]
    kind: i32,
    #[prost(uint64, tag = 2)]
    cost: u64,
    #[prost(fixed64, tag = 3)]
    lease_id: u64,
    #[prost(uint64, tag = 4)]
    last: u64,
    #[prost(uint64, tag = 5)]
    now: u64,
    #[prost(bool, tag = 6)]
    by_clock: bool,
    /// A count's `forget_at`, a renewal's `kept_from`, or a refund's `charged_at`.
    #[prost(uint64, optional, tag = 7)]
    time: Option<u64>,
    #[prost(string, tag = 8)]
    tier: String,
}

#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)]
enum Kind {
    Count = 0,
    Refund = 1,
    Renew = 2,
    Release = 3,
}

/// The large values that were last decided on, decoded.
pub(crate) struct LargeKeys(Cache<Arc<str>, Decoded, Bytes>);

struct Decoded {
    usage: Box<dyn DecodedUsage>,
    rule: Rule,
    snapshot: Snapshot,
    /// The length of the value that this is, and the token that it ends with.
    length: usize,
    token: Token,
}

/// The effects that one attempt adds to a large value.
pub(super) struct Appending {
    rule: Rule,
    snapshot: Snapshot,
    effects: Vec<LoggedEffect>,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Arc<str>, Decoded> for Bytes {
    fn weight(&self, _: &Arc<str>, decoded: &Decoded) -> u64 {
        (DECODED_MULTIPLE * decoded.length as u64).min(MAX_BYTES / 2)
    }
}

pub(super) fn is_appendable(value: &StoredValue) -> bool {
    value.0.len() >= LARGE_BYTES
        && value.contents().is_some_and(|it| it.record.ends_with(&it.token))
}

/// The usage in a `value` that is appendable.
pub(super) fn decode(value: &StoredValue, rule: &Rule) -> Option<Box<dyn DecodedUsage>> {
    Decoded::new(value, rule).map(|it| it.usage)
}

/// Makes the `record` of `usage` a snapshot, if it is large and so was the value `before`, which a script may else have
/// stepped on. Returns how long the store must then keep it.
pub(super) fn make_appendable(
    record: &mut Vec<u8>,
    before: Option<&StoredValue>,
    usage: &dyn DecodedUsage,
    rule: &Rule,
    token: Token,
) -> Option<Micros> {
    if record.len().min(before?.0.len()) < LARGE_BYTES || usage.copy().is_none() {
        return None;
    }
    let kept_until = usage.forget_at() + rule.window();
    let snapshot = Snapshot {
        numbers: rule.config().map(|(_, number)| number).collect(),
        kept_until_micros: kept_until.get(),
        most_bytes: record.len() as u64 * 3 / 2,
    };
    record.extend(
        Tail { snapshot: Some(snapshot), effects: Vec::new(), token: u64::from_le_bytes(token) }
            .encode_to_vec(),
    );
    Some(kept_until)
}

impl Default for LargeKeys {
    fn default() -> Self {
        Self(Cache::with_weighter(MAX_BYTES, Bytes))
    }
}

impl LargeKeys {
    /// A copy of the usage in a `value` that is appendable, since the attempt may be lost. Copying takes a small part of
    /// the time that decoding does.
    pub(super) fn open(
        &mut self,
        name: &Arc<str>,
        value: &StoredValue,
        rule: &Rule,
    ) -> Option<(Box<dyn DecodedUsage>, Appending)> {
        let known = self.0.remove(name).and_then(|(_, it)| it.caught_up_with(value));
        let decoded = known.or_else(|| Decoded::new(value, rule))?;
        let appending = Appending {
            rule: decoded.rule.clone(),
            snapshot: decoded.snapshot.clone(),
            effects: Vec::new(),
        };
        let usage = decoded.usage.copy()?;
        self.0.insert(name.clone(), decoded);
        Some((usage, appending))
    }
}

impl Decoded {
    fn new(value: &StoredValue, rule: &Rule) -> Option<Self> {
        let Contents { token, record, .. } = value.contents()?;
        let Tail { snapshot, effects, .. } = Tail::decode(record).ok()?;
        let (snapshot, usage) =
            (snapshot?, rule.decode_usage(Some(&StoredUsage::decode(record).ok()?)).ok()?);
        let numbers = rule.config().map(|(name, _)| name).zip(snapshot.numbers.iter().copied());
        let own_rule = rule.varied(&Values::new(numbers, [])).ok()?;
        let rule = if own_rule == *rule { rule.clone() } else { own_rule };
        Self { usage, rule, snapshot, length: value.0.len(), token }.with(&effects)
    }

    /// There is nothing unless `value` has grown from the one that this is.
    fn caught_up_with(self, value: &StoredValue) -> Option<Self> {
        let more = value.0.get(self.length - self.token.len()..)?.strip_prefix(&self.token)?;
        let (effects, token) = (Tail::decode(more).ok()?.effects, value.contents()?.token);
        Self { length: value.0.len(), token, ..self }.with(&effects)
    }

    fn with(mut self, effects: &[LoggedEffect]) -> Option<Self> {
        for effect in effects {
            self.usage.apply(&self.rule, effect.read()?);
        }
        Some(self)
    }
}

impl Appending {
    /// Returns whether the `effect` can be logged.
    pub(super) fn add(&mut self, rule: &Rule, effect: Effect) -> bool {
        let logged = LoggedEffect::of(effect).filter(|_| *rule == self.rule);
        logged.map(|it| self.effects.push(it)).is_some()
    }

    /// What adds the effects to the value `before`, unless it is time for a new snapshot.
    pub(super) fn write(
        &self,
        before: &StoredValue,
        forget_at: Micros,
        token: Token,
    ) -> Option<Write> {
        if self.effects.is_empty() {
            return Some(Write::Nothing);
        }
        let more = Tail {
            snapshot: None,
            effects: self.effects.clone(),
            token: u64::from_le_bytes(token),
        }
        .encode_to_vec();
        let fits = (before.0.len() + more.len() - HEADER) as u64 <= self.snapshot.most_bytes
            && forget_at.get() <= self.snapshot.kept_until_micros;
        let header = StoredValue::new(Contents { token, forget_at, record: &[] });
        fits.then(|| Write::Append { value: before.appended(&header.0, &more) })
    }
}

impl LoggedEffect {
    fn of(effect: Effect) -> Option<Self> {
        let by_caller = |at| When { at, by_clock: false };
        let (kind, cost, lease, when, time) = match effect {
            Effect::Count { cost, lease, as_new: false, when, forget_at, .. } => {
                (Kind::Count, cost, lease, when, Some(forget_at))
            }
            Effect::Refund { cost, at, charged_at } => {
                (Kind::Refund, cost, None, by_caller(at), charged_at)
            }
            Effect::Renew { lease, cost, when, kept_from } => {
                (Kind::Renew, cost, Some(lease), when, Some(kept_from))
            }
            Effect::Release { lease } => (
                Kind::Release,
                0,
                Some(lease),
                by_caller(Moment::new(Micros::ZERO, Micros::ZERO)),
                None,
            ),
            _ => return None,
        };
        Some(Self {
            kind: kind.into(),
            cost,
            lease_id: lease.map_or(0, LeaseId::bits),
            last: when.at.last.get(),
            now: when.at.now.get(),
            by_clock: when.by_clock,
            time: time.map(Micros::get),
            tier: if let Effect::Count { tier, .. } = effect {
                tier.text().into()
            } else {
                String::new()
            },
        })
    }

    fn read(&self) -> Option<Effect> {
        let (cost, lease, time) =
            (self.cost, LeaseId::from_bits(self.lease_id), self.time.map(Micros::new));
        let when = When {
            at: Moment::new(Micros::new(self.last), Micros::new(self.now)),
            by_clock: self.by_clock,
        };
        Some(match Kind::try_from(self.kind).ok()? {
            Kind::Count => Effect::Count {
                cost,
                lease,
                as_new: false,
                when,
                forget_at: time?,
                tier: TierName::new(&self.tier),
            },
            Kind::Refund => Effect::Refund { cost, at: when.at, charged_at: time },
            Kind::Renew => Effect::Renew { lease: lease?, cost, when, kept_from: time? },
            Kind::Release => Effect::Release { lease: lease? },
        })
    }
}
