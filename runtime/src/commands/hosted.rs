//! `clathra run --backend hosted`

use std::sync::Arc;

use clathra_hosted::Process;
use clathra_linux::{Finished, Statistics};
use clathra_manifest::error::{Error, Result};
use libos_base::engine::Launch;
use libos_base::pal::Report;
use libos_base::policy::Config;

use crate::embed::cache::hide_cache;

pub fn run(mut config: Config, launch: Launch, report: &mut dyn FnMut(Report)) -> Result<Finished> {
    if config.service.is_some() {
        return Err(Error::new("the hosted backend cannot serve a component")
            .help("use the default backend, `--backend linux`"));
    }
    hide_cache(&mut config.policy)?;
    let launch = Launch { explain: config.explain, ..launch };
    let guest = move |process: Arc<Process>| wasi_bridge::hosted::run(process, &launch);
    let (outcome, counts) = clathra_hosted::job::run(config, guest, report)
        .map_err(|error| Error::new(error.to_string()))?;
    let statistics =
        Statistics { syscalls: counts.syscalls, host_calls: counts.requests, ..Default::default() };
    Ok(Finished { outcome, statistics })
}
