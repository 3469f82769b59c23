//! `clathra run --backend hosted`

use clathra_linux::{Finished, Statistics};
use libos_core::abi::engine::Launch;
use libos_core::pal::Report;
use libos_core::policy::{Config, Mount, Policy, Source};

use crate::error::{Error, Result};
use crate::view::{as_path, join, to_bytes};

pub fn run(mut config: Config, launch: Launch, report: &mut dyn FnMut(Report)) -> Result<Finished> {
    if config.service.is_some() {
        return Err(Error::new("the hosted backend cannot serve a component")
            .help("use the default backend, `--backend linux`"));
    }
    cover_cache(&mut config.policy)?;
    let launch = Launch { explain: config.explain, ..launch };
    let guest = move |process| wasi_bridge::hosted::run(process, &launch);
    let (outcome, counts) = clathra_hosted::job::run(config, guest, report)?;
    let statistics =
        Statistics { syscalls: counts.syscalls, host_calls: counts.requests, ..Default::default() };
    Ok(Finished { outcome, statistics })
}

/// Hides the default backend's cache of compiled code, in every mount that it is inside.
fn cover_cache(policy: &mut Policy) -> Result<()> {
    let Some(cache) = clathra_linux::cache_directory().and_then(|it| it.canonicalize().ok()) else {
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
