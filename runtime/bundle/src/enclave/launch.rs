//! Loads a signed enclave for the backend, with the arguments, variables and keys that the host adds.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::to_bytes;
use clathra_manifest::request::Request;
use clathra_manifest::schema::signed::Signed;
use clathra_manifest::text::reason;
use clathra_manifest::values::Variable;
use clathra_protocol::enclave::{Additions, IMAGE_DEPTH, INTERFACE};
use clathra_sgx::Blueprint;
use libos_base::policy::{Config, KeySource, Source};
use sgx_isa::{AttributesFlags, Sigstruct};

/// Reads the enclave's pages, and checks that they are the ones that were signed.
pub fn open(signed: &Signed) -> Result<(Blueprint, Sigstruct)> {
    if !(1..=INTERFACE).contains(&signed.interface) {
        return Err(Error::new("this signed manifest needs a newer Clathra")
            .help(format!("this one serves enclaves up to `interface = {INTERFACE}`")));
    }
    let sigstruct = hex::decode(&signed.sigstruct).ok();
    let sigstruct = sigstruct.and_then(|bytes| Sigstruct::try_copy_from(&bytes));
    let sigstruct = sigstruct.ok_or_else(|| Error::new("the manifest's `sigstruct` is damaged"))?;

    let path = signed.directory.join(&signed.pages);
    let refuse = |why: &str| {
        Error::new(format!("the enclave's image {path:?} {why}"))
            .help("`clathra sign` writes it beside the signed manifest, and they travel together")
    };
    // Opening a FIFO would wait.
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(refuse("is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(IMAGE_DEPTH).read_to_end(&mut bytes))
        .map_err(|error| refuse(&format!("cannot be read: {}", reason(&error))))?;
    let blueprint = Blueprint::from_stored(&bytes).ok_or_else(|| refuse("is damaged"))?;
    if blueprint.measure() != sigstruct.enclavehash {
        return Err(refuse("is not the one that was signed"));
    }
    Ok((blueprint, sigstruct))
}

/// The enclave judges these for itself. They are judged here too, for the sake of a clear message.
pub fn additions(
    signed: &Signed,
    sigstruct: &Sigstruct,
    config: &Config,
    request: &Request,
) -> Result<Additions> {
    let refuse = |what: &str, key: &str| {
        let error = Error::new(format!("this signed manifest {what}"));
        Err(error.help(format!("its signer can allow that, with `{key} = true` under [sgx]")))
    };
    let Config { policy, trace, explain, .. } = config;
    let (args, variables) = (&request.program.args, &request.env);
    if !args.is_empty() && !signed.host_args {
        return refuse("takes no arguments", "host_args");
    }
    if !variables.is_empty() && !signed.host_env {
        return refuse("takes no variables", "host_env");
    }
    if (*trace || *explain) && !sigstruct.attributes.flags.contains(AttributesFlags::DEBUG) {
        return refuse("does not allow --trace or --explain", "debug");
    }

    let mut given: Vec<(OsString, OsString)> = Vec::new();
    for Variable { name, value } in variables.iter().cloned() {
        if let Some(value) = value.or_else(|| env::var_os(&name)) {
            given.retain(|(earlier, _)| *earlier != name);
            given.push((name, value));
        }
    }
    let keys = policy.mounts.iter().filter_map(|mount| match &mount.source {
        Source::Encrypted { key: KeySource::Given(key), .. } => Some(key.clone()),
        _ => None,
    });
    Ok(Additions {
        args: args.iter().map(to_bytes).collect(),
        env: given.iter().map(|(name, value)| [name, value].map(to_bytes).join(&b'=')).collect(),
        keys: keys.collect(),
        trace: *trace,
        explain: *explain,
    })
}
