//! What came back, and how long it took.

use std::time::Duration;

use hdrhistogram::Histogram;
use limiter_client::{Decision, Reason};
use serde_json::{Map, Value, json};

use super::pace::Shot;

const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

pub(super) struct Tally {
    allowed: u64,
    denied: u64,
    degraded: u64,
    estimated: u64,
    /// Answers that were not verdicts, such as for an unknown policy.
    refused: u64,
    nanos: Histogram<u64>,
}

impl Tally {
    pub(super) fn new() -> anyhow::Result<Self> {
        let nanos = Histogram::new_with_max(3_600_000_000_000, 3)?;
        Ok(Self { allowed: 0, denied: 0, degraded: 0, estimated: 0, refused: 0, nanos })
    }

    pub(super) fn count(&mut self, decision: &Decision) {
        *match decision.reason {
            Some(Reason::UnknownPolicy | Reason::Invalid) => &mut self.refused,
            _ if decision.allowed => &mut self.allowed,
            _ => &mut self.denied,
        } += 1;
        self.degraded += u64::from(decision.degraded);
        self.estimated += u64::from(decision.estimated);
    }

    /// Each request of a shot is timed to the shot's last answer.
    pub(super) fn time(&mut self, shot: &Shot) {
        self.nanos.saturating_record_n(shot.due.elapsed().as_nanos() as u64, shot.size);
    }

    pub(super) fn report(&self, elapsed: Duration, unsent: u64) -> (String, Value) {
        let Self { allowed, denied, degraded, estimated, refused, .. } = *self;
        let (decisions, secs) = (allowed + denied, elapsed.as_secs_f64());
        let rate = (decisions as f64 / secs).round();
        let micros =
            QUANTILES.map(|(name, it)| (name, self.nanos.value_at_quantile(it) as f64 / 1e3));
        let mut text = format!(
            "{rate} decisions a second over {secs:.1}s: {allowed} allowed, {denied} denied\nlatency: {}",
            micros.map(|(name, micros)| format!("{name} {micros:.0}µs")).join(", ")
        );
        let remarks = [
            (estimated, "were decided without the store"),
            (degraded, "were degraded"),
            (refused, "got no verdict"),
            (unsent, "were never sent"),
        ];
        for (count, remark) in remarks.into_iter().filter(|(count, _)| *count > 0) {
            text += &format!("\n{count} requests {remark}");
        }
        let json = json!({
            "decisions_per_sec": rate,
            "seconds": secs,
            "allowed": allowed,
            "denied": denied,
            "degraded": degraded,
            "estimated": estimated,
            "refused": refused,
            "unsent": unsent,
            "latency_us": Map::from_iter(micros.map(|(name, micros)| (name.into(), micros.into()))),
        });
        (text, json)
    }
}
