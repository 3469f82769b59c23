//! Running a program in an enclave, whether or not anybody has signed it.

use clathra_linux::Finished;
use clathra_protocol::enclave::{Additions, MeasuredConfig};
use clathra_sgx::machine::Machine;
use clathra_sgx::{Blueprint, IMAGE, Launch, image, signature};
use libos_base::pal::Report;
use libos_base::policy::Config;
use sgx_isa::Sigstruct;

use crate::error::{Error, Result};
use crate::request::Request;
use crate::signing;
use crate::text::say;

pub fn run(
    machine: Machine,
    request: &Request,
    mut config: Config,
    report: &mut dyn FnMut(Report),
) -> Result<Finished> {
    let (blueprint, sigstruct, additions) = match request.signed() {
        Some(signed) => {
            let (blueprint, sigstruct) = signing::open(signed)?;
            let additions = signing::additions(signed, &sigstruct, &config, request)?;
            (blueprint, sigstruct, additions)
        }
        None => unsigned(request, &mut config)?,
    };
    machine.check().map_err(clathra_sgx::Error::from)?;
    announce(machine);
    Ok(clathra_sgx::run(Launch { machine, blueprint, sigstruct, config, additions }, report)?)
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

impl From<clathra_sgx::Error> for Error {
    fn from(error: clathra_sgx::Error) -> Self {
        match error {
            clathra_sgx::Error::Sandbox(error) => error.into(),
            other => Self::new(other.to_string()),
        }
    }
}
