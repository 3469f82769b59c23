//! `clathra run` and `clathra serve`

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clathra_hosted::activation;
use clathra_linux::checkpoint::Name;
use clathra_linux::{Finished, Sandbox, Statistics};
use clathra_sgx::machine::Machine;
use libos_core::pal::Report;
use libos_core::policy::Config;

use crate::arguments::{Backend, RunOptions, ServeOptions};
use crate::checkpoint::Description;
use crate::error::{Error, Result};
use crate::explain::Explainer;
use crate::plan::Plan;
use crate::request::Request;
use crate::text::{printable, reason, say};
use crate::{enclave, manifest, outcome, vault};

/// A sandbox's further warnings are dropped.
const MAX_WARNINGS: u32 = 16;

pub fn run(options: RunOptions, serve: Option<ServeOptions>) -> Result<ExitCode> {
    let inherited = activation::inherit().map_err(|error| Error::new(error.to_string()))?;
    let bundle = super::pack::named_by(&options)?;
    let is_edp = serve.is_none() && super::edp::is_asked_for(&options);
    if is_edp && options.name.is_some() {
        return Err(no_name());
    }
    if is_edp {
        return if inherited.is_empty() { super::edp::run(options) } else { Err(no_sockets()) };
    }
    let RunOptions {
        command,
        manifest,
        backend,
        name: sandbox_name,
        trace,
        explain,
        stats,
        policy,
        consent,
    } = options;
    let add_options = |request: &mut Request| {
        policy.clone().add_to(request);
        serve.iter().for_each(|serve| serve.clone().add_to(request));
        request.inherited.clone_from(&inherited);
    };
    let mut words = command.into_iter();
    let name = if manifest.is_none() { words.next() } else { None };
    let mut request = Request::default();
    match (&bundle, manifest) {
        (Some(bundle), _) => {
            add_options(&mut request);
            request = super::pack::admit(bundle, &request, &consent.read()?)?;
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
    if sandbox_name.is_some() && !matches!(backend, Backend::Linux) {
        return Err(no_name());
    }
    let plan = Plan::new(&request)?;
    vault::prepare(&plan.config.policy)?;
    let program = request.program.name.clone();
    Watch { trace, explain, stats }.over(&plan, program.as_ref(), |config, show| match backend {
        Backend::Linux => {
            let named =
                |name: String| claim(&name, &Description::new(request, &plan, bundle.as_ref())?);
            let name = sandbox_name.map(named).transpose()?;
            Ok(clathra_linux::run_movable(Sandbox { config }, None, name, show)?)
        }
        Backend::Hosted => super::hosted::run(config, plan.launch(), show),
        Backend::Sgx => enclave::run(Machine::Hardware, &request, config, show),
        Backend::SgxSim => enclave::run(Machine::Simulated, &request, config, show),
    })
}

/// What the user wants to be told of a run.
pub struct Watch {
    pub trace: bool,
    pub explain: bool,
    pub stats: Option<PathBuf>,
}

impl Watch {
    /// Has `backend` run the sandbox to its end. `program` is as the user typed it.
    pub fn over(
        self,
        plan: &Plan,
        program: &Path,
        backend: impl FnOnce(Config, &mut (dyn FnMut(Report) + Send)) -> Result<Finished>,
    ) -> Result<ExitCode> {
        let Self { trace, explain, stats } = self;
        let stats = stats.map(StatsFile::create).transpose()?;
        let mut explainer = Explainer::new(&plan.view);
        let mut warnings = 0..MAX_WARNINGS;
        let mut show = |report| match report {
            Report::Warning(line) if warnings.next().is_some() => {
                say(format_args!("clathra: {}", printable(&line)))
            }
            Report::Trace(line) if trace => say(printable(&line)),
            Report::Refused(refusal) if explain => {
                explainer.explain(&refusal).into_iter().for_each(say)
            }
            _ => {}
        };
        let finished = backend(Config { trace, explain, ..plan.config.clone() }, &mut show)?;
        if let Some(stats) = stats {
            stats.write(finished.statistics)?;
        }
        outcome::status(finished.outcome, plan, program).map(ExitCode::from)
    }
}

pub fn claim(name: &str, description: &Description) -> Result<Name> {
    Name::claim(name, &description.to_bytes()?).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::new(format!("another sandbox is called {name:?}")),
        _ => Error::new(format!("cannot call the sandbox {name:?}: {}", reason(&error))),
    })
}

fn no_name() -> Error {
    Error::new("--name is for checkpoints, which only the linux backend makes")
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
