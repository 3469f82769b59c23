//! Replaces the `sgx` module in a build without that feature.

use std::process::ExitCode;

use clathra_linux::Finished;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::request::Request;
use clathra_manifest::schema::signed::Signed;
use libos_base::pal::Report;
use libos_base::policy::Config;

use crate::arguments::{Backend, SignOptions, VerifyOptions};

const REASON: &str = "this clathra was built without the `sgx` feature";

pub fn run(_: Backend, _: &Request, _: Config, _: &mut dyn FnMut(Report)) -> Result<Finished> {
    Err(cannot("run an enclave"))
}

pub fn sign(_: SignOptions) -> Result<ExitCode> {
    Err(cannot("sign an enclave"))
}

pub fn verify(_: VerifyOptions) -> Result<ExitCode> {
    Err(cannot("verify a quote"))
}

pub fn identity(_: &Signed) -> Result<Vec<(&'static str, Vec<String>)>> {
    Err(cannot("check a signed manifest"))
}

pub fn availability() -> [String; 2] {
    [format!("no: {REASON}"), format!("no: {REASON}")]
}

pub fn advice() -> Option<&'static str> {
    None
}

fn cannot(action: &str) -> Error {
    Error::new(format!("cannot {action}: {REASON}")).help("build it with `--features sgx`")
}
