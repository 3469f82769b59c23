//! `clathra run` and `clathra serve`

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use clathra_linux::Sandbox;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::plan::Plan;
use clathra_manifest::request::Request;
use clathra_manifest::vault;
use host_os::activation;

use super::backend_error::backend_error;
use super::checkpoint::{Description, claim};
use super::reporting::Reporting;
use crate::arguments::{Backend, RunOptions, ServeOptions};

pub fn run(options: RunOptions, serve: Option<ServeOptions>) -> Result<ExitCode> {
    let inherited = activation::inherit().map_err(|error| Error::new(error.to_string()))?;
    let bundle = super::pack::named_by(&options)?;
    let is_edp = serve.is_none() && is_sgxs(&options);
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
        invoke,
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
    let is_plain = bundle.is_none() && manifest.is_none() && sandbox_name.is_none();
    let mut request = Request::default();
    match (&bundle, manifest) {
        (Some(bundle), _) => {
            add_options(&mut request);
            request = super::pack::admit(bundle, &request, &consent.read()?)?;
        }
        (None, Some(file)) => request = clathra_manifest::load(&file)?,
        (None, None) => request.program.name = name.unwrap_or_default(),
    }
    request.program.args.extend(words);
    let is_signed = request.signed().is_some();
    if is_signed && !inherited.is_empty() {
        return Err(no_sockets());
    }
    let mut given = policy.given().chain(invoke.as_ref().map(|_| "--invoke"));
    if let Some(option) = given.find(|&option| is_signed && option != "--env") {
        return Err(Error::new(format!("{option} cannot be added to a signed manifest"))
            .help("put it in the manifest, and sign that again"));
    }
    if is_signed && serve.is_some() {
        return Err(Error::new("`clathra serve` does not take a signed manifest")
            .help("give it a [serve] table, and start it with `clathra run`"));
    }
    if invoke.is_some() && serve.is_some() {
        return Err(Error::new("`clathra serve` does not take --invoke"));
    }
    add_options(&mut request);
    request.program.invoke = invoke.or(request.program.invoke);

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
    super::time_limit::set(request.limits.time, false);
    let mut plan = Plan::new(&request)?;
    if is_plain && matches!(backend, Backend::Linux) && !request.no_system {
        clathra_cc::add_to(&mut plan.config);
    }
    vault::prepare(&plan.config.policy)?;
    let program = request.program.name.clone();
    Reporting { trace, explain, stats }.run(&plan, program.as_ref(), |config, show| match backend {
        Backend::Linux => {
            let named =
                |name: String| claim(&name, &Description::new(request, &plan, bundle.as_ref())?);
            let name = sandbox_name.map(named).transpose()?;
            clathra_linux::run_movable(Sandbox { config }, None, name, show).map_err(backend_error)
        }
        Backend::Hosted => super::hosted::run(config, plan.launch(), show),
        Backend::Sgx | Backend::SgxSim => super::sgx::run(backend, &request, config, show),
    })
}

/// Whether the program is a host file in SGXS form, whose first record is always `ECREATE`.
fn is_sgxs(options: &RunOptions) -> bool {
    let (None, Some(name)) = (&options.manifest, options.command.first()) else { return false };
    let mut start = [0; 8];
    Path::new(name).is_file()
        && File::open(name).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"ECREATE\0"
}

fn no_name() -> Error {
    Error::new("--name is for checkpoints, which only the linux backend makes")
}

fn no_sockets() -> Error {
    Error::new("an enclave whose policy is signed cannot take inherited sockets")
        .help("let it open its own listeners, and start it without socket activation")
}
