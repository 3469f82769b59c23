//! `clathra run FILE.sgxs`: a stock Fortanix enclave, which has no library OS in it.

use std::fs::{self};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::ExitCode;

use clathra_manifest::error::{Error, Result, Status};
use clathra_manifest::outcome;
use clathra_manifest::output::say;
use clathra_manifest::request::Request;
use clathra_manifest::text::{printable, reason};
use clathra_sgx::edp::{self, Ending, Program};
use clathra_sgx::machine::Machine;
use libos_base::policy::Limit;

use super::sgx::run::{announce, sgx_error};
use crate::arguments::{Backend, RunOptions};

pub fn run(options: RunOptions) -> Result<ExitCode> {
    let RunOptions { command, backend, trace, explain, stats, policy, .. } = options;
    let mut words = command.into_iter();
    let name = words.next().unwrap_or_default();
    let path = Path::new(&name);
    let cannot_run = |why: &str| Error::new(format!("cannot run {path:?}: {why}"));

    let machine = match backend {
        None | Some(Backend::Sgx) => Machine::Hardware,
        Some(Backend::SgxSim) => Machine::Simulated,
        Some(_) => {
            let error = cannot_run("it is an SGX enclave").with_status(Status::CannotRun);
            return Err(error.help("use `--backend sgx` or `--backend sgx-sim`"));
        }
    };
    let others = [(trace, "--trace"), (explain, "--explain"), (stats.is_some(), "--stats")];
    let mut given = others.into_iter().filter_map(|(is_given, option)| is_given.then_some(option));
    let is_for_the_kernel = |option: &_| !["--listen", "--connect", "--timeout"].contains(option);
    if let Some(option) = given.next().or(policy.given().find(is_for_the_kernel)) {
        let error = cannot_run(&format!("{option} does not apply to a Fortanix enclave"));
        return Err(error.help("it takes only --backend, --listen, --connect and --timeout"));
    }
    let mut request = Request::default();
    policy.add_to(&mut request);
    machine.check().map_err(sgx_error)?;

    let program = Program {
        sgxs: fs::read(path).map_err(|error| cannot_run(&reason(&error)))?,
        sigstruct: signature_beside(path)?,
        arguments: words.map(OsStringExt::into_vec).collect(),
        network: request.network,
        time_limit: request.limits.time,
    };
    announce(machine);
    let show = |panic: &str| panic.trim().lines().map(printable).for_each(say);
    match edp::run(machine, program, show) {
        Ok(Ending::Succeeded) => Ok(ExitCode::SUCCESS),
        Ok(Ending::Failed) => Ok(ExitCode::FAILURE),
        Ok(Ending::TimedOut) => Err(outcome::exceeded(Limit::Time, request.limits)),
        Ok(Ending::Faulted) => Err(Error::new("the enclave has stopped at an exception")
            .help("its stack may be too small")
            .with_status(Status::Aborted)),
        Err(error @ edp::Error::Runner(_)) => Err(Error::new(error.to_string())),
        Err(error) => Err(cannot_run(&error.to_string()).with_status(Status::CannotRun)),
    }
}

fn signature_beside(sgxs: &Path) -> Result<Option<Vec<u8>>> {
    let path = sgxs.with_extension("sig");
    let refuse = |why: &str| Error::new(format!("cannot read the signature {path:?}: {why}"));
    match fs::metadata(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Ok(file) if !file.is_file() => Err(refuse("it is not a file")),
        _ => fs::read(&path).map(Some).map_err(|error| refuse(&reason(&error))),
    }
}
