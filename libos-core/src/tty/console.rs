//! The caller's terminal, which a guest knows as `/dev/console`.
//!
//! The host does the line discipline, and the kernel the job control. Transfers are those of any
//! other standard stream, which never change the flags that they share with the caller's shell.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCXONC, TIOCSWINSZ};
use zerocopy::{FromZeros, IntoBytes};

use super::job_control::{self, Session};
use super::{Terminal, When, ioctl};
use crate::abi::fs::{FileKind, OpenFlags};
use crate::abi::poll::Events;
use crate::abi::terminal::{Key, LocalModes, Termios, WindowSize};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::dev::{CONSOLE, DeviceNode};
use crate::fs::saved::FileState;
use crate::fs::{Dentry, File, FileOps, Io, Owner};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::{self, Handle, host_io};
use crate::process::{CALLER, Task};
use crate::wait::Sources;

/// Puts those of the standard streams that are a terminal under job control, in the session of
/// `task`.
pub fn attach(task: &Task, stdio: [Option<Arc<File>>; 3]) -> [Option<Arc<File>>; 3] {
    let handles = stdio.each_ref().map(|stream| host_terminal(task, stream.as_ref()?));
    let terminals =
        || stdio.iter().zip(&handles).filter_map(|(it, on)| it.as_ref().zip(on.as_ref()));
    let Some((first, handle)) = terminals().next() else { return stdio };
    let find = |wanted: fn(OpenFlags) -> bool| {
        terminals().map(|(it, _)| it).find(|it| wanted(it.flags())).unwrap_or(first).clone()
    };
    let (input, output) = (find(OpenFlags::readable), find(OpenFlags::writable));

    let kernel = &task.kernel;
    let (uid, gid) = (task.credentials().uid.real, task.credentials().gid.real);
    let node = DeviceNode::new(kernel.new_file_id(), CONSOLE, Owner { uid, gid, mode: 0o620 });
    let dentry = Dentry::nameless(kernel.anon_mount.clone(), b"/dev/console".into(), node.clone());
    let console = Arc::new(Console { node, handle: handle.clone(), input, output });
    let session = task.process.session();
    if session == CALLER {
        *kernel.terminals.console.lock() = Some(console.clone());
    }
    kernel.terminals.sessions.lock().insert(session, Session::on(console.clone(), session));

    core::array::from_fn(|index| {
        let stream = stdio[index].clone()?;
        if handles[index].is_none() {
            return Some(stream);
        }
        let (console, flags) = (console.clone(), stream.flags());
        let file = ConsoleFile {
            console,
            input: stream.clone(),
            output: stream,
            readable: flags.readable(),
        };
        Some(File::new(dentry.clone(), Box::new(file), flags))
    })
}

/// The handle of a stream that is a terminal.
fn host_terminal(task: &Task, stream: &File) -> Option<Arc<Handle>> {
    let handle = stream.ops.sources(task)?.host?;
    (stream.dentry.kind == FileKind::CharDevice && host_settings(&handle).is_ok()).then_some(handle)
}

fn host_settings(handle: &Handle) -> Result<Termios> {
    let mut bytes = [0; Termios::OLD_SIZE];
    host_io().terminal(handle, pal::Terminal::GetSettings(&mut bytes))?;
    let mut settings = Termios::new_zeroed();
    settings.as_mut_bytes()[..Termios::OLD_SIZE].copy_from_slice(&bytes);
    Ok(settings.with_speeds())
}

struct Console {
    node: Arc<DeviceNode>,
    handle: Arc<Handle>,
    /// The streams that serve a file which a guest opens.
    input: Arc<File>,
    output: Arc<File>,
}

impl Terminal for Console {
    fn node(&self) -> Arc<DeviceNode> {
        self.node.clone()
    }

    fn open(self: Arc<Self>, _task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let (input, output) = (self.input.clone(), self.output.clone());
        Ok(Box::new(ConsoleFile { console: self, input, output, readable: flags.readable() }))
    }

    fn settings(&self) -> Result<Termios> {
        host_settings(&self.handle)
    }

    fn set_settings(&self, task: &Task, settings: Termios, when: When) -> Result {
        let settings = &core::array::from_fn(|index| settings.as_bytes()[index]);
        let (drain, flush) = (when != When::Now, when == When::Flushed);
        let set = || {
            host_io().terminal(&self.handle, pal::Terminal::SetSettings { settings, drain, flush })
        };
        // A program that restores the terminal as a signal arrives does not expect `EINTR`.
        match set() {
            Err(Errno::INTR) => task.block_on_host(set),
            outcome => outcome,
        }
    }

    fn size(&self) -> Result<WindowSize> {
        let mut size = WindowSize::default();
        host_io().terminal(&self.handle, pal::Terminal::GetSize(&mut size))?;
        Ok(size)
    }
}

pub(super) struct ConsoleFile {
    console: Arc<Console>,
    input: Arc<File>,
    output: Arc<File>,
    readable: bool,
}

impl ConsoleFile {
    /// Reads the caller's controlling terminal, which only the caller's job may do.
    fn read_through_supervisor(&self, io: &Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let task = io.task;
        let handle = host_terminal(task, &self.input).ok_or(Errno::IO)?;
        let settings = host_settings(&handle)?;
        let is_raw = !settings.local.contains(LocalModes::ICANON) && !io.nonblocking();
        let (minimum, tenths) = (settings.key(Key::Minimum), settings.key(Key::Time));
        let time = Duration::from_millis(100) * tenths.into();
        let deadline = (is_raw && minimum == 0).then(|| task.deadline(time));
        let least = if is_raw && tenths == 0 { into.remaining().min(minimum.into()) } else { 0 };

        let mut attempt = || {
            if least > 1 && host_io().unread(&handle)? < least {
                return Err(Errno::AGAIN);
            }
            match host_io().read_terminal(into.remaining()) {
                Err(Errno::BUSY) => job_control::stop_reader(task).map(|()| 0),
                bytes => into.write(&bytes?),
            }
        };
        if io.nonblocking() {
            return attempt();
        }
        match task.retry(|| (&handle).into(), Events::IN, deadline, attempt) {
            Err(Errno::TIMEDOUT) => Ok(0),
            outcome => outcome,
        }
    }
}

impl FileOps for ConsoleFile {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        job_control::check_read(io.task, &*self.console)?;
        match self.input.ops.read(io, into) {
            Err(Errno::BADF) => self.read_through_supervisor(io, into),
            outcome => outcome,
        }
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        job_control::check_write(io.task, &*self.console)?;
        self.output.ops.write(io, from)
    }

    fn ready(&self, _task: &Task) -> Events {
        Events::empty()
    }

    fn sources(&self, task: &Task) -> Option<Sources> {
        if self.readable { &self.input } else { &self.output }.ops.sources(task)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<u64> {
        match request {
            FIONREAD => return self.input.ops.ioctl(task, request, argument),
            TCFLSH => {
                job_control::check_change(task, &*self.console)?;
                ioctl::queues(argument)?;
                host_io().terminal(&self.console.handle, pal::Terminal::Flush(argument as u32))
            }
            // The size and the flow are the caller's. Readline sets the size that it has just read.
            TIOCSWINSZ if Ptr::<WindowSize>::new(argument).read()? == self.console.size()? => {
                Ok(())
            }
            TIOCSWINSZ | TCXONC => Err(Errno::PERM),
            _ => ioctl::serve(task, self.console.clone(), self.readable, request, argument),
        }?;
        Ok(0)
    }
}
