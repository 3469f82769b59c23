//! The state of a conversion: the request so far, and the notes for the user.

use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::paths::{join, normalize};
use clathra_manifest::request::Request;

use crate::keys::{Item, Keys};
use crate::reasons;

pub struct Converter {
    /// Where Gramine would be run, and so where its relative URIs start.
    pub base: PathBuf,
    /// From the new manifest to `base`.
    pub relative_path: PathBuf,
    /// Whether this host can keep a read-only mount inside a writable one.
    pub has_namespaces: bool,
    pub request: Request,
    pub notes: Vec<String>,
}

impl Converter {
    pub fn report_unconverted(&mut self, keys: Keys<'_>) {
        for key in keys.into_names(|name| reasons::of(name).is_some()) {
            self.left_out(&key, reasons::of(&key).unwrap_or(reasons::UNKNOWN));
        }
    }

    /// The absolute host path of a `file:` URI, or nothing for a device.
    pub fn host_path(&self, uri: &Item<'_>) -> Result<Option<PathBuf>> {
        match uri.string()?.split_once(':') {
            Some(("file", path)) => Ok(Some(normalize(&self.base.join(path)))),
            Some(("dev", _)) => Ok(None),
            _ => Err(uri.refuse("a URI that starts with `file:`")),
        }
    }

    /// A host path as the new manifest has it. What is in `base` moves with the manifest.
    pub fn written(&self, host: &Path) -> PathBuf {
        match host.strip_prefix(&self.base).map(|rest| join(&self.relative_path, rest)) {
            Ok(path) if path.as_os_str().is_empty() => ".".into(),
            Ok(path) => path,
            Err(_) => host.into(),
        }
    }

    pub fn granted(&mut self, what: &str) {
        self.notes.push(format!("granted: {what}"));
    }

    /// For a key whose counterpart is not exact.
    pub fn changed(&mut self, key: &str, how: &str) {
        self.notes.push(format!("changed: {key}: {how}"));
    }

    pub fn left_out(&mut self, key: &str, why: &str) {
        self.notes.push(format!("left out: {key}: {why}"));
    }
}
