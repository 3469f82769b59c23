//! The seccomp filters that a guest puts on its own system calls, like Linux's `kernel/seccomp.c`.
//!
//! They bind a guest that keeps to system calls. Only the host's filter is a security boundary.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::SYS_SECCOMP;

use super::bpf::Program;
use super::{Capability, Status, Task};
use crate::abi::signal::{SigInfo, Signal};
use crate::abi::{Errno, Result, nr};

/// `AUDIT_ARCH_X86_64`
const ARCHITECTURE: u32 = 0xc000_003e;
/// `MAX_INSNS_PER_PATH`. Each filter counts for four more than it has.
const MOST_INSTRUCTIONS: usize = 32 << 10;

/// `SECCOMP_RET_*`: the upper half of a filter's result. The least, as a signed number, prevails.
pub mod verdict {
    pub const KILL_PROCESS: u16 = 0x8000;
    pub const KILL_THREAD: u16 = 0;
    pub const TRAP: u16 = 3;
    pub const ERRNO: u16 = 5;
    pub const NOTIFY: u16 = 0x7fc0;
    pub const TRACE: u16 = 0x7ff0;
    pub const LOG: u16 = 0x7ffc;
    pub const ALLOW: u16 = 0x7fff;
}

#[derive(Clone, Default)]
pub enum Seccomp {
    #[default]
    Off,
    /// Only reading, writing and ending.
    Strict,
    /// The oldest comes first.
    Filters(Arc<[Arc<Program>]>),
}

impl Seccomp {
    /// `SECCOMP_MODE_*`
    pub fn mode(&self) -> u64 {
        match self {
            Self::Off => 0,
            Self::Strict => 1,
            Self::Filters(_) => 2,
        }
    }

    fn filters(&self) -> Result<&[Arc<Program>]> {
        match self {
            Self::Off => Ok(&[]),
            Self::Strict => Err(Errno::INVAL),
            Self::Filters(filters) => Ok(filters),
        }
    }

    /// Whether this thread could have come to have `filters`, by adding to its own.
    fn leads_to(&self, filters: &[Arc<Program>]) -> bool {
        self.filters().is_ok_and(|own| {
            own.len() <= filters.len() && own.iter().zip(filters).all(|(a, b)| Arc::ptr_eq(a, b))
        })
    }
}

impl Task {
    pub fn enter_strict_mode(&self) -> Result {
        let mut attributes = self.thread.attributes.lock();
        let Seccomp::Off = attributes.seccomp else { return Err(Errno::INVAL) };
        attributes.seccomp = Seccomp::Strict;
        self.thread.filtered.store(true, SeqCst);
        Ok(())
    }

    /// Adds a filter, for this thread or for `all_threads`. If one of those has filters that this
    /// one lacks, nothing changes, and the result is its number.
    pub fn add_filter(&self, program: Program, all_threads: bool) -> Result<Option<i32>> {
        let who = self.credentials();
        if !who.no_new_privileges && !who.has(Capability::SYS_ADMIN) {
            return Err(Errno::ACCES);
        }
        // The table's lock keeps threads from starting, and others from adding filters.
        let _table = self.kernel.processes.lock();
        let own = self.thread.attributes.lock().seccomp.clone();
        let filters: Arc<[_]> = own.filters()?.iter().cloned().chain([program.into()]).collect();
        if filters.iter().map(|filter| filter.length() + 4).sum::<usize>() > MOST_INSTRUCTIONS {
            return Err(Errno::NOMEM);
        }
        let threads =
            if all_threads { self.process.all_threads() } else { [self.thread.clone()].into() };
        if let Some(odd) =
            threads.iter().find(|it| !it.attributes.lock().seccomp.leads_to(&filters))
        {
            return Ok(Some(odd.tid()));
        }
        for thread in threads {
            thread.attributes.lock().seccomp = Seccomp::Filters(filters.clone());
            thread.filtered.store(true, SeqCst);
        }
        Ok(None)
    }

    /// What a call gives in place of being made, if the thread's filters stop it.
    #[cold]
    pub fn filter_call(&self, number: u32, arguments: [u64; 6]) -> Option<Result<u64>> {
        let address = self.context.borrow().registers.rip;
        let seccomp = self.thread.attributes.lock().seccomp.clone();
        let end = |signal| self.process.threads.lock().end(Status::Killed(signal));
        let Ok(filters) = seccomp.filters() else {
            let allowed = [nr::read, nr::write, nr::exit, nr::rt_sigreturn].contains(&number);
            return (!allowed).then(|| end(Signal::KILL)).map(|()| Err(Errno::NOSYS));
        };
        let [a, b, c, d, e, f] = arguments;
        let call = u64::from(number) | u64::from(ARCHITECTURE) << 32;
        let input = zerocopy::transmute!([call, address, a, b, c, d, e, f]);
        let results = filters.iter().rev().map(|filter| filter.run(&input));
        let result = results.min_by_key(|result| (result >> 16) as i16)?;
        let data = result as u16;
        match (result >> 16) as u16 {
            verdict::ALLOW | verdict::LOG => return None,
            verdict::ERRNO => return Some(Ok(-i64::from(data.min(4095)) as u64)),
            verdict::TRACE | verdict::NOTIFY => return Some(Err(Errno::NOSYS)),
            verdict::TRAP => {
                let mut info = SigInfo::new(Signal::SYS, SYS_SECCOMP as i32, [address, call, 0, 0]);
                info.errno = data.into();
                self.force(info);
            }
            verdict::KILL_THREAD if self.process.all_threads().len() > 1 => self.exit_thread(0),
            _ => end(Signal::SYS),
        }
        Some(Ok(number.into()))
    }
}
