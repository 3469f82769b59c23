//! The store of one domain on one thread, with its limits.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::Rc;

use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, UpdateDeadline, bail};

use super::port::{Port, PortView};
use super::proxy::Thread;
use crate::Kernel;

/// What an element of a table counts as.
const ELEMENT_BYTES: usize = size_of::<usize>();

pub struct Cage<K: Kernel + Clone> {
    pub port: Port<K>,
    domain: usize,
    /// A nested call into it has faulted, so the outer ones must not go on.
    pub is_poisoned: bool,
    allowance: Allowance,
}

/// Where a thread keeps a domain. While that is running, the store is on the thread's stack.
pub struct StoreSlot<K: Kernel + Clone> {
    pub idle: Cell<Option<Store<Cage<K>>>>,
    /// The way into the store while it waits for a call of its own.
    pub suspended: Cell<Option<NonNull<StoreContextMut<'static, Cage<K>>>>>,
    /// The guest path of the one directory that its instances get, in place of the domain's own.
    pub folder: RefCell<Option<Vec<u8>>>,
}

impl<K: Kernel + Clone> Default for StoreSlot<K> {
    fn default() -> Self {
        Self { idle: None.into(), suspended: None.into(), folder: None.into() }
    }
}

impl<K: Kernel + Clone> Cage<K> {
    /// A store with no instance yet.
    pub fn store(thread: &Rc<Thread<K>>, engine: &Engine, domain: usize) -> Store<Self> {
        let allowance = Allowance(thread.set.library.policy.list[domain].memory);
        let port = Port { thread: thread.clone(), members: Vec::new() };
        let mut store = Store::new(engine, Self { port, domain, is_poisoned: false, allowance });
        store.limiter(|cage| &mut cage.allowance);
        store.epoch_deadline_callback(|context| {
            let control = &context.data().port.thread.control;
            control.watch()?;
            Ok(match control.time_left() {
                Some(left) if !left.is_zero() => UpdateDeadline::Continue(1),
                _ => UpdateDeadline::Interrupt,
            })
        });
        store
    }
}

impl<K: Kernel + Clone> PortView for Cage<K> {
    type Kernel = K;

    #[inline]
    fn port(&self) -> &Port<K> {
        &self.port
    }

    fn port_mut(&mut self) -> &mut Port<K> {
        &mut self.port
    }

    #[inline]
    fn away(context: &mut StoreContextMut<'_, Self>, call: impl FnOnce()) -> wasmtime::Result<()> {
        let (thread, domain) = (context.data().port.thread.clone(), context.data().domain);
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
struct Allowance(u64);

impl Allowance {
    fn grow(&mut self, from: usize, to: usize, maximum: Option<usize>, unit: usize) -> bool {
        let bytes = to.saturating_sub(from).saturating_mul(unit) as u64;
        let fits = bytes <= self.0 && maximum.is_none_or(|maximum| to <= maximum);
        self.0 -= if fits { bytes } else { 0 };
        fits
    }
}

impl ResourceLimiter for Allowance {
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
