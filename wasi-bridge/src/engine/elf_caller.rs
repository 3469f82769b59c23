//! The engine's start as a further thread of an ELF program that calls domains. The kernel loads it
//! at that program's request.
//!
//! The process is the program's, and so are its signal actions and its standard streams. Rust's
//! runtime would change those before `main`, so this runs from a constructor, and never returns.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::{ptr, slice, thread};

use libos_base::abi::nr;
use libos_base::engine::{ARGUMENT, DOMAINS, MAILBOX};

use super::borrowed_stack::{self, BorrowedStack, clathra_enter};
use super::requests::CallContext;
use super::{SyscallInstruction, launch};
use crate::command::{OWN_ERROR, fail};
use crate::domain::{Revocations, Set};
use crate::{Kernel, LoadError};

const READY: u32 = 1;
const FAILED: u32 = 2;

/// The signal with which glibc changes the IDs of all its threads.
const SIGSETXID: usize = 33;

/// `struct clathra__mailbox` in `clathra.h`. Programs have it compiled in, so it can never change.
#[repr(C)]
struct Mailbox {
    state: AtomicU32,
    enter: AtomicUsize,
    reception: AtomicPtr<BorrowedStack>,
    /// Those of the process's last engine: after a fork, its parent's.
    revocations: AtomicPtr<Revocations>,
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = start;

/// # Safety
///
/// The arguments are those of `main`.
unsafe extern "C" fn start(count: c_int, words: *const *const c_char) {
    // SAFETY: there are so many C strings.
    let [role, mailbox] = match unsafe { slice::from_raw_parts(words, count as usize) } {
        // SAFETY: likewise.
        &[_, role, mailbox] => [role, mailbox].map(|word| unsafe { CStr::from_ptr(word) }.to_str()),
        _ => return,
    };
    let address = mailbox.ok().and_then(|word| word.strip_prefix(MAILBOX)?.parse().ok());
    let Some(address) = address.filter(|_| role == Ok(ARGUMENT)) else { return };
    let Ok(launch) = launch::receive(DOMAINS) else { return };
    // SAFETY: the program has named its mailbox, which it keeps for good.
    let mailbox: &Mailbox = unsafe { &*ptr::with_exposed_provenance(address) };

    let loaded = prepare_threads().and_then(|()| Set::load(SyscallInstruction, &launch));
    match loaded {
        Ok(set) => {
            // SAFETY: an engine never frees its set, and the last was this very executable.
            if let Some(parents) = unsafe { mailbox.revocations.load(SeqCst).as_ref() } {
                set.revocations.inherit(parents);
            }
            mailbox.revocations.store(ptr::from_ref(&set.revocations).cast_mut(), SeqCst);
            let reception = BorrowedStack::new(CallContext::Reception(set));
            mailbox.enter.store(clathra_enter as *const () as usize, SeqCst);
            mailbox.reception.store(ptr::from_ref(&reception).cast_mut(), SeqCst);
            // Nobody gives this borrowed stack back.
            reception.lend(|| borrowed_stack::post(&mailbox.state, READY));
        }
        Err(error) => {
            fail(OWN_ERROR, &format!("cannot load the domains: {}", error.with_help()));
            borrowed_stack::post(&mailbox.state, FAILED);
        }
    }
    // SAFETY: this ends the thread alone, and nothing of it is freed.
    unsafe { SyscallInstruction.call(nr::exit, [0; 6]) };
}

/// With its first thread, glibc sets a handler that the program's own glibc may have set already.
fn prepare_threads() -> Result<(), LoadError> {
    let mut action = [0_u64; 4];
    let action = action.as_mut_ptr() as usize;
    // SAFETY: the pointer is to room for the kernel's `struct sigaction`.
    let exchange = |new, old| unsafe {
        SyscallInstruction.call(nr::rt_sigaction, [SIGSETXID, new, old, size_of::<u64>(), 0, 0])
    };
    exchange(0, action);
    let spawned = thread::Builder::new().spawn(|| {});
    exchange(action, 0);
    spawned.map(|thread| drop(thread.join())).map_err(LoadError::Thread)
}
