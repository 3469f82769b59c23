//! The proxy: a fork of the command, in its own session, that represents a guest process on the host.
//!
//! It outlives the command, and so becomes the child of the engine, which waits for its status.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process;

use clathra_linux::container::{Caller, close_inherited, fork};
use clathra_manifest::error::{Error, Result, Status};
use clathra_manifest::outcome::{exceeded, unsaved};
use clathra_manifest::paths::as_path;
use clathra_manifest::text::errno_reason;
use libos_base::abi::Errno;
use libos_base::abi::signal::Signal;
use libos_base::pal;
use libos_base::pal::{ExecError, Outcome, StartError};
use libos_base::policy::{Limits, Program};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, WaitOptions, kill_process, pidfd_open, setsid, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Process;
use crate::errors::cannot;
use crate::log::Log;
use crate::options::ProcessOptions;
use crate::state;
use crate::terminal::{Relay, Terminal};

/// Nothing if the guest's process is ready, and otherwise an error's status and text.
type StartResult = Option<(u8, String)>;

/// Between the command and its proxy. Each message is a line of JSON.
struct Channel(UnixStream);

impl Channel {
    /// If the other side has gone, the next step finds that out.
    fn send(&self, message: &impl Serialize) {
        let text = serde_json::to_string(message).unwrap_or_default();
        let _ = (&self.0).write_all((text + "\n").as_bytes());
    }

    /// The sides take turns, so nothing is read ahead.
    fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&BufReader::new(&self.0).lines().next()?.ok()?).ok()
    }
}

pub enum Side {
    Command(Proxy),
    Proxy(Command),
}

/// Makes the proxy for `process`. This returns in both. With `new_pid_namespace`, it gets a PID
/// namespace of its own.
pub fn fork_proxy(
    process: &Process,
    process_options: &ProcessOptions,
    detach: bool,
    new_pid_namespace: bool,
) -> Result<Side> {
    if process_options.preserve_fds > 0 {
        return Err(Error::new(
            "--preserve-fds is not supported: a guest inherits only the three standard streams",
        ));
    }
    let terminal = Terminal::choose(process, process_options.console_socket.as_deref(), detach)?;
    let (ours, theirs) = UnixStream::pair().map_err(cannot("make a socket"))?;
    Ok(match fork(new_pid_namespace).map_err(cannot("start a process"))? {
        Some(pid) => {
            let relay = terminal.and_then(Terminal::into_relay);
            Side::Command(Proxy { pid, channel: Channel(ours), relay })
        }
        None => Side::Proxy(Command { channel: Some(Channel(theirs)), terminal }),
    })
}

/// The command, as its proxy sees it.
pub struct Command {
    /// `None` once it has had its verdict.
    channel: Option<Channel>,
    terminal: Option<Terminal>,
}

impl Command {
    /// Waits for the command's word, does `work` with it, and exits with the status that gives.
    pub fn serve<T: DeserializeOwned>(
        mut self,
        log: &Log,
        work: impl FnOnce(T, &mut dyn FnMut()) -> Result<u8>,
    ) -> ! {
        let Some(message) = self.channel.as_ref().and_then(Channel::receive) else {
            process::exit(Status::Failed as i32)
        };
        let terminal = self.terminal.take();
        let detached = (setsid().map_err(Into::into))
            .and_then(|_| terminal.map_or(Ok(()), Terminal::adopt))
            .and_then(|()| close_inherited())
            .map_err(cannot("leave the caller's session"));
        let mut ready =
            || self.channel.take().iter().for_each(|channel| channel.send(&StartResult::None));
        let status = detached.and_then(|()| work(message, &mut ready)).unwrap_or_else(|error| {
            let Some(channel) = &self.channel else { return log.fail(&error) };
            channel.send(&Some((error.status() as u8, error.summary())));
            error.status() as u8
        });
        process::exit(status.into())
    }
}

/// The proxy, as the command sees it.
pub struct Proxy {
    pub pid: Pid,
    channel: Channel,
    relay: Option<Relay>,
}

impl Proxy {
    /// Gives it the `message` for which it waits, and returns once the guest's process is ready.
    pub fn release(&self, message: &impl Serialize) -> Result<()> {
        self.channel.send(message);
        match self.channel.receive::<StartResult>() {
            Some(None) => Ok(()),
            Some(Some((number, message))) => {
                let known = [Status::CannotRun, Status::NotFound, Status::Killed];
                let status = known.into_iter().find(|&status| status as u8 == number);
                Err(Error::new(message).with_status(status.unwrap_or(Status::Failed)))
            }
            None => Err(Error::new("the process was killed before it could start")
                .help("the container may have ended, or have too little memory")),
        }
    }

