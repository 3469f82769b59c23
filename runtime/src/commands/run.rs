//! `clathra run` and `clathra serve`

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clathra_linux::{Sandbox, Statistics};
use clathra_sgx::machine::Machine;
use libos_core::pal::Report;
use libos_core::policy::Config;

use crate::arguments::{Backend, RunOptions, ServeOptions};
use crate::error::{Error, Result};
use crate::explain::Explainer;
use crate::plan::Plan;
use crate::request::Request;
use crate::text::{printable, reason, say};
use crate::{enclave, manifest, outcome, vault};

pub fn run(options: RunOptions, serve: Option<ServeOptions>) -> Result<ExitCode> {
    if serve.is_none() && super::edp::is_asked_for(&options) {
        return super::edp::run(options);
    }
    let RunOptions { command, manifest, backend, trace, explain, stats, policy } = options;
    let mut words = command.into_iter();
    let mut request = Request::default();
    match manifest {
        Some(file) => request = manifest::load(&file)?,
        None => request.program.name = words.next().unwrap_or_default(),
    }
    request.program.args.extend(words);
    let is_signed = request.signed().is_some();
    if let Some(option) = policy.first_beyond_variables().filter(|_| is_signed) {
        return Err(Error::new(format!("{option} cannot be added to a signed manifest"))
            .help("put it in the manifest, and sign that again"));
    }
    if is_signed && serve.is_some() {
        return Err(Error::new("a signed manifest says for itself whether it is served")
            .help("give it a [serve] table, and start it with `clathra run`"));
    }
    policy.add_to(&mut request);
    if let Some(serve) = serve {
        serve.add_to(&mut request);
    }

    let backend = backend.unwrap_or(if is_signed { Backend::Sgx } else { Backend::Linux });
    if !matches!(backend, Backend::Sgx | Backend::SgxSim) {
        if is_signed {
            return Err(Error::new("a signed manifest runs only in an enclave")
                .help("use --backend sgx or sgx-sim, or run the manifest that it was made from"));
        }
        vault::check_without_enclave(&request)?;
    }
    let plan = Plan::new(&request)?;
    vault::prepare(&plan.config.policy)?;
    let stats = stats.map(StatsFile::create).transpose()?;
    let config = Config { trace, explain, ..plan.config.clone() };
    let mut explainer = Explainer::new(&plan.view);
    let mut show = |report| match report {
        Report::Trace(line) if trace => say(printable(&line)),
        Report::Refused(refusal) if explain => {
            explainer.explain(&refusal).into_iter().for_each(say)
        }
        _ => {}
    };
    let finished = match backend {
        Backend::Linux => clathra_linux::run(Sandbox { config }, &mut show)?,
        Backend::Hosted => super::hosted::run(config, plan.launch(), &mut show)?,
        Backend::Sgx => enclave::run(Machine::Hardware, &request, config, &mut show)?,
        Backend::SgxSim => enclave::run(Machine::Simulated, &request, config, &mut show)?,
    };

    if let Some(stats) = stats {
        stats.write(finished.statistics)?;
    }
    outcome::status(finished.outcome, &plan, Path::new(&request.program.name)).map(ExitCode::from)
}

/// Opened before the run, so that a bad path is found early and no guest can put a link there.
struct StatsFile {
    path: PathBuf,
    file: File,
}

impl StatsFile {
    fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).map_err(|error| Self::failure(&path, &error))?;
        Ok(Self { path, file })
    }

    fn write(mut self, statistics: Statistics) -> Result<()> {
        let mut json = serde_json::json!(statistics);
        if let Some(counts) = json.as_object_mut() {
            counts.retain(|_, count| !count.is_null());
        }
        writeln!(self.file, "{json}").map_err(|error| Self::failure(&self.path, &error))
    }

    fn failure(path: &Path, error: &io::Error) -> Error {
        Error::new(format!("cannot write statistics to {path:?}: {}", reason(error)))
    }
}
