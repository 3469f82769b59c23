//! Converts a sandbox's outcome into an exit status or an error message.

use std::path::Path;

use libos_base::abi::Errno;
use libos_base::pal::{CheckpointError, ExecError, Outcome, StartError};
use libos_base::policy::{KeySource, Limit, Limits, Mount, Source};
use libos_base::protected::UNKNOWN_VERSION;
use libos_base::protected::vault::WRONG_KEY;

use crate::error::{Error, Result, Status};
use crate::output::say;
use crate::paths::as_path;
use crate::plan::Plan;
use crate::quantity::{Period, Size};
use crate::text::{errno_reason, mount_option};
use crate::vault;
use crate::view::{Entry, Resolved};

/// `name` is the program as the user typed it.
pub fn status(outcome: Outcome, plan: &Plan, name: &Path) -> Result<u8> {
    match outcome {
        Outcome::Exited(status) => Ok(status),
        Outcome::Signaled(signal) => Ok(128 + signal.number() as u8),
        Outcome::NotStarted(error) => Err(not_started(error, plan, name)),
        Outcome::Exceeded(limit) => Err(exceeded(limit, plan.config.policy.limits)),
        Outcome::Unsaved(error) => Err(unsaved(error)),
        Outcome::Saved => {
            say("clathra: the sandbox was saved in a checkpoint, and has ended");
            Ok(Status::Killed as u8)
        }
        Outcome::NotRestored(cause) => {
            Err(Error::new(format!("cannot restore the checkpoint: {}", failure(cause))))
        }
        Outcome::Failed(why) => Err(Error::new(format!("the sandbox failed: {why}"))),
    }
}

pub fn not_started(error: StartError, plan: &Plan, name: &Path) -> Error {
    match error {
        StartError::Program(error) => cannot_run(error, plan, name),
        StartError::Directory(error) => {
            let cwd = as_path(&plan.config.program.cwd);
            Error::new(format!("cannot enter working directory {cwd:?}: {}", errno_reason(error)))
        }
        StartError::Mount { index, error } => match plan.config.policy.mounts.get(index) {
            Some(mount) => cannot_mount(mount, error),
            None => Error::new(format!("cannot mount the wasm engine: {}", errno_reason(error))),
        },
    }
}

/// Why a sandbox was not saved or restored, to follow a colon.
pub fn failure(CheckpointError { what, error }: CheckpointError) -> String {
    let why = |error| {
        if error == Errno::BADMSG { "the image is malformed".into() } else { errno_reason(error) }
    };
    what.into_iter().chain(error.map(why)).collect::<Vec<_>>().join(": ")
}

pub fn unsaved(error: Errno) -> Error {
    Error::new(format!(
        "cannot commit the last changes to an encrypted mount: {}",
        errno_reason(error)
    ))
}

pub fn exceeded(limit: Limit, limits: Limits) -> Error {
    let (what, status) = match (limit, limits) {
        (Limit::Time, Limits { time: Some(time), .. }) => {
            (format!("its time limit of {}", Period(time)), Status::TimedOut)
        }
        (Limit::Memory, Limits { memory: Some(bytes), .. }) => {
            (format!("its memory limit of {}", Size(bytes)), Status::Killed)
        }
        _ => ("a limit that Clathra did not set".into(), Status::Failed),
    };
    Error::new(format!("the sandbox was ended at {what}")).with_status(status)
}

fn cannot_mount(mount: &Mount, error: Errno) -> Error {
    let refuse = |why: &str| Error::new(format!("mount {:?}: {why}", as_path(&mount.path)));
    match (&mount.source, error) {
        (Source::Trusted { index, .. }, Errno::IO) => {
            refuse(&format!("its index {:?} fails the integrity check", as_path(index)))
                .help("the index is damaged, or `clathra lock` wrote it for another manifest")
        }
        (Source::Trusted { .. }, UNKNOWN_VERSION) => refuse("its index needs a newer Clathra"),
        (Source::Encrypted { store, key: KeySource::Sealed(_) }, WRONG_KEY) => {
            vault::cannot_open(as_path(store), error)
                .help("it was sealed by another enclave, signer or machine, or by a later `svn`")
        }
        (Source::Encrypted { store, .. }, _) => vault::cannot_open(as_path(store), error),
        _ => refuse(&errno_reason(error)),
    }
}

