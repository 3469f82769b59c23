//! A Wasmtime `ResourceLimiter`, which bounds the memories, tables and resources of an instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libos_base::policy::Service;
use wasmtime::{ResourceLimiter, Result, bail};

/// What an element of a table counts as.
pub const ELEMENT_BYTES: usize = size_of::<usize>();

/// The bytes that all instances share.
pub struct Budget {
    each: u64,
    left: AtomicU64,
}

/// One instance's part of the [`Budget`], which goes back when it is dropped.
pub struct Limiter {
    budget: Arc<Budget>,
    taken: u64,
    /// The part of that which is for resources.
    for_resources: u64,
}

impl Budget {
    pub fn new(service: &Service) -> Self {
        Self { each: service.request_memory, left: service.total_memory.into() }
    }

    pub fn limiter(self: &Arc<Self>) -> Limiter {
        Limiter { budget: self.clone(), taken: 0, for_resources: 0 }
    }
}

impl Limiter {
    /// Sets how much the instance's resources take. An error is a trap.
    pub fn hold_resources(&mut self, bytes: u64) -> Result<()> {
        match bytes.checked_sub(self.for_resources) {
            Some(more) => self.take(more)?,
            None => self.give_back(self.for_resources - bytes),
        }
        self.for_resources = bytes;
        Ok(())
    }

    /// Growth past the limit traps, with a reason that the guest's own abort would not give.
    /// Short of that, growth past the `maximum` fails as wasm says.
    fn grow(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> Result<bool> {
        let bytes = to.saturating_sub(from).saturating_mul(unit) as u64;
        if maximum.is_some_and(|maximum| to > maximum) {
            return self.check(bytes).map(|()| false);
        }
        self.take(bytes).map(|()| true)
    }

    fn check(&self, bytes: u64) -> Result<()> {
        let each = self.budget.each;
        if bytes > each - self.taken {
            bail!("it wants more than its {each} bytes of memory, which --request-memory sets");
        }
        Ok(())
    }

    fn take(&mut self, bytes: u64) -> Result<()> {
        self.check(bytes)?;
        let take = |left: u64| left.checked_sub(bytes);
        if self.budget.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            bail!("the running requests together want more memory than the sandbox can spare");
        }
        self.taken += bytes;
        Ok(())
    }

    fn give_back(&mut self, bytes: u64) {
        self.budget.left.fetch_add(bytes, Ordering::Relaxed);
        self.taken -= bytes;
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, from: usize, to: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(from, to, maximum, 1)
    }

    fn table_growing(&mut self, from: usize, to: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(from, to, maximum, ELEMENT_BYTES)
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        self.give_back(self.taken);
    }
}
