//! Runs a program in an enclave, signed or unsigned.

use clathra_bundle::enclave;
use clathra_linux::Finished;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::request::Request;
use clathra_protocol::enclave::{Additions, MeasuredConfig};
use clathra_sgx::machine::Machine;
use clathra_sgx::{Blueprint, IMAGE, Launch, image, signature};
use libos_base::pal::Report;
use libos_base::policy::Config;
use sgx_isa::Sigstruct;

use crate::arguments::Backend;
use crate::commands::backend_error::backend_error;

pub fn run(
    backend: Backend,
    request: &Request,
    mut config: Config,
    report: &mut dyn FnMut(Report),
) -> Result<Finished> {
    let machine =
        if matches!(backend, Backend::SgxSim) { Machine::Simulated } else { Machine::Hardware };
    let (blueprint, sigstruct, additions) = match request.signed() {
        Some(signed) => {
            let (blueprint, sigstruct) = enclave::open(signed)?;
            let additions = enclave::additions(signed, &sigstruct, &config, request)?;
            (blueprint, sigstruct, additions)
        }
        None => unsigned(request, &mut config)?,
    };
    machine.check().map_err(sgx_error)?;
    announce(machine);
    clathra_sgx::run(Launch { machine, blueprint, sigstruct, config, additions }, report)
        .map_err(sgx_error)
}

/// A debug enclave, with nothing pinned.
fn unsigned(request: &Request, config: &mut Config) -> Result<(Blueprint, Sigstruct, Additions)> {
    clathra_linux::add_engine(config);
    let additions =
        Additions { trace: config.trace, explain: config.explain, ..Default::default() };
    let measured_config = MeasuredConfig { config: config.clone(), ..MeasuredConfig::default() };
    let blueprint = image::blueprint(IMAGE, request.enclave.size.0, &measured_config)
        .map_err(|error| Error::new(error.to_string()))?;
    let sigstruct = signature::unsigned(blueprint.measure());
    Ok((blueprint, sigstruct, additions))
}

pub fn announce(machine: Machine) {
    if machine == Machine::Simulated {
        say("clathra: this is a simulation of SGX, and protects nothing");
    }
}

pub fn sgx_error(error: impl Into<clathra_sgx::Error>) -> Error {
    match error.into() {
        clathra_sgx::Error::Sandbox(error) => backend_error(error),
        other => Error::new(other.to_string()),
    }
}
