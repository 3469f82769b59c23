//! `clathra learn`: runs a program unconfined, and writes the manifest that it needs.
//!
//! The run has a permissive plan, in which a host file has its own path. So each guest
//! path that the kernel reports is also the host path to grant.

mod files;
mod include;
mod infer;
mod learned;
mod network;
mod permissive;
mod python;
mod record;

use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use clathra_linux::Sandbox;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::files::{locate_writable, replace};
use clathra_manifest::output::say;
use clathra_manifest::paths::normalize;
use clathra_manifest::request::{MountKind, MountRequest, Request};
use clathra_manifest::text::abridged;
use clathra_manifest::{Comments, outcome};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Outcome, Report};
use libos_base::policy::Config;

use self::learned::Learned;
use self::permissive::permissive_plan;
use self::record::Record;
use super::backend_error::backend_error;
use super::check::warn_if_unrunnable;
use crate::arguments::LearnOptions;

pub fn learn(LearnOptions { command, output, policy }: LearnOptions) -> Result<ExitCode> {
    let mut request = Request::default();
    let mut words = command.into_iter();
    request.program.name = words.next().unwrap_or_default();
    request.program.args.extend(words);
    policy.add_to(&mut request);
    request.mounts.iter_mut().try_for_each(make_absolute)?;
    // What could not be written afterwards is refused before the program has done anything.
    clathra_manifest::write(&request, &Comments::default())?;
    let (_, output) = locate_writable(&output)?;

    let name = PathBuf::from(&request.program.name);
    let plan = permissive_plan(&mut request)?;
    let mut record = Record::new(&plan, &request);
    let sandbox = Sandbox { config: Config { learn: true, ..plan.config.clone() } };
    let finished = clathra_linux::run_apart(sandbox, &mut |report| {
        if let Report::Used(usage) = report {
            record.add(usage);
        }
    })
    .map_err(backend_error)?;
    let (has_run, went_well) = classify(&finished.outcome);
    let status = outcome::status(finished.outcome, &plan, &name);
    if has_run {
        let spares_old = record.has_read(&output) || !went_well && output.exists();
        let output = if spares_old { output.with_added_extension("new") } else { output };
        let mut learned = Learned::infer(record, request, &output)?;
        if !went_well {
            learned.warnings.push("the program failed, and may need more to succeed".into());
        }
        save(learned, &output)?;
    }
    status.map(ExitCode::from)
}

/// Makes a mount that was given as an option mean the same in a manifest, wherever that is.
fn make_absolute(mount: &mut MountRequest) -> Result<()> {
    match &mut mount.kind {
        MountKind::Preopened { name, .. } if *name != mount.path => {
            Err(Error::new(format!("a manifest cannot give a preopen the name {name:?}"))
                .help("give --dir an absolute GUEST, or use --rw"))
        }
        MountKind::ReadOnly(host)
        | MountKind::ReadWrite(host)
        | MountKind::Preopened { host, .. } => {
            let absolute = path::absolute(&host).map(|path| normalize(&path));
            *host = absolute.map_err(|_| Error::new("the current directory is gone"))?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Whether there is anything to learn from a run, and whether it was a whole one. A server's ends
/// when it is told to.
fn classify(outcome: &Outcome) -> (bool, bool) {
    let told = [Signal::INT, Signal::TERM];
    match *outcome {
        Outcome::Exited(0) => (true, true),
        Outcome::Exited(status) => (true, told.iter().any(|it| 128 + it.number() as u8 == status)),
        Outcome::Signaled(signal) => (true, told.contains(&signal)),
        Outcome::Exceeded(_) => (true, false),
        _ => (false, false),
    }
}

fn save(Learned { request, mut comments, warnings }: Learned, output: &Path) -> Result<()> {
    comments.heading.push("What the program used in one run, as `clathra learn` saw it.".into());
    comments.heading.extend(warnings.iter().map(|warning| format!("Warning: {warning}.")));
    let text = clathra_manifest::write(&request, &comments)?;
    // The run may have been a long one, so its result is shown if it cannot be kept.
    replace(output, text.as_bytes()).inspect_err(|_| say(&text))?;
    warnings.iter().for_each(|warning| say(format!("warning: {}", abridged(warning))));
    say(format!("clathra: wrote {output:?}"));
    warn_if_unrunnable(output);
    Ok(())
}
