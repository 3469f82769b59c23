//! Pins the files of an enclave, and builds the image that is measured.

use std::fs;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, join, to_bytes};
use clathra_manifest::pinning::pin;
use clathra_manifest::plan::Plan;
use clathra_manifest::request::Request;
use clathra_protocol::enclave::MeasuredConfig;
use clathra_sgx::Blueprint;
use libos_base::engine::TREE;
use libos_base::policy::{Config, HostAccess, Mount, Source};
use libos_base::protected::index::Writer;

use super::files::SignedFiles;
use crate::dependencies::{Dependencies, unreadable};

/// An enclave that lacks only its signature.
pub struct Pinned {
    /// With the host's paths.
    pub plan: Plan,
    pub index: Vec<u8>,
    pub warnings: Vec<String>,
}

impl Pinned {
    /// Narrows the system view of `plan` to what the program needs, and pins that and every trusted
    /// mount. The `outputs` are about to change, and are left out.
    pub fn new(
        request: &Request,
        mut plan: Plan,
        signed_files: &SignedFiles,
        outputs: &[PathBuf],
    ) -> Result<Self> {
        let dependencies = Dependencies::find(request, &plan)?;
        let engine =
            dependencies.engine.then(|| add_engine(&mut plan.config, signed_files)).transpose()?;
        let mut mounts = plan.view.mounts();
        mounts.retain(|mount| dependencies.keeps(mount));
        for mount in &mut mounts {
            if let Some(text) = dependencies.replacement(as_path(&mount.path)) {
                mount.source = Source::Text(text);
            }
        }

        let trees = mounts.iter().filter(|mount| tree(&mount.source).is_some()).count();
        let mut writer = Writer::new(trees + usize::from(engine.is_some()));
        let trusted = |top: &Path, pin| Source::Trusted {
            path: to_bytes(top),
            index: to_bytes(&signed_files.index),
            pin,
        };
        for Mount { path, source } in &mut mounts {
            let Some((top, is_whole)) = tree(source) else { continue };
            let is_wanted = |host: &Path| match host.strip_prefix(top) {
                Ok(inside) if !is_whole => {
                    dependencies.paths.contains(&join(as_path(path), inside))
                }
                _ => !outputs.iter().any(|output| output == host),
            };
            *source = trusted(top, pin(&mut writer, top, &is_wanted)?);
        }
        if let Some(files) = engine {
            let is_wanted = |host: &Path| files.iter().any(|file| file.starts_with(host));
            let source =
                trusted(&signed_files.engine, pin(&mut writer, &signed_files.engine, &is_wanted)?);
            mounts.push(Mount { path: TREE.into(), source });
        }
        plan.config.policy.mounts = mounts;
        Ok(Self { plan, index: writer.finish(), warnings: dependencies.warnings })
    }

    pub fn blueprint(&self, request: &Request) -> Result<Blueprint> {
        let mut config = self.plan.config.clone();
        config.policy.mounts.iter_mut().for_each(|mount| forget_host(&mut mount.source));
        let enclave = &request.enclave;
        let measured_config =
            MeasuredConfig { config, host_args: enclave.host_args, host_env: enclave.host_env };
        clathra_sgx::image::blueprint(clathra_sgx::IMAGE, enclave.size.0, &measured_config)
            .map_err(|error| Error::new(error.to_string()))
    }
}

/// The host tree to pin for a mount, and whether all of it is wanted.
fn tree(source: &Source) -> Option<(&Path, bool)> {
    match source {
        Source::Trusted { path, .. } => Some((as_path(path), true)),
        Source::Host { path, access: HostAccess::System } => Some((as_path(path), false)),
        _ => None,
    }
}

fn forget_host(source: &mut Source) {
    match source {
        Source::Host { path, .. } | Source::Encrypted { store: path, .. } => path.clear(),
        Source::Trusted { path, index, .. } => (*path, *index) = Default::default(),
        _ => {}
    }
}

/// Copies this release's wasm engine beside the signed manifest, since the next release's will
/// differ. Returns the copies.
fn add_engine(config: &mut Config, signed_files: &SignedFiles) -> Result<Vec<PathBuf>> {
    let mut alone = Config::default();
    clathra_linux::add_engine(&mut alone);
    if alone.engine.is_empty() {
        return Err(Error::new("cannot find the wasm engine's files"));
    }
    config.engine = alone.engine;
    let files = alone.policy.mounts.iter().filter_map(|Mount { path, source }| {
        Some((as_path(path).strip_prefix(TREE).ok()?, as_path(source.shown_path()?)))
    });
    let copy = |(name, host): (&Path, &Path)| {
        let bytes = fs::read(host).map_err(|error| unreadable(host, &error))?;
        signed_files.write_engine_file(name, &bytes)
    };
    files.map(copy).collect()
}
