//! The types of configuration fields that Clathra does not implement.

use clathra_manifest::error::Result;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::errors::refusal;

/// A field that has no effect.
pub type Ignored = IgnoredAny;

/// A field that must be absent or empty. It holds whether it is not.
#[derive(Clone, Copy, Default)]
pub struct Refused(pub bool);

impl<'de> Deserialize<'de> for Refused {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        fn says_something(value: &Value) -> bool {
            match value {
                Value::Null | Value::Bool(false) => false,
                Value::Bool(true) => true,
                Value::Number(number) => number.as_u64() != Some(0),
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => {
                    fields.values().any(|it| it.is_object() || says_something(it))
                }
            }
        }
        Value::deserialize(from).map(|value| Self(says_something(&value)))
    }
}

/// Fails for the first of these fields that is set.
pub fn refuse(fields: &[(&str, Refused)]) -> Result<()> {
    match fields.iter().find(|(_, field)| field.0) {
        Some((name, _)) => Err(refusal(name, "is set, and Clathra does not implement it")),
        None => Ok(()),
    }
}
