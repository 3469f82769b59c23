//! `clathra run` and `clathra serve`

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clathra_hosted::activation;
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
    let inherited = activation::inherit().map_err(|error| Error::new(error.to_string()))?;
    let bundle = super::pack::named_by(&options)?;
    if serve.is_none() && super::edp::is_asked_for(&options) {
        return if inherited.is_empty() { super::edp::run(options) } else { Err(no_sockets()) };
    }
    let RunOptions { command, manifest, backend, trace, explain, stats, policy, consent } = options;
    let add_options = |request: &mut Request| {
        policy.clone().add_to(request);
        serve.iter().for_each(|serve| serve.clone().add_to(request));
        request.inherited.clone_from(&inherited);
    };
    let mut words = command.into_iter();
    let name = if manifest.is_none() { words.next() } else { None };
    let mut request = Request::default();
    match (bundle, manifest) {
        (Some(bundle), _) => {
            add_options(&mut request);
            request = super::pack::admit(&bundle, &request, &consent.read()?)?;
        }
        (None, Some(file)) => request = manifest::load(&file)?,
        (None, None) => request.program.name = name.unwrap_or_default(),
    }
    request.program.args.extend(words);
    let is_signed = request.signed().is_some();
    if is_signed && !inherited.is_empty() {
        return Err(no_sockets());
    }
    if let Some(option) = policy.first_beyond_variables().filter(|_| is_signed) {
        return Err(Error::new(format!("{option} cannot be added to a signed manifest"))
            .help("put it in the manifest, and sign that again"));
    }
    if is_signed && serve.is_some() {
        return Err(Error::new("a signed manifest says for itself whether it is served")
            .help("give it a [serve] table, and start it with `clathra run`"));
    }
    add_options(&mut request);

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

fn no_sockets() -> Error {
    Error::new("an enclave whose policy is signed cannot take inherited sockets")
        .help("let it listen for itself, and start it without socket activation")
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
