//! The calls of a PAL that only the monitor can make, as requests of the [protocol](crate::monitor).

use alloc::vec::Vec;
use core::net::SocketAddr;

use libos_base::abi::fs::{Change, OpenFlags, StatFs};
use libos_base::abi::lock::LockMode;
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, Resolved, SocketPlan};

use crate::monitor::{Answer, NetworkRequest, Request, SocketRequest, Special};

/// An answer, and the descriptor that came with it.
pub type Answered = Result<(Answer, Option<Handle>)>;

/// A sandbox's end of its channels. The other methods are those of a PAL, by the same names.
pub trait Client {
    /// Asks for something that the monitor answers at once.
    fn call(request: Request, subjects: &[&Handle]) -> Answered;

    /// Asks for something that may take long. An interrupt abandons the call, with `EINTR`.
    fn slow_call(request: Request, subjects: &[&Handle]) -> Answered;

    fn lock(file: &Handle, mode: Option<LockMode>) -> Result {
        Self::call(Request::Lock(mode), &[file]).map(drop)
    }

    fn change(file: &Handle, change: Change) -> Result {
        Self::call(Request::Change(change), &[file]).map(drop)
    }

    fn file_system(file: &Handle) -> Result<StatFs> {
        match Self::call(Request::FileSystem, &[file])? {
            (Answer::FileSystem(description), _) => Ok(description),
            _ => Err(Errno::IO),
        }
    }

    fn xattr(file: &Handle, request: Xattr) -> Result<Vec<u8>> {
        bytes(Self::call(Request::Xattr(request), &[file]))
    }

    fn create(directory: &Handle, name: &[u8], entry: Special) -> Result {
        Self::call(Request::Create { name: name.into(), entry }, &[directory]).map(drop)
    }

    fn truncate(file: &Handle, length: u64) -> Result {
        Self::call(Request::Truncate(length), &[file]).map(drop)
    }

    fn open_mounted(index: u32, flags: OpenFlags) -> Result<Handle> {
        Self::call(Request::OpenMounted { index, flags: flags.bits() }, &[])?.1.ok_or(Errno::IO)
    }

    fn inotify_init() -> Result<Handle> {
        Self::call(Request::InotifyInit, &[])?.1.ok_or(Errno::IO)
    }

    fn inotify_add_watch(instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        match Self::call(Request::InotifyAddWatch { mask }, &[instance, file])? {
            (Answer::Watch(watch), _) => Ok(watch),
            _ => Err(Errno::IO),
        }
    }

    fn inotify_rm_watch(instance: &Handle, watch: i32) -> Result {
        Self::call(Request::InotifyRmWatch(watch), &[instance]).map(drop)
    }

    fn open_socket(plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        match Self::call(Request::Network(NetworkRequest::Open(plan)), &[])? {
            (Answer::Address(local), Some(socket)) => Ok((socket, local)),
            _ => Err(Errno::IO),
        }
    }

    fn use_socket(socket: &Handle, request: SocketRequest) -> Result<Answer> {
        Ok(Self::call(Request::Network(NetworkRequest::Use(request)), &[socket])?.0)
    }

    fn local_address(socket: &Handle) -> Result<SocketAddr> {
        match Self::use_socket(socket, SocketRequest::LocalAddress)? {
            Answer::Address(local) => Ok(local),
            _ => Err(Errno::IO),
        }
    }

    fn resolve(name: &str) -> Result<Resolved> {
        match Self::slow_call(Request::Network(NetworkRequest::Resolve(name.into())), &[])? {
            (Answer::Resolved(resolved), _) => Ok(resolved),
            _ => Err(Errno::IO),
        }
    }

    fn read_terminal(length: usize) -> Result<Vec<u8>> {
        bytes(Self::call(Request::ReadTerminal { length }, &[]))
    }

    fn compiled_code(module: &Handle) -> Result<Handle> {
        Self::slow_call(Request::CompiledCode, &[module])?.1.ok_or(Errno::IO)
    }
}

/// The contents of an [`Answer::Bytes`].
pub fn bytes(answered: Answered) -> Result<Vec<u8>> {
    match answered? {
        (Answer::Bytes(bytes), _) => Ok(bytes),
        _ => Err(Errno::IO),
    }
}
