//! The caller's terminal, which a guest knows as `/dev/console`.
//!
//! The host does the line discipline, and the kernel the job control. The handles are shared with
//! the caller's shell, so their flags are never changed: a transfer that must not wait looks first.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCXONC, TIOCSWINSZ};
use zerocopy::{FromZeros, IntoBytes};

use super::jobs::{self, Session};
use super::{Terminal, When, ioctl};
use crate::Kernel;
use crate::abi::fs::OpenFlags;
use crate::abi::poll::Events;
use crate::abi::terminal::{Termios, WindowSize};
use crate::abi::{Errno, Result};
use crate::fs::dev::{CONSOLE, DeviceNode};
use crate::fs::{Dentry, File, FileOps, Io, Owner};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::{self, Handle, Polled, Position, pal};
use crate::policy::User;
use crate::process::{CALLER, Task};
use crate::wait::Sources;

/// One of the caller's standard streams, with the flags that it was opened with.
pub type Stream = (Arc<Handle>, OpenFlags);

/// Opens those of the standard streams that are a terminal, and gives it to the caller's session.
pub fn attach(kernel: &Kernel, streams: &[Option<Stream>; 3]) -> [Option<Arc<File>>; 3] {
    let streams = streams
        .each_ref()
        .map(|stream| stream.as_ref().filter(|(handle, _)| host_settings(handle).is_ok()));
    let find = |wanted: fn(OpenFlags) -> bool| {
        let all = || streams.iter().flatten();
        Some(all().find(|(_, flags)| wanted(*flags)).or(all().next())?.0.clone())
    };
    let (Some(input), Some(output)) = (find(OpenFlags::readable), find(OpenFlags::writable)) else {
        return [None, None, None];
    };

    let User { uid, gid } = kernel.config.policy.user;
    let node = DeviceNode::new(kernel.new_file_id(), CONSOLE, Owner { uid, gid, mode: 0o620 });
    let dentry = Dentry::nameless(kernel.nowhere.clone(), b"/dev/console".into(), node.clone());
    let console = Arc::new(Console { node, input, output });
    *kernel.terminals.console.lock() = Some(console.clone());
    kernel.terminals.sessions.lock().insert(CALLER, Session::on(console.clone(), CALLER));

    streams.map(|stream| {
        let (handle, flags) = stream?;
        let (console, readable) = (console.clone(), flags.readable());
        let file = ConsoleFile { console, input: handle.clone(), output: handle.clone(), readable };
        Some(File::new(dentry.clone(), Box::new(file), *flags))
    })
}

fn host_settings(handle: &Handle) -> Result<Termios> {
    let mut bytes = [0; Termios::OLD_SIZE];
    pal().terminal(handle, pal::Terminal::GetSettings(&mut bytes))?;
    let mut settings = Termios::new_zeroed();
    settings.as_mut_bytes()[..Termios::OLD_SIZE].copy_from_slice(&bytes);
    Ok(settings.with_speeds())
}

struct Console {
    node: Arc<DeviceNode>,
    input: Arc<Handle>,
    output: Arc<Handle>,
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
        host_settings(&self.input)
    }

    fn set_settings(&self, task: &Task, settings: Termios, when: When) -> Result {
        let settings = &core::array::from_fn(|index| settings.as_bytes()[index]);
        let (drain, flush) = (when != When::Now, when == When::Flushed);
        let set =
            || pal().terminal(&self.input, pal::Terminal::SetSettings { settings, drain, flush });
        // A program that restores the terminal as a signal arrives does not expect `EINTR`.
        match set() {
            Err(Errno::INTR) => task.block_on_host(set),
            outcome => outcome,
        }
    }

    fn size(&self) -> Result<WindowSize> {
        let mut size = WindowSize::default();
        pal().terminal(&self.input, pal::Terminal::GetSize(&mut size))?;
        Ok(size)
    }
}

struct ConsoleFile {
    console: Arc<Console>,
    input: Arc<Handle>,
    output: Arc<Handle>,
    readable: bool,
}

/// Makes a host call that would wait for `wanted`, unless `io` may not.
fn transfer(
    io: &Io<'_>,
    handle: &Handle,
    wanted: Events,
    call: impl FnMut() -> Result<usize>,
) -> Result<usize> {
    if io.nonblocking() {
        let mut polled = [Polled { handle: handle.raw(), wanted, ready: Events::empty() }];
        io.task.thread.host.park(&mut polled, Some(Duration::ZERO));
        if polled[0].ready.is_empty() {
            return Err(Errno::AGAIN);
        }
    }
    io.task.block_on_host(call)
}

impl FileOps for ConsoleFile {
    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        jobs::check_read(io.task, &*self.console)?;
        transfer(io, &self.input, Events::IN, || {
            into.lend(|room| pal().read(&self.input, room, None))
        })
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        jobs::check_write(io.task, &*self.console)?;
        transfer(io, &self.output, Events::OUT, || {
            from.lend(|bytes| pal().write(&self.output, bytes, Position::Current))
        })
    }

    fn ready(&self, _task: &Task) -> Events {
        Events::empty()
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some(if self.readable { &self.input } else { &self.output }.into())
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<u64> {
        match request {
            FIONREAD => Ptr::new(argument).write(&(pal().unread(&self.input)? as u32)),
            TCFLSH => {
                jobs::check_change(task, &*self.console)?;
                ioctl::queues(argument)?;
                pal().terminal(&self.input, pal::Terminal::Flush(argument as u32))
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
