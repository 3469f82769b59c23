//! How far the memories and tables of an instance may grow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libos_core::abi::engine::Service;
use wasmtime::{ResourceLimiter, Result, bail};

/// What an element of a table counts as.
pub const ELEMENT_BYTES: usize = size_of::<usize>();

/// The bytes that all instances share.
pub struct Budget {
    each: u64,
    left: AtomicU64,
}

/// One instance's part of the [`Budget`], which goes back when it is dropped.
pub struct Allowance {
    budget: Arc<Budget>,
    taken: u64,
}

impl Budget {
    pub fn new(service: &Service) -> Self {
        Self { each: service.request_memory, left: service.total_memory.into() }
    }

    pub fn allowance(self: &Arc<Self>) -> Allowance {
        Allowance { budget: self.clone(), taken: 0 }
    }
}

impl Allowance {
    /// Growth past the allowance traps, with a reason that the guest's own abort would not give.
    /// Short of that, growth past the `maximum` fails as wasm says.
    fn grow(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> Result<bool> {
        let Budget { each, left } = &*self.budget;
        let bytes = to.saturating_sub(from).saturating_mul(unit) as u64;
        if bytes > each - self.taken {
            bail!("it wants more than its {each} bytes of memory");
        }
        if maximum.is_some_and(|maximum| to > maximum) {
            return Ok(false);
        }
        let take = |left: u64| left.checked_sub(bytes);
        if left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            bail!("the running requests together want more memory than the sandbox can spare");
        }
        self.taken += bytes;
        Ok(true)
    }
}

impl ResourceLimiter for Allowance {
    fn memory_growing(&mut self, from: usize, to: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(from, to, maximum, 1)
    }

    fn table_growing(&mut self, from: usize, to: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(from, to, maximum, ELEMENT_BYTES)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.taken, Ordering::Relaxed);
    }
}
