//! Stock enclaves of Fortanix's EDP, on either machine.
//!
//! `enclave-runner` serves their usercalls. Clathra gives it the loader, the way into the enclave,
//! and streams that obey the policy.

mod entry;
mod loader;
mod outcome;
mod streams;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use enclave_runner::stream_router::StreamRouter;
use libos_base::policy::network::Network;
use sgx_isa::Sigstruct;

use self::loader::Loader;
pub use self::outcome::{Ending, Error};
use self::streams::Router;
use crate::machine::{Base, Machine};
use crate::signature;

/// An enclave, and what it is given.
pub struct Program {
    pub sgxs: Vec<u8>,
    /// Without one, it runs as a debug enclave.
    pub sigstruct: Option<Vec<u8>>,
    /// Those after its name, which is always `enclave`.
    pub arguments: Vec<Vec<u8>>,
    pub network: Network,
    pub time_limit: Option<Duration>,
}

/// Runs `program` to its end, and gives `show` what a debug enclave says when it panics.
///
/// The enclave's threads cannot be stopped from outside, so the process should exit next.
pub fn run(machine: Machine, program: Program, show: fn(&str)) -> Result<Ending, Error> {
    let Program { sgxs, sigstruct, arguments, network, time_limit } = program;
    let blueprint = loader::read(&sgxs).map_err(Error::Format)?;
    let sigstruct = match sigstruct {
        Some(bytes) => Sigstruct::try_copy_from(&bytes).ok_or(Error::SignatureSize(bytes.len()))?,
        None => signature::unsigned(blueprint.measure()),
    };
    let enclave = machine.build(&blueprint, &sigstruct, Base::Anywhere)?;
    let loader = Loader::new(&enclave, blueprint.size)?;
    let (endings, ending) = mpsc::channel();
    entry::open(enclave, endings.clone(), show)?;

    thread::spawn(move || {
        let serve = || {
            let mut platform = enclave_runner_sgx::EnclaveBuilder::new_from_memory(&sgxs);
            platform.sigstruct(sigstruct);
            let router: Box<dyn StreamRouter + Send + Sync> = Box::new(Router::new(network));
            let mut builder = enclave_runner::EnclaveBuilder::new(platform);
            // With a host thread for each of the enclave's, none has to wait for another to leave.
            builder.args(arguments).stream_router(router).num_worker_threads(loader.threads());
            builder.build(loader)?.run()
        };
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(serve))
            .unwrap_or_else(|_| Err(anyhow::anyhow!("it has panicked")));
        // Only the first ending is waited for.
        let _ = endings.send(result.map(|()| Ending::Succeeded).map_err(Error::Runner));
    });
    match ending.recv_timeout(time_limit.unwrap_or(Duration::MAX)) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => Ok(Ending::TimedOut),
    }
}
