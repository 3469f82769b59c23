//! Reads `sgx.trusted_files` and `sgx.allowed_files`, which list host paths, independent of mounts.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::paths::sorted_names;

use crate::converter::Converter;
use crate::keys::Keys;
use crate::{globals, reasons};

pub const TRUSTED: &str = "sgx.trusted_files";
pub const ALLOWED: &str = "sgx.allowed_files";

/// Absolute host paths, each of which stands for all that is under it.
pub struct FileList(pub BTreeSet<PathBuf>);

impl FileList {
    pub fn covers(&self, host: &Path) -> bool {
        host.ancestors().any(|outer| self.0.contains(outer))
    }

    /// Those that are strictly inside `host`.
    pub fn inside<'a>(&'a self, host: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.0.range::<Path, _>((Bound::Excluded(host), Bound::Unbounded));
        later.take_while(move |path| path.starts_with(host))
    }

    /// Puts back the directories that Gramine's tools have written out file by file.
    fn fold(&mut self) {
        let outer = self.0.iter().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned);
        for directory in outer.collect::<BTreeSet<_>>().into_iter().rev() {
            let is_listed = |name| {
                let path = directory.join(name);
                self.0.contains(&path) || path.is_symlink() && !path.is_file()
            };
            if sorted_names(&directory)
                .is_ok_and(|names| names.len() > 1 && names.into_iter().all(is_listed))
            {
                self.0.insert(directory);
            }
        }
    }

    fn drop_inner(&mut self) {
        let is_inner = |path: &&PathBuf| path.parent().is_some_and(|parent| self.covers(parent));
        self.0 = self.0.iter().filter(|path| !is_inner(path)).cloned().collect();
    }
}

impl Converter {
    pub(super) fn file_list(&mut self, keys: &mut Keys<'_>, key: &str) -> Result<FileList> {
        let (mut list, mut has_hashes) = (FileList(BTreeSet::new()), false);
        for mut item in keys.array(key)? {
            if item.is_table() {
                let mut table = item.table()?;
                has_hashes |= table.take("sha256").is_some();
                item = table.take("uri").ok_or_else(|| item.refuse("a `uri`"))?;
                self.report_unconverted(table);
            }
            match self.host_path(&item)? {
                Some(host)
                    if globals::is_gramines_libc(&host)
                        || host.ends_with("gramine/libsysdb.so") => {}
                Some(host) => _ = list.0.insert(host),
                None => self.left_out(&item.name, reasons::NO_DEVICES),
            }
        }
        if has_hashes {
            self.left_out(
                &format!("{key}[].sha256"),
                "`clathra lock` or `sign` pins the files as they are then",
            );
            list.fold();
        }
        list.drop_inner();
        Ok(list)
    }
}