fn cannot_run(failure: ExecError, plan: &Plan, name: &Path) -> Error {
    let ExecError { error, interpreter, flaw } = failure;
    let program = &plan.config.program;
    let culprit = as_path(interpreter.as_ref().unwrap_or(&program.path));
    let resolved = plan.view.resolve(&as_path(&program.cwd).join(culprit));
    let (fault, help) = match flaw {
        Some(flaw) => (flaw, None),
        None => diagnose(error, culprit, &resolved),
    };
    let (subject, status) = match interpreter {
        Some(_) => (format!("its interpreter {culprit:?}"), Status::CannotRun),
        None if error == Errno::NOENT => ("it".into(), Status::NotFound),
        None => ("it".into(), Status::CannotRun),
    };
    Error::new(format!("cannot run {name:?}: {subject} {fault}"))
        .with_status(status)
        .maybe_help(help)
}

/// What is wrong with a file that `execve` refused with `error`, and what would put it right.
fn diagnose(error: Errno, file: &Path, resolved: &Resolved) -> (String, Option<String>) {
    let (fault, help) = match (error, &resolved.entry) {
        (Errno::NOENT, _) if file.to_string_lossy().ends_with('\r') => {
            ("does not exist", Some("save the script with LF line ends, not CRLF".into()))
        }
        (Errno::NOENT, Entry::Missing) => {
            let guest = &resolved.path;
            match resolved.hidden_target().or_else(|| guest.exists().then(|| guest.clone())) {
                Some(host) => {
                    let help = format!("add {}", mount_option("--ro", &host, guest));
                    ("is outside the guest's view", Some(help))
                }
                None => ("does not exist", None),
            }
        }
        (Errno::ACCES | Errno::ISDIR, entry) if entry.is_host_directory() => {
            ("is a directory", None)
        }
        (Errno::ACCES, _) => ("may not be executed", Some("it needs `chmod +rx`".into())),
        (Errno::NOEXEC, _) => ("is not an ELF program, a #! script or WebAssembly", None),
        _ => return (format!("cannot be loaded: {}", errno_reason(error)), None),
    };
    (fault.into(), help)
}

#[cfg(test)]
mod tests {
    use libos_base::abi::signal::Signal;

    use super::*;
    use crate::request::Request;

    fn ended(outcome: Outcome) -> Result<u8> {
        let mut request = Request::default();
        request.program.name = "sh".into();
        status(outcome, &Plan::new(&request).unwrap(), Path::new("./job"))
    }

    fn refused(error: Errno, interpreter: Option<&str>, flaw: Option<&str>) -> String {
        let failure = ExecError {
            error,
            interpreter: interpreter.map(Into::into),
            flaw: flaw.map(Into::into),
        };
        let error = ended(Outcome::NotStarted(StartError::Program(failure))).unwrap_err();
        assert_eq!(error.status(), Status::CannotRun);
        error.to_string()
    }

    #[test]
    fn a_signal_adds_to_128() {
        assert_eq!(ended(Outcome::Signaled(Signal::TERM)).unwrap(), 143);
    }

    #[test]
    fn a_flaw_is_laid_at_the_right_file() {
        let said = refused(Errno::NOEXEC, None, Some("is cut short"));
        assert_eq!(said, r#"error: cannot run "./job": it is cut short"#);
        let said = refused(Errno::NOEXEC, Some("/ld.so"), Some("is cut short"));
        assert_eq!(said, r#"error: cannot run "./job": its interpreter "/ld.so" is cut short"#);
    }

    #[test]
    fn a_hidden_interpreter_comes_with_its_option() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        assert!(refused(Errno::NOENT, Some(path), None).ends_with(&format!("add --ro {path}")));
        assert!(refused(Errno::NOENT, Some("/bin/sh\r"), None).contains("CRLF"));
    }

    #[test]
    fn the_kernels_words_cannot_command_the_terminal() {
        let said = ended(Outcome::Failed("\x1b[2J".into())).unwrap_err().to_string();
        assert_eq!(said, r"error: the sandbox failed: \u{1b}[2J");
    }
}
