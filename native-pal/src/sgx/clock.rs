//! The enclave's clocks, which are untrusted: the host writes the time to untrusted memory. It may
//! stand still or leap, but it never runs backwards.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use clathra_protocol::enclave::Exit;

use super::boot::enclave;
use super::entry::leave;

/// Later times are taken as this one, in the year 2116, so that no sum of times overflows.
const LATEST: u64 = 1 << 62;

static REAL: AtomicU64 = AtomicU64::new(0);
static MONOTONIC: AtomicU64 = AtomicU64::new(0);

fn advance(own: &AtomicU64, told: &AtomicU64) -> u64 {
    let told = told.load(Relaxed).min(LATEST);
    own.fetch_max(told, Relaxed).max(told)
}

/// In nanoseconds, as of the host's last update: at most a few milliseconds of this worker's
/// running ago.
pub fn monotonic() -> u64 {
    advance(&MONOTONIC, &enclave().untrusted_memory.clocks.monotonic)
}

/// Likewise.
pub fn real() -> u64 {
    advance(&REAL, &enclave().untrusted_memory.clocks.real)
}

/// Makes both clocks exact.
pub fn refresh() {
    if !enclave().untrusted_memory.ocall_workers.has_spinners() {
        leave(Exit::Clock);
    }
}

/// The monotonic time at which `timeout` will have passed.
pub fn after(timeout: Duration) -> u64 {
    refresh();
    monotonic().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// The emulated time-stamp counter: nanoseconds, of which no two readings are equal.
pub fn tsc() -> u64 {
    monotonic();
    MONOTONIC.fetch_add(1, Relaxed) + 1
}
