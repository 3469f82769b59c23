//! The untrusted half (the SGX SDK's uRTS): the processes that hold a sandbox's enclaves, and
//! serve their OCALLs.
//!
//! An enclave can write to all of its host process. So these are confined as a picoprocess is, and
//! the same monitor watches over them. The first is the [`fork_server`], which forks one for each
//! enclave.

mod affinity;
mod boot_params;
mod fork_server;
mod hooks;
mod launch;
mod ocall_workers;
mod service;
mod shared;
#[cfg(test)]
mod tests;
mod workers;

use clathra_linux::Finished;
use libos_base::pal::Report;

use self::hooks::{Honest, HostHooks};
pub use self::launch::Launch;
use crate::{Error, quote};

/// Runs a sandbox to its end, as [`clathra_linux::run`] does. The caller has no other thread.
pub fn run(launch: Launch, report: &mut dyn FnMut(Report)) -> Result<Finished, Error> {
    run_as(&Honest, launch, report)
}

fn run_as(
    hooks: &'static dyn HostHooks,
    launch: Launch,
    report: &mut dyn FnMut(Report),
) -> Result<Finished, Error> {
    launch.machine.check()?;
    let config = launch.config.clone();
    let machine = launch.machine;
    let quoter = Box::new(move |payload: &[u8]| quote::answer(machine, payload));
    let body = |enclave_host| fork_server::run(hooks, &launch, enclave_host);
    Ok(clathra_linux::run_enclave_host(config, Some(quoter), report, body)?)
}
