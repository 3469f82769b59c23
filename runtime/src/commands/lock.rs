//! `clathra lock`: pins a manifest's `trusted` mounts as they are now.

use std::path::Path;
use std::process::ExitCode;

use clathra_manifest::UnsignedManifest;
use clathra_manifest::error::Result;
use clathra_manifest::files::{locate, replace};
use clathra_manifest::pinning::pin;
use clathra_manifest::plan::find_host;
use clathra_manifest::request::MountKind;
use libos_base::protected::index::Writer;

pub fn lock(file: &Path, output: &Path) -> Result<ExitCode> {
    let manifest = UnsignedManifest::load(file)?;
    let (directory, output) = locate(output)?;
    let index = output.with_added_extension("index");
    let mut trees = Vec::new();
    for mount in &manifest.request.mounts {
        if let MountKind::Trusted { host, .. } = &mount.kind {
            trees.push((mount, find_host(mount, host)?));
        }
    }

    let (mut writer, mut pins) = (Writer::new(trees.len()), Vec::new());
    // These are about to change, and so are left out of any tree that they are in.
    let is_wanted = |path: &Path| path != output && path != index;
    for (mount, top) in &trees {
        pins.push(pin(&mut writer, top, &is_wanted).map_err(|it| it.at(mount.location.clone()))?);
    }
    let text =
        manifest.locked(&directory, Path::new(index.file_name().unwrap_or_default()), &pins)?;
    if !pins.is_empty() {
        replace(&index, &writer.finish())?;
    }
    replace(&output, text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
