//! The steps of a conversion, in order.

use std::env;
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::relative_path;
use clathra_manifest::request::Request;
use libos_base::policy::network::{Hosts, Ports, Rule};

use crate::converter::Converter;
use crate::keys::Keys;
use crate::template::Rendered;

pub struct Conversion {
    pub request: Request,
    /// What was granted, and what became of each key that has no exact counterpart.
    pub notes: Vec<String>,
}

/// Converts `file`, for a manifest that is to be in the directory `destination`.
///
/// Without `has_namespaces`, no trusted file can be inside a writable mount.
pub fn convert(
    file: &Path,
    definitions: &[String],
    destination: &Path,
    has_namespaces: bool,
) -> Result<Conversion> {
    let rendered = Rendered::new(file, definitions)?;
    let mut keys = Keys::parse(&rendered)?;
    let base = env::current_dir().map_err(|_| Error::new("the current directory is gone"))?;
    let is_near = destination.iter().nth(1) == base.iter().nth(1);
    let mut converter = Converter {
        relative_path: if is_near { relative_path(destination, &base)? } else { base.clone() },
        base,
        has_namespaces,
        request: Request::default(),
        notes: Vec::new(),
    };
    converter.program(&mut keys)?;
    converter.network();
    converter.mounts(&mut keys)?;
    converter.enclave(&mut keys)?;
    converter.report_unconverted(keys);
    let Converter { request, notes, .. } = converter;
    Ok(Conversion { request, notes })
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
}
