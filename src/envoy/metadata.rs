//! A response's dynamic metadata, in the original's shape: the request, and its rules' `metadata`.

use std::collections::btree_map::Entry::{Occupied, Vacant};

use prost_types::value::Kind;
use prost_types::{ListValue, Struct, Value};

use super::proto::{RateLimitDescriptor, RateLimitRequest};
use super::verdict::Outcome;

pub(super) fn of_call(request: &RateLimitRequest, outcomes: &[Outcome]) -> Struct {
    let mut merged = Struct::default();
    for passed in outcomes.iter().filter(|it| it.denial().is_none()).filter_map(Outcome::verdict) {
        merge(&mut merged, &passed.check.rule().metadata);
    }
    let descriptors = request.descriptors.iter().map(|it| Kind::StructValue(of_descriptor(it)));
    fields([
        ("domain", Some(text(&request.domain))),
        ("descriptors", Some(list(descriptors))),
        ("hitsAddend", (request.hits_addend != 0).then_some(number(request.hits_addend.into()))),
        ("metadata", (!merged.fields.is_empty()).then_some(Kind::StructValue(merged))),
    ])
}

fn of_descriptor(descriptor: &RateLimitDescriptor) -> Struct {
    let entries = descriptor.entries.iter().map(|it| text(&[&*it.key, b"=", &it.value].concat()));
    let limit = descriptor.limit.map(|limit| {
        let (count, unit) = (limit.requests_per_unit, limit.unit().as_str_name());
        Kind::StringValue(format!("requests_per_unit:{count} unit:{unit}"))
    });
    fields([
        ("entries", Some(list(entries))),
        ("limit", limit),
        ("hitsAddend", descriptor.hits_addend.map(number)),
    ])
}

/// The first value for a name stays, except that two maps are merged.
fn merge(into: &mut Struct, more: &Struct) {
    for (name, value) in &more.fields {
        match into.fields.entry(name.clone()) {
            Vacant(place) => _ = place.insert(value.clone()),
            Occupied(place) => {
                if let (Some(Kind::StructValue(into)), Some(Kind::StructValue(more))) =
                    (&mut place.into_mut().kind, &value.kind)
                {
                    merge(into, more);
                }
            }
        }
    }
}

fn fields<const N: usize>(fields: [(&str, Option<Kind>); N]) -> Struct {
    let given = fields.into_iter().filter_map(|(name, kind)| Some((name.into(), kind?.into())));
    Struct { fields: given.collect() }
}

pub(super) fn list(items: impl Iterator<Item = Kind>) -> Kind {
    Kind::ListValue(ListValue { values: items.map(Value::from).collect() })
}

/// Envoy would refuse a whole response for one string that is not UTF-8.
pub(super) fn text(bytes: &[u8]) -> Kind {
    Kind::StringValue(String::from_utf8_lossy(bytes).into())
}

fn number(count: u64) -> Kind {
    Kind::NumberValue(count as f64)
}
