//! Converts Gramine's manifests, and the templates that they are made from.
//!
//! Each key is taken out of the manifest as it is converted. Those that are left get a note each,
//! so none is dropped in silence.

mod files;
mod globals;
mod keys;
mod mounts;
mod program;
mod reasons;
mod template;

use std::env;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{join, normalize, way_back};
use clathra_manifest::request::Request;
use libos_base::policy::network::{Hosts, Ports, Rule};

use self::keys::{Item, Keys};
use self::template::Rendered;

pub struct Conversion {
    pub request: Request,
    /// What was granted, and what became of each key that has no exact counterpart.
    pub notes: Vec<String>,
}

/// Converts `file`, for a manifest that is to be in the directory `destination`.
pub fn convert(file: &Path, definitions: &[String], destination: &Path) -> Result<Conversion> {
    let rendered = Rendered::new(file, definitions)?;
    let mut keys = Keys::parse(&rendered)?;
    let base = env::current_dir().map_err(|_| Error::new("the current directory is gone"))?;
    let is_near = destination.iter().nth(1) == base.iter().nth(1);
    let mut converter = Converter {
        way_back: if is_near { way_back(destination, &base)? } else { base.clone() },
        base,
        request: Request::default(),
        notes: Vec::new(),
    };
    converter.program(&mut keys)?;
    converter.network();
    converter.mounts(&mut keys)?;
    converter.enclave(&mut keys)?;
    converter.name_the_rest(keys);
    let Converter { request, notes, .. } = converter;
    Ok(Conversion { request, notes })
}

struct Converter {
    /// Where Gramine would be run, and so where its relative URIs start.
    base: PathBuf,
    /// From the new manifest to `base`.
    way_back: PathBuf,
    request: Request,
    notes: Vec<String>,
}

impl Converter {
    fn network(&mut self) {
        let any = Rule { hosts: Hosts::Any, ports: Ports::ALL };
        self.request.network.listen.push(any.clone());
        self.request.network.connect.push(any);
        self.granted(
            "all networking, as Gramine does; narrow `listen` and `connect` under [network]",
        );
    }

    fn enclave(&mut self, keys: &mut Keys<'_>) -> Result<()> {
        let enclave = &mut self.request.enclave;
        enclave.debug = keys.flag("sgx.debug")?;
        enclave.product_id = keys.number("sgx.isvprodid", u16::MAX)?;
        enclave.svn = keys.number("sgx.isvsvn", u16::MAX)?;
        if let Some(item) = keys.take("sgx.enclave_size") {
            match item.string()?.parse() {
                Ok(size) => enclave.size = size,
                Err(why) => self.left_out(&item.name, &why),
            }
        }
        Ok(())
    }

    fn name_the_rest(&mut self, keys: Keys<'_>) {
        for key in keys.into_names(|name| reasons::of(name).is_some()) {
            self.left_out(&key, reasons::of(&key).unwrap_or(reasons::UNKNOWN));
        }
    }

    /// The absolute host path of a `file:` URI, or nothing for a device.
    fn host_path(&self, uri: &Item<'_>) -> Result<Option<PathBuf>> {
        match uri.string()?.split_once(':') {
            Some(("file", path)) => Ok(Some(normalize(&self.base.join(path)))),
            Some(("dev", _)) => Ok(None),
            _ => Err(uri.refuse("a URI that starts with `file:`")),
        }
    }

    /// A host path as the new manifest has it. What is in `base` moves with the manifest.
    fn written(&self, host: &Path) -> PathBuf {
        match host.strip_prefix(&self.base).map(|rest| join(&self.way_back, rest)) {
            Ok(path) if path.as_os_str().is_empty() => ".".into(),
            Ok(path) => path,
            Err(_) => host.into(),
        }
    }

    fn granted(&mut self, what: &str) {
        self.notes.push(format!("granted: {what}"));
    }

    /// For a key whose counterpart is not exact.
    fn changed(&mut self, key: &str, how: &str) {
        self.notes.push(format!("changed: {key}: {how}"));
    }

    fn left_out(&mut self, key: &str, why: &str) {
        self.notes.push(format!("left out: {key}: {why}"));
    }
}
