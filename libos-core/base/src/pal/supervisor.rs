//! The supervisor, which started the sandbox and stays outside it.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{CheckpointError, Handle};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::engine::CodeQuery;
use crate::policy::{Limit, Refusal, Usage};

pub trait Supervisor {
    fn report(&self, report: Report);

    /// Reads the caller's controlling terminal, whose own handles refuse with `EBADF`. It never
    /// waits. While the caller's job is in the background it fails with `EBUSY`.
    fn read_terminal(&self, length: usize) -> Result<Vec<u8>>;

    /// A read-only file with the compiled code of the wasm file `module`. Interruptible.
    fn compiled_code(&self, module: &Handle, query: CodeQuery) -> Result<Handle>;
}

/// What the kernel tells the outside. Its text is the guest's, and may hold anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// One line of `--trace`, without its line end.
    Trace(String),
    /// For `--explain`.
    Refused(Refusal),
    /// A signal has stopped the first process.
    Stopped,
    /// The sandbox is over.
    Ended(Outcome),
    /// For `clathra learn`.
    Used(Usage),
    /// A container's first process has found its program, and waits for [`Command::Begin`]. Or a
    /// sandbox has been restored, and goes on.
    Ready,
    /// The job with this number has found its program.
    JobStarted(u64),
    JobEnded(u64, Outcome),
    /// The answer to [`Command::Save`]. After a success every guest waits for [`Command::Resume`].
    Saved(Result<(), CheckpointError>),
    /// A line for the user: the cause of a failure that an error number cannot give.
    Warning(String),
}

/// How a sandbox ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(u8),
    Signaled(Signal),
    NotStarted(StartError),
    /// The supervisor ended it at this limit.
    Exceeded(Limit),
    /// The first process ended, but the last changes to an encrypted mount could not be stored.
    Unsaved(Errno),
    /// The kernel could not go on, for this reason.
    Failed(String),
    /// The supervisor ended it, once it was safe in a checkpoint.
    Saved,
    NotRestored(CheckpointError),
}

/// Why the first process never ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartError {
    /// The mount with this index in the policy could not be attached.
    Mount {
        index: usize,
        error: Errno,
    },
    /// The working directory could not be entered.
    Directory(Errno),
    Program(ExecError),
}

/// Why a program cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecError {
    /// What `execve` returns.
    pub error: Errno,
    /// The interpreter that is at fault, if it is not the program itself.
    pub interpreter: Option<Vec<u8>>,
    /// What is wrong with the file's contents, as in "is cut short".
    pub flaw: Option<String>,
}

impl ExecError {
    /// `ENOEXEC`, with the reason.
    pub fn flawed(flaw: &str) -> Self {
        Self { flaw: Some(flaw.into()), ..Errno::NOEXEC.into() }
    }

    /// Blames the interpreter at `path`, unless one is blamed already.
    pub fn in_interpreter(self, path: &[u8]) -> Self {
        Self { interpreter: self.interpreter.or_else(|| Some(path.into())), ..self }
    }
}

impl From<Errno> for ExecError {
    fn from(error: Errno) -> Self {
        Self { error, interpreter: None, flaw: None }
    }
}

/// What the outside tells the kernel.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Send a signal to the first process.
    Signal(Signal),
    /// Send a signal from the caller's terminal to the process group in its foreground.
    TerminalSignal(Signal),
    /// Let a container's first process run.
    Begin,
    /// Send a signal to every process.
    SignalAll(Signal),
    /// Start a job, under this number. It comes with handles, so the PAL takes it, and calls
    /// `Kernel::start_job`.
    StartJob(u64),
    Job(u64, JobCommand),
    /// Write a checkpoint to the handle that comes along. The PAL takes it, and calls
    /// `Kernel::save`.
    Save,
    Resume,
    /// Brings one handle of an [`Arrival`](super::Arrival), before the kernel starts.
    Take,
}

/// As the [`Command`]s of these names, for a job and its terminal.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum JobCommand {
    Signal(Signal),
    TerminalSignal(Signal),
}

impl Command {
    /// What a caller's shell or terminal sends. None of them is a fault, a timer or a child's end.
    pub const PASSED_ON: [Signal; 10] = [
        Signal::INT,
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
        Signal::USR1,
        Signal::USR2,
        Signal::WINCH,
        Signal::TSTP,
        Signal::TTIN,
        Signal::CONT,
    ];
}
