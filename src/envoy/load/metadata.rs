//! Reads a descriptor's `metadata`, which may hold anything.

use prost_types::value::Kind;
use prost_types::{NullValue, Struct};

use super::fields::Fields;
use super::scalar::{Meaning, Scalar};
use super::yaml::{Field, Item, Value};
use crate::envoy::metadata::{list, text};

pub(super) fn read(descriptor: &Fields) -> Struct {
    let mut metadata = Struct::default();
    for layer in descriptor.layers("metadata").into_iter().rev() {
        match &layer.value {
            Value::Map(fields) => metadata.fields.extend(map(fields, as_written).fields),
            _ => descriptor.warn("metadata", "metadata is not a map, so it is ignored"),
        }
    }
    metadata
}

fn map(fields: &[Field], name: fn(&Scalar) -> String) -> Struct {
    let field = |it: &Field| Some((name(it.name.scalar()?), value(&it.value).into()));
    Struct { fields: fields.iter().filter_map(field).collect() }
}

fn value(item: &Item) -> Kind {
    match &item.value {
        Value::Map(fields) => Kind::StructValue(map(fields, as_understood)),
        Value::List(items) => list(items.iter().map(value)),
        Value::Scalar(scalar) => match scalar.meaning() {
            Meaning::Null => Kind::NullValue(NullValue::NullValue.into()),
            Meaning::Switch(is_on) => Kind::BoolValue(is_on),
            Meaning::Whole(number) => Kind::NumberValue(number as f64),
            Meaning::Fraction(number) => Kind::NumberValue(number),
            Meaning::Text => text(&scalar.text),
        },
    }
}

fn as_written(name: &Scalar) -> String {
    String::from_utf8_lossy(&name.text).into()
}

/// Below the top level, the original takes a name for a value and prints that: `on` becomes `true`.
fn as_understood(name: &Scalar) -> String {
    match name.meaning() {
        Meaning::Switch(is_on) => is_on.to_string(),
        Meaning::Whole(number) => number.to_string(),
        Meaning::Fraction(number) => number.to_string(),
        Meaning::Null | Meaning::Text => as_written(name),
    }
}
