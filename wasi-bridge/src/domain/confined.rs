//! A system call filter for a domain, which gives it a descriptor table of its own, and no wait
//! past its deadline.
//!
//! Preview 1 makes its system calls through this, so a domain's numbers never name the program's
//! files. Each descriptor is non-blocking underneath. A call that is not listed here fails.

use std::cell::{Cell, RefCell};
use std::ffi::CString;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{ptr, slice};

use libos_base::abi::fs::{Fd, FileKind, Metadata, OpenFlags, ResolveFlags, Stat};
use libos_base::abi::poll::Events;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result, nr};
use libos_base::policy::domain::{Directory, Domain};
use linux_raw_sys::general as linux;
use wasmtime::format_err;

use super::code::failure;
use super::control::Control;
use crate::Kernel;
use crate::preview1::Wasi;
use crate::syscalls::{Fixed, OpenHow, PollFd, Syscalls};

/// Numbers below this are those of the standard streams, which a domain lacks.
const FIRST: usize = 3;
const MAX_DESCRIPTORS: usize = 128;
/// No process has this descriptor.
const NONE: Fd = Fd(i32::MAX);
/// What `timeout` reports.
const OVERDUE: u8 = 124;

pub struct Confined<K: Kernel> {
    pub(super) kernel: K,
    control: Rc<Control>,
    table: RefCell<Vec<Option<Descriptor>>>,
    is_overdue: Cell<bool>,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    /// The process's.
    pub fd: Fd,
    pub kind: Kind,
    pub is_blocking: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It was reached from a read-only directory.
    ReadOnly,
    Writable,
    Socket,
}

impl<K: Kernel> Confined<K> {
    /// WASI for one instance. Its preopens are the domain's directories, or else `folder` as `.`.
    pub fn wasi(
        kernel: K,
        control: Rc<Control>,
        domain: &Domain,
        folder: Option<&[u8]>,
    ) -> wasmtime::Result<Wasi<Self>> {
        let table = vec![None; FIRST].into();
        let confined = Self { kernel, control, table, is_overdue: false.into() };
        let open = |directory: &Directory, rest| {
            confined.preopen(directory, rest).map_err(|errno| {
                let path = String::from_utf8_lossy(folder.unwrap_or(&directory.path));
                format_err!("cannot open its directory {path:?}: {}", failure(errno))
            })
        };
        let mut names = Vec::new();
        if let Some(folder) = folder {
            let (directory, rest) = domain.directory_of(folder).expect("`renew` has judged it");
            names.push((open(directory, rest)?, &b"."[..]));
        } else {
            for directory in &domain.directories {
                names.push((open(directory, b"")?, &directory.path));
            }
        }
        Ok(Wasi::of_library(confined, &names))
    }

