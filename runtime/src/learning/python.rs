//! Python's bytecode caches, which would mislead.
//!
//! Python writes one beside each module that it imports, which would make that directory writable,
//! and does without if it cannot. Where it finds one it reads that, and only looks at the source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use libos_core::policy::Act;

use super::record::History;

const CACHE: &str = "__pycache__";

/// Puts each source in the place of its cache. An installed package keeps both, since compiling it
/// at each start would be slow, and nobody cleans its cache away.
pub fn prefer_sources(files: &mut BTreeMap<PathBuf, History>) {
    let read = files.iter().filter(|(_, history)| history.has(Act::Read));
    for source in read.filter_map(|(path, _)| source_of(path)).collect::<Vec<_>>() {
        files.entry(source).and_modify(|history| history.add(Act::Read));
    }
    files.retain(|path, history| {
        let is_in = |name: &str| path.iter().any(|part| part == name);
        !is_in(CACHE) || is_in("site-packages") && !history.was_renamed()
    });
}

fn source_of(cached: &Path) -> Option<PathBuf> {
    let cache = cached.parent().filter(|directory| directory.ends_with(CACHE))?;
    Some(cache.with_file_name(cached.file_prefix()?).with_added_extension("py"))
}
