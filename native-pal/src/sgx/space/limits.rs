//! The limits on `MAP_SHARED`: the mappings that an enclave refuses, because it could not keep them
//! coherent.

use alloc::format;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use libos_base::abi::{Errno, Result};
use libos_base::pal::{Report, Supervisor};

use super::enclave_memory::EnclaveMemory;
use super::rmap::{self, Entry, Window};
use super::turns::wait_for;
use crate::sgx::Sgx;

/// The largest writable mapping that processes can share. All of it is read at each change of turn.
const MAX_CONTENDED: u64 = 16 << 20;
/// How long a process that is in the way gets to run its program, or to exit.
const GRACE: Duration = Duration::from_secs(3);

fn refuse(has_told: &AtomicBool, why: core::fmt::Arguments<'_>) -> Result {
    if !has_told.swap(true, Relaxed) {
        Sgx.report(Report::Warning(format!("a call fails, because an enclave cannot {why}")));
    }
    Err(Errno::OPNOTSUPP)
}

/// Whether a store to one of two windows would have to be seen in the other.
fn conflict(a: &Window, b: &Window) -> bool {
    let are_usable = !a.protection.is_empty() && !b.protection.is_empty();
    a.meets(b) && are_usable && (a.is_writable() || b.is_writable())
}

/// Refuses to give a space `new` windows beside those that it has `kept`, if two show one page.
/// Nothing could carry a store from one to the other before the next instruction.
pub fn check_aliases(new: &[Window], kept: &[Window]) -> Result {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    let has_alias = |(index, window): (usize, &Window)| {
        new[..index].iter().chain(kept).any(|other| conflict(window, other))
    };
    if !new.iter().enumerate().any(has_alias) {
        return Ok(());
    }
    refuse(&HAS_TOLD, format_args!("map writable shared memory twice in one process"))
}

/// Refuses `windows` of the space that owns `memory` if another space has a page of them, and the
/// side that writes is too large. A `fork` asks for the windows that its parent has, so it can give
/// a large one to one child at a time, which is enough to run a program.
pub fn check_size(memory: &EnclaveMemory, windows: &[Window]) -> Result {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    let is_too_large = |it: &Window| it.is_writable() && it.length() > MAX_CONTENDED;
    let is_free = |own: &Window| {
        let is_rival = |it: &Entry| {
            !it.is_in(memory)
                && conflict(own, &it.window)
                && (is_too_large(own) || is_too_large(&it.window))
        };
        rmap::find(&own.inode, &own.offsets(), is_rival).is_empty()
    };
    if wait_for(GRACE, || windows.iter().all(is_free)) {
        return Ok(());
    }
    let most = MAX_CONTENDED >> 20;
    refuse(
        &HAS_TOLD,
        format_args!("keep writable shared memory of over {most} MiB coherent between processes"),
    )
}
