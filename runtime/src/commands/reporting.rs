//! Reports on a run: warnings, `--trace`, `--explain`, `--stats` and the exit status.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clathra_linux::{Finished, Statistics};
use clathra_manifest::error::{Error, Result};
use clathra_manifest::explain::Explainer;
use clathra_manifest::outcome;
use clathra_manifest::output::say;
use clathra_manifest::plan::Plan;
use clathra_manifest::text::{printable, reason};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, Outcome, Report};
use libos_base::policy::Config;

use super::time_limit;

/// A sandbox's further warnings are dropped.
const MAX_WARNINGS: u32 = 16;
/// How many refusals are explained unasked, after a failure.
const MAX_HINTS: usize = 4;

pub struct Reporting {
    pub trace: bool,
    pub explain: bool,
    pub stats: Option<PathBuf>,
}

impl Reporting {
    /// Has `backend` run the sandbox to its end. `program` is as the user typed it.
    pub fn run(
        self,
        plan: &Plan,
        program: &Path,
        backend: impl FnOnce(Config, &mut (dyn FnMut(Report) + Send)) -> Result<Finished>,
    ) -> Result<ExitCode> {
        let Self { trace, explain, stats } = self;
        time_limit::set(plan.config.policy.limits.time, plan.config.policy.has_vault());
        let stats = stats.map(StatsFile::create).transpose()?;
        let explain_serious = io::stderr().is_terminal();
        let mut explainer = Explainer::new(&plan.view);
        let (mut warnings, mut hints) = (0..MAX_WARNINGS, Vec::new());
        let mut show = |report| match report {
            Report::Warning(line) if warnings.next().is_some() => {
                say(format_args!("clathra: {}", printable(&line)))
            }
            Report::Trace(line) if trace => say(printable(&line)),
            Report::Refused(refusal) if explain => {
                explainer.explain(&refusal).into_iter().for_each(say)
            }
            Report::Refused(refusal) if explain_serious && hints.len() <= MAX_HINTS => {
                hints.extend(explainer.explain(&refusal))
            }
            _ => {}
        };
        let config = Config { trace, explain, explain_serious, ..plan.config.clone() };
        let finished = backend(config, &mut show)?;
        if has_failed(&finished.outcome) {
            hints.iter().take(MAX_HINTS).for_each(say);
            if hints.len() > MAX_HINTS {
                say("clathra: --explain lists the other refusals");
            }
        }
        if let Some(stats) = stats {
            stats.write(finished.statistics)?;
        }
        outcome::status(finished.outcome, plan, program).map(ExitCode::from)
    }
}

/// Whether the first process has failed, and was not just told to end.
fn has_failed(outcome: &Outcome) -> bool {
    match *outcome {
        Outcome::Exited(status) => status != 0,
        Outcome::Signaled(signal) => {
            !Command::PASSED_ON.contains(&signal) && signal != Signal::PIPE
        }
        _ => false,
    }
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
