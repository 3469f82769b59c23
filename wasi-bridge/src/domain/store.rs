//! The Wasmtime `Store` of one domain on one thread, with its `ResourceLimiter` and its epoch
//! deadline callback.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;

use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, UpdateDeadline, bail};

use super::ctx::{DomainCtx, DomainView};
use super::proxy::Thread;
use crate::Kernel;

/// What an element of a table counts as.
const ELEMENT_BYTES: usize = size_of::<usize>();

pub struct DomainState<K: Kernel + Clone> {
    pub ctx: DomainCtx<K>,
    domain: usize,
    /// A nested call into it has faulted, so the outer ones must not go on.
    pub is_poisoned: bool,
    limiter: Limiter,
}

/// Where a thread keeps a domain. While that is running, the store is on the thread's stack.
pub struct StoreSlot<K: Kernel + Clone> {
    pub idle: Cell<Option<Store<DomainState<K>>>>,
    /// The way into the store while it waits for a call of its own.
    pub suspended: Cell<Option<NonNull<StoreContextMut<'static, DomainState<K>>>>>,
    /// The guest path of the one directory that its instances get, in place of the domain's own.
    pub folder: RefCell<Option<Vec<u8>>>,
}

impl<K: Kernel + Clone> Default for StoreSlot<K> {
    fn default() -> Self {
        Self { idle: None.into(), suspended: None.into(), folder: None.into() }
    }
}

impl<K: Kernel + Clone> DomainState<K> {
    /// A store with no instance yet.
    pub fn store(thread: &Rc<Thread<K>>, engine: &Engine, domain: usize) -> Store<Self> {
        let limiter = Limiter(thread.set.library.policy.list[domain].memory);
        let ctx = DomainCtx { thread: thread.clone(), members: Vec::new() };
        let mut store = Store::new(engine, Self { ctx, domain, is_poisoned: false, limiter });
        store.limiter(|state| &mut state.limiter);
        store.epoch_deadline_callback(|context| {
            let control = &context.data().ctx.thread.control;
            control.watch()?;
            Ok(match control.time_left() {
                Some(left) if !left.is_zero() => UpdateDeadline::Continue(1),
                _ => UpdateDeadline::Interrupt,
            })
        });
        store
    }
}

impl<K: Kernel + Clone> DomainView for DomainState<K> {
    type Kernel = K;

    #[inline]
    fn ctx(&self) -> &DomainCtx<K> {
        &self.ctx
    }

    fn ctx_mut(&mut self) -> &mut DomainCtx<K> {
        &mut self.ctx
    }

    #[inline]
    fn call_out(
        context: &mut StoreContextMut<'_, Self>,
        call: impl FnOnce(),
    ) -> wasmtime::Result<()> {
        let (thread, domain) = (context.data().ctx.thread.clone(), context.data().domain);
        let suspended = &thread.store_slots[domain].suspended;
        suspended.set(Some(NonNull::from(&mut *context).cast()));
        call();
        suspended.set(None);
        if context.data().is_poisoned {
            bail!("a nested call into it has faulted");
        }
        Ok(())
    }
}

/// The bytes by which a store's memories and tables may still grow. Past them, growth fails.
struct Limiter(u64);

impl Limiter {
    fn grow(&mut self, from: usize, to: usize, maximum: Option<usize>, unit: usize) -> bool {
        let bytes = to.saturating_sub(from).saturating_mul(unit) as u64;
        let fits = bytes <= self.0 && maximum.is_none_or(|maximum| to <= maximum);
        self.0 -= if fits { bytes } else { 0 };
        fits
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(from, to, maximum, 1))
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(from, to, maximum, ELEMENT_BYTES))
    }
}
