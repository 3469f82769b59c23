//! The pseudo-terminal of a container, or of a process that is run in one.
//!
//! Its master goes to the engine. Without one, a command that waits relays the caller's terminal,
//! which a sandbox could otherwise go on reading once that command has returned.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use clathra_manifest::error::{Error, Result};
use rustix::cmsg_space;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::ioctl_tiocsctty;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios::{
    OptionalActions, Termios, Winsize, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

use crate::config::{Process, WindowSize};
use crate::errors::cannot;

pub struct Terminal {
    /// Present if it is to be relayed.
    master: Option<File>,
    slave: OwnedFd,
    /// Which of the standard streams it takes the place of.
    streams: [bool; 3],
}

impl Terminal {
    /// `None` if `process` gets the caller's streams as they are.
    pub fn choose(process: &Process, socket: Option<&Path>, detach: bool) -> Result<Option<Self>> {
        let streams = match (process.terminal, socket) {
            (true, None) if detach => {
                return Err(Error::new("a process with a terminal needs --console-socket"));
            }
            (false, Some(_)) => {
                return Err(Error::new("--console-socket needs a process with a terminal"));
            }
            (true, _) => [true; 3],
            (false, None) => [stdin(), stdout(), stderr()].map(|it| !detach && isatty(it)),
        };
        if !streams.contains(&true) {
            return Ok(None);
        }
        let mut terminal =
            Self::open(streams, process.console_size).map_err(cannot("make a terminal"))?;
        if let Some((socket, master)) = socket.zip(terminal.master.take_if(|_| socket.is_some())) {
            send(master.as_fd(), socket)
                .map_err(cannot(format!("send a terminal to {socket:?}")))?;
        }
        Ok(Some(terminal))
    }

    fn open(streams: [bool; 3], size: Option<WindowSize>) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        match size {
            Some(WindowSize { height, width }) => {
                let size = Winsize { ws_row: height, ws_col: width, ws_xpixel: 0, ws_ypixel: 0 };
                tcsetwinsize(&master, size)?;
            }
            None => copy_size(master.as_fd()),
        }
        Ok(Self { slave: ioctl_tiocgptpeer(&master, flags)?, master: Some(master.into()), streams })
    }

    /// Makes it the controlling terminal of this process, which leads a session, and its streams.
    pub fn adopt(self) -> io::Result<()> {
        ioctl_tiocsctty(&self.slave)?;
        let copies =
            [dup2_stdin::<&OwnedFd>, dup2_stdout, dup2_stderr].into_iter().zip(self.streams);
        Ok(copies.filter(|(_, wanted)| *wanted).try_for_each(|(copy, _)| copy(&self.slave))?)
    }

    /// Keeps what the caller's end needs, if it is to be relayed.
    pub fn into_relay(self) -> Option<Relay> {
        let [input, output, error] = self.streams;
        let screen = [(output, stdout()), (error, stderr()), (input, stdin())];
        let (_, screen) = screen.into_iter().find(|(is_relayed, _)| *is_relayed)?;
        let screen = screen.try_clone_to_owned().ok()?.into();
        Some(Relay { master: self.master?, screen, has_input: input, settings: None })
    }
}

fn send(master: BorrowedFd<'_>, socket: &Path) -> io::Result<()> {
    let (name, descriptors) = (ptsname(master, [])?, [master]);
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let name = [IoSlice::new(name.as_bytes())];
    sendmsg(UnixStream::connect(socket)?, &name, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Gives `terminal` the size of the caller's, if there is one.
fn copy_size(terminal: BorrowedFd<'_>) {
    let size = [stdin(), stdout(), stderr()].into_iter().find_map(|it| tcgetwinsize(it).ok());
    size.map(|size| tcsetwinsize(terminal, size));
}

/// Copies between a terminal and the caller's streams. Dropping it restores the caller's settings.
pub struct Relay {
    pub master: File,
    screen: File,
    has_input: bool,
    settings: Option<Termios>,
}

impl Relay {
    /// Passes input on from now until this process ends.
    pub fn begin(&mut self) -> io::Result<()> {
        if !self.has_input {
            return Ok(());
        }
        self.settings = tcgetattr(stdin()).ok();
        if let Some(mut raw) = self.settings.clone() {
            raw.make_raw();
            tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let mut master = self.master.try_clone()?;
        thread::Builder::new().spawn(move || io::copy(&mut io::stdin(), &mut master)).map(drop)
    }

    /// Passes on output that is waiting. Returns whether there may be more.
    pub fn show(&self) -> bool {
        let mut bytes = [0; 4096];
        let count = (&self.master).read(&mut bytes).unwrap_or(0);
        // With no reader the output is lost, and the process goes on.
        let _ = (&self.screen).write_all(&bytes[..count]);
        count > 0
    }

    pub fn resize(&self) {
        copy_size(self.master.as_fd());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.settings.as_ref().map(|settings| tcsetattr(stdin(), OptionalActions::Now, settings));
    }
}
