//! Starting an embedded guest.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use clathra_hosted::Process;
use clathra_manifest::explain::Explainer;
use clathra_manifest::paths::to_bytes;
use clathra_manifest::plan::Plan;
use clathra_manifest::text::{errno_reason, printable, reason};
use clathra_manifest::{error, outcome, vault};
use libos_base::engine::Launch;
use libos_base::pal::{Report, Stdio};
use libos_base::policy::Program;
use wasi_bridge::preview1;

use super::{Error, Policy, Wasi};

type Listener = Box<dyn FnMut(&str) + Send>;

/// What sets one guest apart from others under the same [`Policy`].
#[must_use]
pub struct Builder<'a> {
    policy: &'a Policy,
    args: Vec<Vec<u8>>,
    env: Vec<(Vec<u8>, Vec<u8>)>,
    streams: [Option<OwnedFd>; 3],
    inherits_streams: bool,
    on_call: Option<Listener>,
    on_refusal: Option<Listener>,
}

impl Wasi {
    /// Begins to describe a guest under `policy`.
    pub fn builder(policy: &Policy) -> Builder<'_> {
        Builder::new(policy)
    }
}

impl<'a> Builder<'a> {
    fn new(policy: &'a Policy) -> Self {
        let (args, env, streams) = Default::default();
        Self {
            policy,
            args,
            env,
            streams,
            inherits_streams: false,
            on_call: None,
            on_refusal: None,
        }
    }

    /// Adds arguments, after the guest's name and any that a manifest has.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(to_bytes));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((to_bytes(name), to_bytes(value)));
        self
    }

    /// Gives the guest a file, pipe, socket or terminal as its standard input.
    pub fn stdin(self, stream: impl Into<OwnedFd>) -> Self {
        self.stream(0, stream.into())
    }

    /// As [`stdin`](Self::stdin), for standard output.
    pub fn stdout(self, stream: impl Into<OwnedFd>) -> Self {
        self.stream(1, stream.into())
    }

    /// As [`stdin`](Self::stdin), for standard error.
    pub fn stderr(self, stream: impl Into<OwnedFd>) -> Self {
        self.stream(2, stream.into())
    }

    fn stream(mut self, number: usize, stream: OwnedFd) -> Self {
        self.streams[number] = Some(stream);
        self
    }

    /// Makes each standard stream that is not given a copy of this process's, and not `/dev/null`.
    pub fn inherit_stdio(self) -> Self {
        Self { inherits_streams: true, ..self }
    }

    /// Passes on each line of `--trace`, on the thread that runs the guest.
    pub fn trace(self, listener: impl FnMut(&str) + Send + 'static) -> Self {
        Self { on_call: Some(Box::new(listener)), ..self }
    }

    /// Passes on each line of `--explain`, on the thread that runs the guest.
    pub fn explain(self, listener: impl FnMut(&str) + Send + 'static) -> Self {
        Self { on_refusal: Some(Box::new(listener)), ..self }
    }

    /// Makes the guest's kernel, and opens its directories and its listeners.
    ///
    /// # Errors
    ///
    /// If one of those cannot be opened, or a string is not fit for a guest.
    pub fn start(self) -> Result<Wasi, Error> {
        self.build().map_err(Error)
    }

    fn build(self) -> error::Result<Wasi> {
        let (process, launch) = self.kernel()?;
        let imports = preview1::Wasi::for_any_module(process.clone() as _, &launch)
            .map_err(|error| error::Error::new(format!("cannot start the guest: {error}")))?;
        Ok(Wasi { imports, process })
    }

    /// The guest's process, with nothing opened in it yet.
    pub(super) fn kernel(self) -> error::Result<(Arc<Process>, Launch)> {
        let Self { policy, args, env, streams, inherits_streams, on_call, on_refusal } = self;
        let mut plan = policy.plan()?;
        extend(&mut plan.config.program, args, env)?;
        (plan.config.trace, plan.config.explain) = (on_call.is_some(), on_refusal.is_some());
        vault::prepare(&plan.config.policy)?;
        let stdio = standard_streams(streams, inherits_streams).map_err(|error| {
            error::Error::new(format!("cannot open a standard stream: {}", reason(&error)))
        })?;

        let report = reporter(&plan, on_call, on_refusal);
        let process = match Process::start(plan.config.clone(), stdio, report) {
            Err(clathra_hosted::Error::NotStarted(error)) => {
                return Err(outcome::not_started(error, &plan, Path::new("guest")));
            }
            started => Arc::new(started.map_err(|error| error::Error::new(error.to_string()))?),
        };
        if let Some(count) = policy.open_files {
            process.limit_descriptors(count.into()).map_err(|error| {
                error::Error::new(format!(
                    "cannot allow {count} open files: {}",
                    errno_reason(error)
                ))
            })?;
        }
        Ok((process, plan.launch()))
    }
}

impl fmt::Debug for Builder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("policy", self.policy).finish_non_exhaustive()
    }
}

fn extend(
    program: &mut Program,
    args: Vec<Vec<u8>>,
    env: Vec<(Vec<u8>, Vec<u8>)>,
) -> error::Result<()> {
    program.args.extend(args);
    for (mut entry, value) in env {
        if entry.is_empty() || entry.contains(&b'=') {
            return Err(error::Error::new("a variable's name cannot be empty or hold `=`"));
        }
        entry.push(b'=');
        program.env.retain(|earlier| !earlier.starts_with(&entry));
        program.env.push([entry, value].concat());
    }
    match program.args.iter().chain(&program.env).any(|text| text.contains(&0)) {
        true => Err(error::Error::new("an argument or a variable cannot hold NUL")),
        false => Ok(()),
    }
}

fn standard_streams(given: [Option<OwnedFd>; 3], inherit: bool) -> io::Result<[Option<Stdio>; 3]> {
    let mut streams = if inherit { clathra_hosted::standard_streams() } else { Default::default() };
    for (stream, given) in streams.iter_mut().zip(given) {
        let file = match given {
            Some(file) => file,
            None if inherit => continue,
            None => File::options().read(true).write(true).open("/dev/null")?.into(),
        };
        *stream = Some(clathra_hosted::stream(file)?);
    }
    Ok(streams)
}

fn reporter(
    plan: &Plan,
    on_call: Option<Listener>,
    on_refusal: Option<Listener>,
) -> impl Fn(Report) + Send + Sync + use<> {
    let on_refusal = on_refusal.map(|listener| (Explainer::new(plan.view.clone()), listener));
    let listeners = Mutex::new((on_call, on_refusal));
    move |report| match (report, &mut *listeners.lock().unwrap_or_else(PoisonError::into_inner)) {
        (Report::Trace(line), (Some(listener), _)) => listener(&printable(&line)),
        (Report::Refused(refusal), (_, Some((explainer, listener)))) => {
            explainer.explain(&refusal).inspect(|line| listener(line));
        }
        _ => {}
    }
}