    /// A link on the way might have been left by a domain, and lead anywhere.
    fn preopen(&self, directory: &Directory, rest: &[u8]) -> Result<Fd> {
        let name = |path: &[u8]| CString::new(path).map_err(|_| Errno::INVAL);
        let (path, rest) = (name(&directory.path)?, name(rest)?);
        let flags = OpenFlags::DIRECTORY | OpenFlags::CLOEXEC;
        let how = OpenHow::new(flags, ResolveFlags::NO_SYMLINKS);
        let mut fd = self.kernel.openat2(Fd::CWD, &path, &how, Fixed)?;
        if !rest.is_empty() {
            let how = OpenHow::new(flags, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
            let inner = self.kernel.openat2(Fd(fd as i32), &rest, &how, Fixed);
            self.discard(Fd(fd as i32));
            fd = inner?;
        }
        let kind = if directory.is_writable { Kind::Writable } else { Kind::ReadOnly };
        self.adopt(Descriptor { fd: Fd(fd as i32), kind, is_blocking: true })
    }

    /// Gives the domain a number for one of the process's descriptors, or else closes that.
    pub(super) fn adopt(&self, descriptor: Descriptor) -> Result<Fd> {
        let mut table = self.table.borrow_mut();
        let number = (FIRST..table.len()).find(|&it| table[it].is_none()).unwrap_or(table.len());
        if number == MAX_DESCRIPTORS {
            self.discard(descriptor.fd);
            return Err(Errno::MFILE);
        }
        if number == table.len() {
            table.push(None);
        }
        table[number] = Some(descriptor);
        Ok(Fd(number as i32))
    }

    /// Closes a descriptor of the process's, where there is nobody to tell of an error.
    pub(super) fn discard(&self, fd: Fd) {
        let _ = self.kernel.close(fd);
    }

    fn get(&self, number: usize) -> Result<Descriptor> {
        self.table.borrow().get(number).copied().flatten().ok_or(Errno::BADF)
    }

    /// For a call that changes what the descriptor leads to.
    fn writable(&self, number: usize) -> Result<usize> {
        match self.get(number)? {
            Descriptor { kind: Kind::ReadOnly, .. } => Err(Errno::ROFS),
            Descriptor { fd, .. } => Ok(fd.0 as usize),
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::call`].
    unsafe fn dispatch(&self, number: u32, mut args: [usize; 6]) -> Result<u64> {
        // SAFETY: the caller vouches for the pointers, and only descriptors and flags are changed.
        let pass = |args| Errno::check(unsafe { self.kernel.call(number, args) });
        let own = args[0];
        match number {
            nr::clock_gettime | nr::clock_getres | nr::getrandom | nr::sched_yield => {}
            nr::lseek | nr::getdents64 | nr::fstat | nr::fsync | nr::fdatasync | nr::fadvise64 => {
                args[0] = self.get(own)?.fd.0 as usize;
            }
            nr::faccessat | nr::newfstatat | nr::readlinkat => {
                args[0] = self.get(own)?.fd.0 as usize;
            }
            nr::ioctl | nr::shutdown | nr::getsockopt => args[0] = self.get(own)?.fd.0 as usize,
            nr::ftruncate | nr::fallocate | nr::utimensat | nr::mkdirat | nr::unlinkat => {
                args[0] = self.writable(own)?;
            }
            nr::symlinkat => args[1] = self.writable(args[1])?,
            // A link would carry a file out of its read-only directory.
            nr::linkat | nr::renameat => {
                (args[0], args[2]) = (self.writable(own)?, self.writable(args[2])?);
            }
            nr::read | nr::readv | nr::pread64 | nr::preadv | nr::recvmsg => {
                let descriptor = self.get(own)?;
                args[0] = descriptor.fd.0 as usize;
                return self.retry_blocking(descriptor, Events::IN, || pass(args));
            }
            nr::write | nr::writev | nr::pwrite64 | nr::pwritev | nr::sendmsg => {
                let descriptor = self.get(own)?;
                args[0] = descriptor.fd.0 as usize;
                return self.retry_blocking(descriptor, Events::OUT, || {
                    match (descriptor.kind, number) {
                        // SAFETY: the arguments are those of the call that this stands for.
                        (Kind::Socket, nr::write | nr::writev) => unsafe {
                            self.send(number, args)
                        },
                        _ => pass(args),
                    }
                });
            }
            nr::accept4 => {
                let (listener, is_blocking) = (self.get(own)?, !is_non_blocking(args[3]));
                args[0] = listener.fd.0 as usize;
                args[3] = (OpenFlags::NONBLOCK | OpenFlags::CLOEXEC).bits() as usize;
                let fd = Fd(self.retry_blocking(listener, Events::IN, || pass(args))? as i32);
                return self
                    .adopt(Descriptor { fd, is_blocking, ..listener })
                    .map(|it| it.0 as u64);
            }
            // SAFETY: the caller's promise is passed on.
            nr::openat2 => return unsafe { self.open(args) },
            // SAFETY: likewise.
            nr::ppoll => return unsafe { self.poll(args) },
            nr::fcntl => return self.flags(own, args[1] as u32, args[2]),
            nr::dup3 => return self.copy(own, args[1]),
            nr::close => {
                args[0] = self.get(own)?.fd.0 as usize;
                self.table.borrow_mut()[own] = None;
            }
            _ => return Err(Errno::NOSYS),
        }
        pass(args)
    }

    /// # Safety
    ///
    /// `args` are those of `openat2`.
    unsafe fn open(&self, mut args: [usize; 6]) -> Result<u64> {
        let directory = self.get(args[0])?;
        // SAFETY: the third argument is an `open_how`.
        let (asked, resolve) = unsafe { &*(args[2] as *const OpenHow) }.parts();
        let changes = asked.writable() || asked.intersects(OpenFlags::CREAT | OpenFlags::TRUNC);
        if changes {
            self.writable(args[0])?;
        }
        let mut flags = asked | OpenFlags::CLOEXEC;
        flags.set(OpenFlags::NONBLOCK, !asked.contains(OpenFlags::PATH));
        let how = OpenHow::new(flags, resolve | ResolveFlags::BENEATH);
        (args[0], args[2]) = (directory.fd.0 as usize, ptr::from_ref(&how) as usize);
        // SAFETY: `how` stands in for the caller's.
        let fd = Fd(Errno::check(unsafe { self.kernel.call(nr::openat2, args) })? as i32);

        // A write to a FIFO could raise `SIGPIPE` in the program.
        let mut stat = Stat::default();
        if asked.writable()
            && (self.kernel.fstat(fd, &mut stat).is_err()
                || Metadata::from(stat).kind == FileKind::Fifo)
        {
            self.discard(fd);
            return Err(Errno::ACCES);
        }
        let is_blocking = !asked.contains(OpenFlags::NONBLOCK);
        self.adopt(Descriptor { fd, is_blocking, ..directory }).map(|it| it.0 as u64)
    }

    fn flags(&self, number: usize, command: u32, argument: usize) -> Result<u64> {
        let descriptor @ Descriptor { fd, is_blocking, .. } = self.get(number)?;
        match command {
            linux::F_GETFL => {
                let mut flags =
                    OpenFlags::from_bits_retain(self.kernel.get_flags(fd, Fixed)? as u32);
                flags.set(OpenFlags::NONBLOCK, !is_blocking);
                Ok(flags.bits().into())
            }
            linux::F_SETFL => {
                let flags = OpenFlags::from_bits_retain(argument as u32);
                self.kernel.set_flags(fd, Fixed, flags | OpenFlags::NONBLOCK)?;
                let is_blocking = !is_non_blocking(argument);
                self.table.borrow_mut()[number] = Some(Descriptor { is_blocking, ..descriptor });
                Ok(0)
            }
            _ => Err(Errno::INVAL),
        }
    }

    /// `dup3`, onto a number that has been used before or is a standard stream's.
    fn copy(&self, from: usize, to: usize) -> Result<u64> {
        let (original, mut table) = (self.get(from)?, self.table.borrow_mut());
        let place = table.get_mut(to).ok_or(Errno::BADF)?;
        let fd = Fd(self.kernel.duplicate_closing(original.fd, Fixed, Fd(0))? as i32);
        place.replace(Descriptor { fd, ..original }).inspect(|old| self.discard(old.fd));
        Ok(to as u64)
    }

    /// # Safety
    ///
    /// `args` are those of `ppoll`, with no mask.
    unsafe fn poll(&self, [list, count, timeout, ..]: [usize; 6]) -> Result<u64> {
        // SAFETY: the caller has lent the list, and the timeout is null or a `timespec`.
        let (asked, timeout) = unsafe {
            let asked = slice::from_raw_parts_mut(list as *mut PollFd, count);
            (asked, (timeout as *const Timespec).as_ref())
        };
        let real = |it: &PollFd| self.get(it.fd.0 as usize).map_or(NONE, |found| found.fd);
        let mut polled: Vec<_> = asked.iter().map(|it| PollFd::new(real(it), it.wanted)).collect();
        let ready = self.wait(&mut polled, timeout.map(|it| it.duration()).transpose()?)?;
        asked.iter_mut().zip(polled).for_each(|(asked, polled)| asked.ready = polled.ready);
        Ok(ready)
    }

    /// Tries until the descriptor is ready, if the domain takes it to be blocking.
    fn retry_blocking(
        &self,
        descriptor: Descriptor,
        wanted: Events,
        attempt: impl Fn() -> Result<u64>,
    ) -> Result<u64> {
        loop {
            match attempt() {
                Err(Errno::AGAIN) if descriptor.is_blocking => {}
                outcome => return outcome,
            }
            self.wait(&mut [PollFd::new(descriptor.fd, wanted)], None)?;
        }
    }

    /// `ppoll` on the process's descriptors. At the call's deadline it fails, which ends the
    /// domain.
    pub(super) fn wait(&self, polled: &mut [PollFd], timeout: Option<Duration>) -> Result<u64> {
        let start = Instant::now();
        loop {
            let left = self.control.time_left();
            if left.is_some_and(|left| left.is_zero()) {
                self.is_overdue.set(true);
                return Err(Errno::TIMEDOUT);
            }
            let wanted = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            let allowed = left.into_iter().chain(wanted).min();
            match self.kernel.ppoll(polled, allowed.map(Timespec::from).as_mut()) {
                Ok(0) if allowed != wanted => {}
                // The signal is the program's.
                Err(Errno::INTR) => {}
                outcome => return outcome,
            }
        }
    }
}

fn is_non_blocking(flags: usize) -> bool {
    OpenFlags::from_bits_retain(flags as u32).contains(OpenFlags::NONBLOCK)
}

impl<K: Kernel> Kernel for Confined<K> {
    const IS_SANDBOXED: bool = K::IS_SANDBOXED;

    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64 {
        // SAFETY: the caller's promise is passed on.
        match unsafe { self.dispatch(number, args) } {
            Ok(value) => value as i64,
            Err(error) => -i64::from(error.raw()),
        }
    }

    fn exit_status(&self) -> Option<u8> {
        self.kernel.exit_status().or(self.is_overdue.get().then_some(OVERDUE))
    }
}

impl<K: Kernel> Drop for Confined<K> {
    fn drop(&mut self) {
        self.table.take().into_iter().flatten().for_each(|descriptor| self.discard(descriptor.fd));
    }
}
