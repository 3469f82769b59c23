//! Parsers of option values that several commands share.

use std::ffi::OsStr;

use clap::builder::{OsStringValueParser, TypedValueParser};

/// A parser for a value that need not be UTF-8.
pub fn bytes<T: Clone + Send + Sync + 'static>(
    parse: fn(&OsStr) -> Result<T, &'static str>,
) -> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(move |text| parse(&text))
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_plain && (1..=64).contains(&text.len()) {
        return Ok(text.into());
    }
    Err("a name is up to 64 letters, digits, or any of `_-.`")
}
