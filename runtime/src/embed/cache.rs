//! Hides from a hosted guest the default backend's cache of compiled code.
//!
//! The guest has this process's rights, with which it could read other programs' code, or change it.

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, join, to_bytes};
use host_os::cache_directory;
use libos_base::policy::{Mount, Policy, Source};

/// Hides the cache, in every mount that it is inside.
pub fn hide_cache(policy: &mut Policy) -> Result<()> {
    let Some(cache) = cache_directory().and_then(|it| it.canonicalize().ok()) else {
        return Ok(());
    };
    let mut covers = Vec::new();
    for Mount { path, source } in &policy.mounts {
        let Some(host) = source.shown_path().map(as_path) else { continue };
        if host.starts_with(&cache) {
            let (place, why) =
                (as_path(path), "the hosted backend cannot show the cache of compiled code");
            return Err(Error::new(format!("mount {place:?}: {why}")));
        }
        let Ok(rest) = cache.strip_prefix(host) else { continue };
        let place = to_bytes(join(as_path(path), rest));
        // Another mount may lie over it already.
        if policy.mount_of(&place).is_some_and(|(innermost, _)| innermost.path == *path) {
            covers.push(Mount { path: place, source: Source::Tmpfs { mode: 0o555 } });
        }
    }
    policy.mounts.extend(covers);
    Ok(())
}
