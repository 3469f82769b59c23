//! Reads and parses JSON configuration files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::quantity::Size;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::errors::cannot;

/// For `config.json`, and for the files of `exec` and `update`.
pub const MAX_SIZE: u64 = 4 << 20;

/// What a file of configuration holds.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_from(File::open(path).map_err(cannot(format!("read {path:?}")))?, path)
}

pub fn read_from(source: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    source.take(MAX_SIZE + 1).read_to_end(&mut text).map_err(cannot(format!("read {path:?}")))?;
    if text.len() as u64 > MAX_SIZE {
        return Err(Error::new(format!("{path:?} is larger than {}", Size(MAX_SIZE))));
    }
    Ok(text)
}

/// Go, in which engines are written, has `null` for whatever is empty. So that counts as absent.
pub fn parse<T: DeserializeOwned>(text: &[u8], path: &Path) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            _ => {}
        }
    }
    let parsed = serde_json::from_slice(text).and_then(|mut value| {
        drop_nulls(&mut value);
        serde_json::from_value(value)
    });
    parsed.map_err(|error| Error::new(format!("cannot use {path:?}: {error}")))
}
