//! Rules that come from a control plane. Each resource is turned into the items that its YAML would have, so the
//! two mean the same.

use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use limiter_core::rule::Registry;
use prost::Message;
use prost_types::Any;

use super::folder::Kind;
use super::scalar::Scalar;
use super::yaml::{Field, Item, Value};
use super::{Load, Loaded, Switches};
use crate::envoy::shown::quoted;
use crate::envoy::unit::Unit;

pub(in crate::envoy) const RESOURCE_TYPE: &str =
    "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// This and the messages in it have the field numbers of go-control-plane's `ratelimit` module, v0.1.0.
#[derive(Message)]
struct Config {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    domain: String,
    #[prost(message, repeated, tag = 3)]
    descriptors: Vec<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
    #[prost(message, optional, tag = 3)]
    rate_limit: Option<RateLimit>,
    #[prost(message, repeated, tag = 4)]
    descriptors: Vec<Descriptor>,
    #[prost(bool, tag = 5)]
    shadow_mode: bool,
    /// It has no effect, since values never become labels.
    #[prost(bool, tag = 6)]
    detailed_metric: bool,
}

#[derive(Message)]
struct RateLimit {
    /// That release ends at a day. The longer units are taken to have the numbers of Envoy's own.
    #[prost(int32, tag = 1)]
    unit: i32,
    #[prost(uint32, tag = 2)]
    requests_per_unit: u32,
    #[prost(bool, tag = 3)]
    unlimited: bool,
    #[prost(string, tag = 4)]
    name: String,
    #[prost(message, repeated, tag = 5)]
    replaces: Vec<Replaced>,
}

#[derive(Message)]
struct Replaced {
    #[prost(string, tag = 1)]
    name: String,
}

/// Loads all of a snapshot's `resources`, or none.
pub(in crate::envoy) fn load_resources(
    resources: &[Any],
    switches: &Switches,
    registry: &Registry,
) -> anyhow::Result<Loaded> {
    let mut load = Load::new(switches, registry);
    for Any { type_url, value } in resources {
        ensure!(
            type_url == RESOURCE_TYPE,
            "a resource is of the type {}",
            quoted(type_url.as_bytes())
        );
        let config = Config::decode(&**value).context("a resource cannot be decoded")?;
        let added =
            load.add(Path::new(&format!("resource {}", config.name)), &Kind::Main, |notes| {
                if config.encoded_len() < value.len() {
                    notes.add(
                        0,
                        "it has fields that this version does not know, and they are ignored",
                    );
                }
                Ok(map([
                    ("domain", text(&config.domain)),
                    ("descriptors", list(&config.descriptors, descriptor)),
                ]))
            });
        added.map_err(|refusal| refusal.cause)?;
    }
    load.check_replaces();
    Ok(load.loaded)
}

fn descriptor(it: &Descriptor) -> Item {
    let fields = [
        ("key", text(&it.key)),
        ("value", text(&it.value)),
        ("shadow_mode", text(it.shadow_mode)),
        ("descriptors", list(&it.descriptors, descriptor)),
    ];
    map(fields.into_iter().chain(it.rate_limit.as_ref().map(|it| ("rate_limit", rate_limit(it)))))
}

fn rate_limit(it: &RateLimit) -> Item {
    let replaces = list(&it.replaces, |it| map([("name", text(&it.name))]));
    let fields =
        [("name", text(&it.name)), ("unlimited", text(it.unlimited)), ("replaces", replaces)];
    let unit = Unit::numbered(it.unit).map_or_else(|| text(it.unit), |unit| text(unit.name));
    let amount = [("unit", unit), ("requests_per_unit", text(it.requests_per_unit))];
    map(fields.into_iter().chain(amount.into_iter().filter(|_| !it.unlimited)))
}

fn text(value: impl ToString) -> Item {
    Item {
        line: 0,
        value: Value::Scalar(Scalar { text: Bytes::from(value.to_string()), is_bare: false }),
    }
}

fn list<T>(values: &[T], item: impl Fn(&T) -> Item) -> Item {
    Item { line: 0, value: Value::List(values.iter().map(item).collect()) }
}

fn map(fields: impl IntoIterator<Item = (&'static str, Item)>) -> Item {
    let fields =
        fields.into_iter().map(|(name, value)| Field { name: text(name), value, merged_at: None });
    Item { line: 0, value: Value::Map(fields.collect()) }
}
