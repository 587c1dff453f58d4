//! What each rule has decided, and what matched no rule. Only the files' text becomes a label.
//!
//! Each thread counts into a tally of its own, and a scrape adds the tallies up.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use limiter_core::policy::Scope;
use limiter_store::plumbing::log_throttle::LogThrottle;
use parking_lot::Mutex;

use super::proto::rate_limit_descriptor::Entry;
use super::shown::quoted;
use super::tree::{Domain, Domains, Id, Miss};
use super::verdict::{Outcome, Verdict};
use super::{Behaviour, Rules};
use crate::observe::Output;

const LOG_EVERY: Duration = Duration::from_secs(60);
/// With more rules than this, only those that have been hit get series.
const MAX_IDLE_RULES: usize = 10_000;
/// The `rule` label of the limits that descriptors bring with them.
const OWN_LIMIT: &str = "(own limit)";

const FAMILIES: [(&str, &str); 4] = [
    ("envoy_rule_hits", "Hits that matched the rule."),
    ("envoy_rule_over_limit", "Hits that were over its limit, shadowed or not."),
    ("envoy_rule_near_limit", "Hits that were within its limit, but past 80% of it."),
    ("envoy_rule_shadowed", "Hits over its limit that a shadow mode let pass."),
];

/// A count for each of `FAMILIES`.
type Hits = [u64; FAMILIES.len()];

#[derive(Default)]
pub(super) struct Metrics {
    tallies: Mutex<Vec<Arc<Mutex<Tally>>>>,
    unknown_domain_log: LogThrottle,
}

#[derive(Default)]
pub(super) struct Tally {
    by_rule: HashMap<Id, Hits>,
    /// By domain.
    unmatched: HashMap<Id, u64>,
    unknown_domain: u64,
}

impl Metrics {
    pub(super) fn new_tally(&self) -> Arc<Mutex<Tally>> {
        self.tallies.lock().push_mut(Arc::default()).clone()
    }

    pub(super) fn unknown_domain(&self, tally: &Mutex<Tally>, domains: &Domains, name: &[u8]) {
        tally.lock().unknown_domain += 1;
        if self.unknown_domain_log.is_due(LOG_EVERY) {
            let cause = domains.describe_unknown(name, &Scope::everything());
            tracing::warn!("Envoy's request is not limited: {cause}");
        }
    }

    /// Drops the counts of rules that are gone, so that they do not pile up.
    pub(super) fn keep_only(&self, domains: &Domains) {
        let mut ids = HashSet::default();
        for domain in domains.0.values() {
            ids.insert(domain.id);
            domain.each_rule(|_, node, _| _ = ids.insert(node.id));
        }
        for tally in self.tallies.lock().iter() {
            let mut tally = tally.lock();
            tally.by_rule.retain(|id, _| ids.contains(id));
            tally.unmatched.retain(|id, _| ids.contains(id));
        }
    }

    fn sum(&self) -> Tally {
        let mut sum = Tally::default();
        for tally in self.tallies.lock().iter() {
            let tally = tally.lock();
            tally.by_rule.iter().for_each(|(id, it)| add(sum.by_rule.entry(*id).or_default(), *it));
            tally
                .unmatched
                .iter()
                .for_each(|(id, it)| *sum.unmatched.entry(*id).or_default() += it);
            sum.unknown_domain += tally.unknown_domain;
        }
        sum
    }
}

/// Counts a descriptor that matched no rule. Its values stay out of the log, since they can be secrets.
pub(super) fn unmatched(tally: &Mutex<Tally>, domain: &Domain, entries: &[Entry], miss: Miss) {
    *tally.lock().unmatched.entry(domain.id).or_default() += 1;
    if domain.unmatched_log.is_due(LOG_EVERY) {
        let keys: Vec<_> = entries.iter().take(8).map(|entry| quoted(&entry.key)).collect();
        tracing::warn!(
            "no rule of the domain {} limits Envoy's descriptor with the keys [{}]: {}",
            quoted(domain.name.as_bytes()),
            keys.join(", "),
            miss.describe(entries),
        );
    }
}

impl Tally {
    pub(super) fn add(&mut self, outcomes: &[Outcome], behaviour: &Behaviour) {
        for outcome in outcomes {
            let (check, hits) = match outcome {
                Outcome::NoLimit => continue,
                Outcome::Unlimited(check) => (check, [check.hits, 0, 0, 0]),
                Outcome::Decided(verdict) => (&verdict.check, hits(verdict, behaviour)),
            };
            if !check.is_negative {
                add(self.by_rule.entry(check.id).or_default(), hits);
            }
        }
    }
}

/// As the original counts them: several hits at once can fall on both sides of a threshold.
fn hits(Verdict { check, decision, is_over, .. }: &Verdict, behaviour: &Behaviour) -> Hits {
    let within = match is_over {
        true => decision.counted_within_limit,
        false if decision.fits() => check.hits,
        false => 0,
    };
    let over = if *is_over { check.hits.saturating_sub(within) } else { 0 };
    let used = decision.limit.saturating_sub(decision.remaining);
    let near = within.min(used.saturating_sub(decision.limit.saturating_mul(4) / 5));
    let shadowed = if check.rule().is_shadow || behaviour.shadow { over } else { 0 };
    [check.hits, over, near, shadowed]
}

fn add(sums: &mut Hits, hits: Hits) {
    sums.iter_mut().zip(hits).for_each(|(sum, count)| *sum = sum.saturating_add(count));
}

impl Rules {
    pub(crate) fn export(&self, out: &mut Output) -> fmt::Result {
        let (sum, domains) = (self.metrics.sum(), self.domains.load_full());
        // Two paths can read alike, and a series must not be given twice.
        let mut rules = BTreeMap::<(&str, String), Hits>::new();
        for domain in domains.0.values() {
            let mut show = |path: &str, hits: Hits| {
                add(rules.entry((&domain.name, path.into())).or_default(), hits);
            };
            domain.each_rule(|path, it, _| {
                show(path, sum.by_rule.get(&it.id).map_or([0; 4], |it| *it))
            });
            sum.by_rule.get(&domain.id).into_iter().for_each(|hits| show(OWN_LIMIT, *hits));
        }
        if rules.len() > MAX_IDLE_RULES {
            rules.retain(|_, hits| *hits != Hits::default());
        }
        for (place, (name, help)) in FAMILIES.into_iter().enumerate() {
            let series = rules.iter().map(|((domain, path), hits)| {
                (vec![("domain", *domain), ("rule", &**path)], hits[place])
            });
            out.counters(name, help, series)?;
        }
        let unmatched = domains.0.values().map(|domain| {
            (vec![("domain", &*domain.name)], sum.unmatched.get(&domain.id).map_or(0, |it| *it))
        });
        out.counters(
            "envoy_unmatched_descriptors",
            "Descriptors that matched no rule.",
            unmatched,
        )?;
        let help = "Requests for a domain that no file has.";
        out.counter("envoy_unknown_domain_requests", help, sum.unknown_domain)
    }
}
