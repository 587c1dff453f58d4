//! The metrics, as Prometheus reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use limiter_store::Store;
use limiter_store::storage::Metric;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{Counts, LATENCY_BUCKETS, Observer};

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// Adds the metrics that one API keeps for itself.
type More = Box<dyn Fn(&mut Output) -> fmt::Result + Send + Sync>;

/// The OpenMetrics text of everything, as of now.
pub(crate) fn metrics(
    observer: &Arc<Observer>,
    store: &Store,
    more: More,
) -> Result<String, fmt::Error> {
    let (mut registry, mut out) = (Registry::with_prefix("limiterd"), String::new());
    let (observer, store) = (observer.clone(), store.clone());
    registry.register_collector(Box::new(Scrape { observer, store, more }));
    text::encode(&mut out, &registry).map(|()| out)
}

struct Scrape {
    observer: Arc<Observer>,
    store: Store,
    more: More,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = Output(encoder);
        self.decisions(&mut out)?;
        self.memory(&mut out)?;
        self.reloads(&mut out)?;
        self.store(&mut out)?;
        (self.more)(&mut out)
    }
}

impl Scrape {
    fn decisions(&self, out: &mut Output) -> fmt::Result {
        let snapshot = self.store.limiter.snapshot();
        let in_force = snapshot.catalog.policies.iter().chain(&snapshot.internal.policies);
        let mut policies: BTreeMap<_, _> = in_force
            .map(|(name, it)| (name.clone(), Counts::starting(it.settings().shadow)))
            .collect();
        let (mut unknown, mut invalid, mut nanos) = (0, 0, 0u64);
        let mut latency: Vec<_> =
            (0..LATENCY_BUCKETS).map(|it| (f64::from(1 << it) / 1e6, 0)).collect();
        latency.push((f64::INFINITY, 0));
        for tally in self.observer.tallies.lock().iter() {
            let tally = tally.lock();
            for (name, counts) in &tally.policies {
                policies.entry(name.clone()).or_default().add_all(counts);
            }
            latency.iter_mut().zip(tally.latency).for_each(|((_, sum), it)| *sum += it);
            (unknown, invalid) = (unknown + tally.unknown_policy, invalid + tally.invalid);
            nanos = nanos.wrapping_add(tally.latency_nanos);
        }

        let families = [
            ("decisions", "Decisions of enforcing policies."),
            (
                "shadow_decisions",
                "Decisions of shadow policies, with the reason they would have denied for.",
            ),
        ];
        for (shadow, (name, help)) in [false, true].into_iter().zip(families) {
            let series = policies.iter().flat_map(|(policy, counts)| {
                counts.series(shadow).map(|(allowed, reason, count)| {
                    (vec![("policy", &**policy), ("allowed", allowed), ("reason", reason)], count)
                })
            });
            out.counters(name, help, series)?;
        }
        let by_policy = |count: fn(&Counts) -> u64| {
            policies.iter().map(move |(name, it)| (vec![("policy", &**name)], count(it)))
        };
        let help = "Decisions made without the usual state.";
        out.counters("degraded_decisions", help, by_policy(|it| it.degraded))?;
        let help = "Decisions for keys that an access list exempts.";
        out.counters("exempt_decisions", help, by_policy(|it| it.exempt))?;
        let help = "Calls that repeated a request id, and so counted nothing.";
        out.counters("duplicate_requests", help, by_policy(|it| it.duplicates))?;
        let help = "Calls that named a tier which their policy does not have.";
        out.counters("unknown_tier_requests", help, by_policy(|it| it.unknown_tiers))?;
        out.counters("back_offs", "Calls of BackOff.", by_policy(|it| it.back_offs))?;
        let refused = [("unknown_policy", unknown), ("invalid", invalid)];
        let refused = refused.map(|(reason, count)| (vec![("reason", reason)], count));
        out.counters("refused_requests", "Requests that got no decision.", refused)?;
        out.counter(
            "unlogged_denials",
            "Denials beyond --log-denials.",
            self.observer.unlogged_denials(),
        )?;

        let help = "Time from reading a request to having its answer.";
        out.histogram("decision_duration_seconds", help, nanos as f64 / 1e9, &latency)
    }

    fn memory(&self, out: &mut Output) -> fmt::Result {
        let limiter = &self.store.limiter;
        let keys = BTreeMap::from_iter(limiter.memory().key_counts());
        let keys = keys.iter().map(|(name, count)| (vec![("policy", &**name)], *count as f64));
        out.gauges("keys", "Keys held in memory.", keys)?;
        let help =
            "Entries in all access lists, with those that have ended and wait to be removed.";
        out.gauge("access_entries", help, limiter.snapshot().catalog.access_count() as f64)?;
        let help = "The part of memory_bytes that request ids take.";
        out.gauge("request_id_bytes", help, limiter.memory().id_bytes() as f64)?;
        let help = "Calls that were refused because their request id did not fit in memory.";
        out.counter("request_ids_refused", help, limiter.memory().ids_refused())?;
        let help = "Keys in memory whose usage a change has set aside.";
        out.gauge("set_aside_keys", help, limiter.memory().set_aside_keys() as f64)?;
        let help = "Keys whose usage was set aside, and then dropped to make room.";
        out.counter("set_aside_keys_dropped", help, limiter.memory().set_aside_keys_dropped())?;
        out.gauge(
            "memory_bytes",
            "Bytes that keys, their usage and request ids take.",
            limiter.memory_used() as f64,
        )?;
        out.gauge(
            "memory_limit_bytes",
            "The value of --max-memory.",
            limiter.options().max_memory as f64,
        )
    }

    fn reloads(&self, out: &mut Output) -> fmt::Result {
        let reloads = self.observer.reloads.lock().clone();
        let each = || reloads.iter().map(|(what, it)| (vec![("file", *what)], *it));
        out.counters("reloads", "Files reloaded.", each().map(|(file, it)| (file, it.done)))?;
        let failed = each().map(|(file, it)| (file, it.failed));
        out.counters("reload_failures", "Reloads that failed, and changed nothing.", failed)?;
        let failing = each().map(|(file, it)| (file, f64::from(it.failing)));
        out.gauges("reload_failing", "1 while the latest reload has failed.", failing)
    }

    fn store(&self, out: &mut Output) -> fmt::Result {
        self.store.upkeep.metrics().into_iter().try_for_each(|metric| match metric {
            Metric::Counter(name, help, value) => out.counter(name, help, value),
            Metric::Gauge(name, help, value) => out.gauge(name, help, value),
        })
    }
}

pub(crate) struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    pub(crate) fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    /// Each of the `buckets` is an upper bound, and the count that lies between that and the one before.
    pub(crate) fn histogram(
        &mut self,
        name: &str,
        help: &str,
        sum: f64,
        buckets: &[(f64, u64)],
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(
            sum,
            buckets.iter().map(|(_, count)| count).sum(),
            buckets,
            None,
        )
    }

    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    pub(crate) fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub(crate) fn gauges<'a>(
        &mut self,
        name: &str,
        help: &str,
        mut series: impl Iterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }
}
