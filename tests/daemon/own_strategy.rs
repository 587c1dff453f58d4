//! A strategy from outside that has an optional number and options, and leaves the rest to the defaults.

use std::sync::Arc;

use limiterd::strategy::{Algorithm, Config, ConfigError, Fit, Moment, Standing, TextOption};
use limiterd::{Limiter, Micros, Options, Registry};
use tonic::Code;

use crate::embedded::serve;
use crate::support::*;

/// Allows `limit`, and more after a rest. The `room` is only a label.
pub(crate) struct Rested {
    limit: u64,
    rest: Micros,
    room: String,
}

impl Rested {
    fn used(&self, count: u64, at: Moment) -> u64 {
        if at.elapsed() < self.rest { count } else { 0 }
    }
}

impl Algorithm for Rested {
    const NAME: &str = "rested";
    const DESCRIPTION: &str = "";
    const PARAMETERS: &[&str] = &["limit"];
    const OPTIONAL_PARAMETERS: &[(&str, f64)] = &[("restSec", 30.0)];
    const OPTIONS: &[TextOption] =
        &[TextOption::new("room", "any").with_default("1").per_request(|_| Ok(()))];

    type State = u64;

    fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let (limit, rest) = (config.count("limit")?, config.duration("restSec")?);
        Ok(Self { limit, rest, room: config.option("room")?.into() })
    }

    fn config(&self) -> Vec<f64> {
        vec![self.limit as f64, self.rest.as_secs_f64()]
    }

    fn options(&self) -> Vec<String> {
        vec![self.room.clone()]
    }

    fn limit(&self) -> u64 {
        self.limit
    }

    fn window(&self) -> Micros {
        self.rest
    }

    fn decide(&self, count: &u64, at: Moment, cost: u64) -> Fit {
        let fits = self.used(*count, at) + cost <= self.limit;
        if fits { Fit::Now } else { Fit::After(self.rest - at.elapsed()) }
    }

    fn standing(&self, count: &u64, at: Moment, cost: u64) -> Standing {
        let reset_after = if cost > 0 { self.rest } else { self.rest - at.elapsed() };
        Standing::new(self.limit.saturating_sub(self.used(*count, at) + cost), reset_after)
    }

    fn commit(&self, count: &mut u64, at: Moment, cost: u64) {
        *count = self.used(*count, at) + cost;
    }

    fn refund(&self, _: &mut u64, _: Moment, _: u64, _: Option<Micros>) {}
}

#[tokio::test]
async fn it_has_defaults_tiers_and_a_requests_options() {
    let mut settings = Options::default();
    settings.registry = Registry::default().with::<Rested>();
    let rpc = serve(&Arc::new(Limiter::with_options(settings)));
    let listed =
        rpc.stub().list_strategies(pb::ListStrategiesRequest {}).await.unwrap().into_inner();
    let listed = listed.strategies.into_iter().find(|it| it.name == "rested").unwrap();
    assert_eq!(
        (listed.parameters, listed.optional_parameters),
        (vec!["limit".into()], rule(" restSec=30").1)
    );
    assert_eq!((listed.options[0].default_value(), listed.options[0].per_request), ("1", true));

    let refused = rpc.try_switch("", "rested rest_sec=5", false).await;
    assert_refused(refused, Code::InvalidArgument, "takes limit, and optionally restSec and room");
    rpc.switch("", "rested limit=3").await;
    rpc.set_tier("", "calm rest_sec=90").await.unwrap();
    let key =
        |now| ask("", "key").at(now).in_tier("calm").with("room", "attic").with("timeZone", "UTC");
    rpc.allow(key(0.0)).await;
    assert_eq!(rpc.allow(key(10.0).costing(2)).await.available_after_sec, Some(90.0));
    let seen = rpc.get_key(key(20.0)).await;
    assert_eq!((seen.used(), seen.retry_after_sec), (3, Some(80.0)));
    assert_eq!(
        (seen.config, seen.options),
        (rule(" limit=3 restSec=90").1, options(" room=attic"))
    );
}
