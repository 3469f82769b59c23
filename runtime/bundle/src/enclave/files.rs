//! The paths of the files that `clathra sign` writes, which must be kept together.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::files::{cannot_write, locate, replace};
use clathra_manifest::paths::relative_path;

/// All paths here are absolute, with no link in them.
pub struct SignedFiles {
    pub manifest: PathBuf,
    pub pages: PathBuf,
    pub index: PathBuf,
    pub engine: PathBuf,
    /// The directory of the manifest that is being signed, as the user has named it.
    source: PathBuf,
    /// The way to there from here.
    relative_path: PathBuf,
}

impl SignedFiles {
    pub fn new(input: &Path, output: &Path) -> Result<Self> {
        let (directory, manifest) = locate(output)?;
        let source = input.parent().unwrap_or(input);
        let [pages, index, engine] =
            ["pages", "index", "engine"].map(|kind| manifest.with_added_extension(kind));
        let relative_path = relative_path(&directory, source)?;
        Ok(Self { manifest, pages, index, engine, source: source.into(), relative_path })
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        [&self.manifest, &self.pages, &self.index, &self.engine].map(Clone::clone).into()
    }

    /// Permissions are pinned, so they must not depend on the signer's umask.
    pub(super) fn write_engine_file(&self, name: &Path, bytes: &[u8]) -> Result<PathBuf> {
        let file = self.engine.join(name);
        let failed = |error| cannot_write(&file, &error);
        fs::create_dir_all(file.parent().unwrap_or(&file)).map_err(failed)?;
        replace(&file, bytes)?;
        for path in file.ancestors().take_while(|path| path.starts_with(&self.engine)) {
            fs::set_permissions(path, Permissions::from_mode(0o755)).map_err(failed)?;
        }
        Ok(file)
    }

    /// A host path of the manifest's, as seen from the signed manifest. A relative one stays relative.
    pub(super) fn moved(&self, host: &Path) -> PathBuf {
        host.strip_prefix(&self.source).map_or(host.into(), |rest| {
            match self.relative_path.join(rest) {
                path if path.as_os_str().is_empty() => ".".into(),
                path => path,
            }
        })
    }
}