    pub fn write_pid_file(&self, pid_file: Option<&Path>) -> Result<()> {
        let Some(path) = pid_file else { return Ok(()) };
        state::replace(path, self.pid.to_string().as_bytes())
            .map_err(cannot(format!("write {path:?}")))
    }

    pub fn kill(self) {
        // It is this process's child, so its number is still its own.
        let _ = kill_process(self.pid, rustix::process::Signal::KILL);
        let _ = self.reap();
    }

    /// Passes on the caller's signals and terminal until it ends, and returns its status.
    pub fn wait_attached(mut self) -> Result<u8> {
        self.relay_until_end().map_err(cannot("wait for the process"))?;
        self.reap()
    }

    fn relay_until_end(&mut self) -> std::io::Result<()> {
        let (caller, process) = (Caller::attach()?, pidfd_open(self.pid, PidfdFlags::empty())?);
        self.relay.as_mut().map_or(Ok(()), Relay::begin)?;
        let mut relay = self.relay.as_ref();
        loop {
            let output = relay.map_or(process.as_fd(), |relay| relay.master.as_fd());
            let sources = [process.as_fd(), caller.as_fd(), output];
            let mut watched = sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut watched, None))?;
            let [has_ended, _, has_output] = watched.map(|source| !source.revents().is_empty());
            if has_ended {
                relay.into_iter().for_each(drain);
                return Ok(());
            }
            relay = relay.filter(|relay| !has_output || relay.show());
            for command in caller.commands() {
                let (pal::Command::Signal(signal) | pal::Command::TerminalSignal(signal)) = command
                else {
                    continue;
                };
                match (relay, rustix::process::Signal::from_named_raw(signal.number())) {
                    (Some(relay), _) if signal == Signal::WINCH => relay.resize(),
                    (_, signal) => signal.map_or(Ok(()), |it| kill_process(self.pid, it))?,
                }
            }
        }
    }

    fn reap(&self) -> Result<u8> {
        let ended = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        let status = ended.map_err(cannot("wait for the process"))?.map(|(_, status)| status);
        let by_signal = status.and_then(|it| it.terminating_signal()).map(|signal| 128 + signal);
        Ok(by_signal.or(status.and_then(|it| it.exit_status())).unwrap_or_default() as u8)
    }
}

/// Shows what a process wrote before it ended. Others may still be writing, so there is a limit.
fn drain(relay: &Relay) {
    const MORE_THAN_A_TERMINAL_HOLDS: usize = 256;
    let has_output =
        || poll(&mut [PollFd::new(&relay.master, PollFlags::IN)], Some(&Timespec::default()));
    (0..MORE_THAN_A_TERMINAL_HOLDS).all(|_| has_output() == Ok(1) && relay.show());
}

/// The status that a proxy exits with. Engines tell 126 from 127 by the words of runc's errors.
pub fn status(outcome: Outcome, program: &Program, limits: Limits) -> Result<u8> {
    match outcome {
        Outcome::Exited(status) => Ok(status),
        Outcome::Signaled(signal) => Ok(128 + signal.number() as u8),
        Outcome::NotStarted(StartError::Program(error)) => Err(cannot_run(error, &program.path)),
        Outcome::NotStarted(StartError::Directory(error)) => {
            let cwd = as_path(&program.cwd);
            Err(Error::new(format!(
                "cannot enter working directory {cwd:?}: {}",
                errno_reason(error)
            )))
        }
        Outcome::NotStarted(StartError::Mount { error, .. }) => {
            Err(Error::new(format!("cannot attach a mount: {}", errno_reason(error))))
        }
        Outcome::Exceeded(limit) => Err(exceeded(limit, limits)),
        Outcome::Unsaved(error) => Err(unsaved(error)),
        Outcome::Saved | Outcome::NotRestored(_) => {
            Err(Error::new("the container's kernel reported a checkpoint, which was not requested"))
        }
        Outcome::Failed(why) => Err(Error::new(format!("the sandbox failed: {why}"))),
    }
}

fn cannot_run(ExecError { error, interpreter, flaw }: ExecError, name: &[u8]) -> Error {
    let is_missing = error == Errno::NOENT && interpreter.is_none();
    let why = match (interpreter, flaw) {
        _ if is_missing && !name.contains(&b'/') => "executable file not found in $PATH".into(),
        (Some(path), Some(flaw)) => format!("its interpreter {:?} {flaw}", as_path(&path)),
        (Some(path), None) => {
            format!("its interpreter {:?}: {}", as_path(&path), errno_reason(error))
        }
        (None, Some(flaw)) => format!("it {flaw}"),
        (None, None) => errno_reason(error),
    };
    Error::new(format!("cannot run {:?}: {why}", as_path(name))).with_status(if is_missing {
        Status::NotFound
    } else {
        Status::CannotRun
    })
}
