//! Replaces Python's bytecode caches with their sources in the record of a run.
//!
//! Python writes one beside each module that it imports, which would make that directory writable,
//! and does without if it cannot. Where it finds one it reads that, and only looks at the source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use libos_base::policy::Act;

use super::record::History;

const CACHE: &str = "__pycache__";

/// Puts each source in the place of its cache. Installed software keeps both, since compiling it at
/// each start would be slow, and nobody cleans its cache away.
pub fn prefer_sources(files: &mut BTreeMap<PathBuf, History>) {
    let read = files.iter().filter(|(_, history)| history.has(Act::Read));
    // A source may be a link, as Debian's `sitecustomize.py` is.
    let sources = read.filter_map(|(path, _)| source_of(path)?.canonicalize().ok());
    for source in sources.collect::<Vec<_>>() {
        files.entry(source).and_modify(|history| history.add(Act::Read));
    }
    files.retain(|path, history| {
        let is_in = |name: &str| path.iter().any(|part| part == name);
        let is_installed = path.starts_with("/usr") || is_in("site-packages");
        !is_in(CACHE) || is_installed && !history.was_renamed()
    });
}

fn source_of(cached: &Path) -> Option<PathBuf> {
    let cache = cached.parent().filter(|directory| directory.ends_with(CACHE))?;
    Some(cache.with_file_name(cached.file_prefix()?).with_added_extension("py"))
}
