//! `seccomp`, for a guest's own filters.

use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::bpf::Program;
use crate::process::{Task, verdict};

calls! {
    seccomp: Partial("No user notification and no log. A filter is not a security boundary."),
}

const SET_MODE_STRICT: u32 = 0;
const SET_MODE_FILTER: u32 = 1;
const GET_ACTION_AVAIL: u32 = 2;

bitflags::bitflags! {
    /// `SECCOMP_FILTER_FLAG_*`
    #[derive(Clone, Copy)]
    pub(super) struct FilterFlags: u32 {
        const TSYNC = 1;
        const LOG = 2;
        const SPEC_ALLOW = 4;
        const TSYNC_ESRCH = 16;
    }
}

flag_arguments!(FilterFlags);

fn seccomp(task: &Task, operation: u32, flags: FilterFlags, argument: u64) -> Result<i32> {
    match (operation, super::argument::known(flags)?.bits()) {
        (SET_MODE_STRICT, 0) if argument == 0 => task.enter_strict_mode().map(|()| 0),
        (SET_MODE_FILTER, _) => add_filter(task, flags, Ptr::new(argument)),
        (GET_ACTION_AVAIL, 0) => {
            use verdict::{ALLOW, ERRNO, KILL_PROCESS, KILL_THREAD, LOG, TRACE, TRAP};
            match Ptr::<[u16; 2]>::new(argument).read()? {
                [0, KILL_PROCESS | KILL_THREAD | TRAP | ERRNO | TRACE | LOG | ALLOW] => Ok(0),
                _ => Err(Errno::OPNOTSUPP),
            }
        }
        _ => Err(Errno::INVAL),
    }
}

/// `program` is a `struct sock_fprog`.
pub(super) fn add_filter(task: &Task, flags: FilterFlags, program: Ptr<[u64; 2]>) -> Result<i32> {
    let [length, code] = program.read()?;
    let length = usize::from(length as u16);
    if length > Program::LONGEST || code == 0 {
        return Err(Errno::INVAL);
    }
    let program = Program::new(&Ptr::new(code).read_array(length)?)?;
    match task.add_filter(program, flags.contains(FilterFlags::TSYNC))? {
        Some(_) if flags.contains(FilterFlags::TSYNC_ESRCH) => Err(Errno::SRCH),
        odd_thread => Ok(odd_thread.unwrap_or(0)),
    }
}
