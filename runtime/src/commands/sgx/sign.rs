//! `clathra sign`

use std::env;
use std::fs::File;
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate};
use clathra_bundle::enclave::{Pinned, SignedFiles};
use clathra_bundle::keys;
use clathra_manifest::UnsignedManifest;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::files::{cannot_write, locate, replace};
use clathra_manifest::output::{print, say};
use clathra_manifest::plan::Plan;
use clathra_manifest::request::{EnclaveRequest, MountKind, Request, Signature};
use clathra_manifest::text::abridged;
use clathra_manifest::values::KeyRequest;
use clathra_sgx::signature::{self, Identity};

use crate::arguments::SignOptions;

pub fn sign(options: SignOptions) -> Result<ExitCode> {
    let SignOptions { file, key: key_file, output, sgxs, sigstruct: sigstruct_file } = options;
    let request =
        Request { signature: Signature::Wanted, ..UnsignedManifest::load(&file)?.request };
    let EnclaveRequest { debug, product_id, svn, host_env, .. } = request.enclave;
    if !host_env && request.env.iter().any(|variable| variable.value.is_none()) {
        return Err(Error::new("`pass_env` takes variables from the host")
            .help("allow that with `host_env = true` under [sgx], or set them in `env`"));
    }
    let identity = Identity { debug, product_id, svn, date: date()? };
    let key = keys::signing(&key_file)?;
    let plan = Plan::new(&request)?;
    if let Some(place) = key_file.canonicalize().ok().and_then(|key| plan.view.place_of(&key)) {
        return Err(Error::new(format!("the guest could read the signing key, as {place:?}"))
            .help("keep the key outside every mount"));
    }

    let signed_files = SignedFiles::new(&file, &output)?;
    if file.canonicalize().is_ok_and(|file| file == signed_files.manifest) {
        return Err(Error::new(format!("the signed manifest would replace its source, {file:?}")));
    }
    let mut outputs = signed_files.paths();
    for extra in sgxs.iter().chain(&sigstruct_file) {
        outputs.push(locate(extra)?.1);
    }
    if key_file.canonicalize().is_ok_and(|key| outputs.contains(&key)) {
        return Err(Error::new(format!("an output would replace the key, {key_file:?}")));
    }
    let pinned = Pinned::new(&request, plan, &signed_files, &outputs)?;
    let blueprint = pinned.blueprint(&request)?;
    let sigstruct = signature::sign(blueprint.measure(), &identity, &key);
    signed_files.write(&request, &pinned, &blueprint, &sigstruct)?;
    if let Some(path) = sgxs {
        let written = File::create(&path).and_then(|file| blueprint.write_sgxs(file));
        written.map_err(|error| cannot_write(&path, &error))?;
    }
    if let Some(path) = sigstruct_file {
        replace(&path, sigstruct.as_ref())?;
    }

    for warning in pinned.warnings.into_iter().chain(weaknesses(&request)) {
        say(format_args!("warning: {}", abridged(&warning)));
    }
    print(&[
        format!("mrenclave: {}", hex::encode(sigstruct.enclavehash)),
        format!("mrsigner: {}", hex::encode(signature::mrsigner(&sigstruct))),
    ])?;
    Ok(ExitCode::SUCCESS)
}

/// What the manifest leaves in the host's hands.
fn weaknesses(request: &Request) -> impl Iterator<Item = String> {
    let mounts = request.mounts.iter().filter_map(|mount| {
        let weakness = match mount.kind {
            MountKind::ReadOnly(_) | MountKind::ReadWrite(_) | MountKind::Preopened { .. } => {
                "is neither trusted nor encrypted, so the host can read and change it"
            }
            MountKind::Encrypted { key: KeyRequest::File(_), .. } => {
                "has its key in a file, so the host can read and change it"
            }
            _ => return None,
        };
        Some(format!("mount {:?} {weakness}", mount.path))
    });
    let settings = [
        (request.enclave.debug, "`debug` lets the host read and change the enclave's memory"),
        (request.enclave.host_env, "`host_env` lets the host set any variable, LD_PRELOAD too"),
    ];
    mounts.chain(settings.into_iter().filter(|(is_set, _)| *is_set).map(|(_, text)| text.into()))
}

/// Today, unless a reproducible build has named another day.
fn date() -> Result<NaiveDate> {
    let seconds = match env::var_os("SOURCE_DATE_EPOCH") {
        Some(text) => text.to_str().and_then(|text| text.parse().ok()),
        None => SystemTime::now().duration_since(UNIX_EPOCH).ok().map(|it| it.as_secs() as i64),
    };
    let time = seconds.and_then(DateTime::from_timestamp_secs);
    Ok(time.ok_or_else(|| Error::new("SOURCE_DATE_EPOCH is not a number of seconds"))?.date_naive())
}
