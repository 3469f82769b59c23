//! A picoprocess's resident set size, which only the monitor can read.
//!
//! It grows only by page faults, and shrinks only by the kernel's own calls or the host's reclaim. So
//! a picoprocess that asks about itself gets its last answer while none of those can have happened.
//! These statics are each picoprocess's own.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use clathra_protocol::monitor::Request;
use confined_io::monitor::Granted;
use libos_base::pal::{HostClock, Machine, Threads};

use super::Linux;
use super::call::Io;
use super::stack::local;

/// How soon the host's reclaim shows.
const LIFETIME: Duration = Duration::from_millis(10);

/// Counts the calls that may have taken pages away.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// A thread's last answer, and what it depends on.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    bytes: u64,
    /// Page faults, [`CHANGES`] and [`LIFETIME`]s.
    as_of: Option<(u64, u64, u128)>,
}

/// To be called after a change of this picoprocess's mappings.
pub fn invalidate() {
    CHANGES.fetch_add(1, Relaxed);
}

/// In bytes; 0 if unknown.
pub fn size(pid: i32) -> u64 {
    let ask = || Io::ask(Request::Resident { pid }, &[]).and_then(Granted::size).unwrap_or(0);
    if pid != local().slot.pid() {
        return ask();
    }
    let (usage, now) = (Linux.usage(true), Linux.now(HostClock::Monotonic));
    let faults = usage.minor_faults + usage.major_faults;
    let as_of = Some((faults, CHANGES.load(Relaxed), now.as_nanos() / LIFETIME.as_nanos()));
    if local().resident.get().as_of != as_of {
        local().resident.set(Resident { bytes: ask(), as_of });
    }
    local().resident.get().bytes
}
