//! A session: one thread's instances of the domains, as the program sees them.

use std::cell::RefMut;
use std::rc::Rc;
use std::sync::Arc;

use wasmtime::ValRaw;

use super::buffers::{Buffers, Origin, Principal, READ, WRITE};
use super::control::Control;
use super::ctx::{DomainCtx, Member};
use super::fault::{Fault, Result};
use super::proxy::Thread;
use super::set::{Set, Target};
use super::signature::{MAX_VALUES, Signature};
use super::store::StoreSlot;
use crate::Kernel;
use crate::memory::Span;

/// Dropping it ends the thread's instances.
pub struct Session<K: Kernel + Clone> {
    pub ctx: DomainCtx<K>,
}

// SAFETY: every `Rc` and cell of a thread is reached only through its session, and between calls
// nothing else holds one. The stores hold nothing more but clones of the kernel.
unsafe impl<K: Kernel + Clone + Send + Sync> Send for Session<K> {}

impl<K: Kernel + Clone> Session<K> {
    pub fn new(set: Arc<Set<K>>) -> Self {
        let thread = Thread {
            control: Rc::new(Control::new(set.ticker.clone())),
            buffers: Default::default(),
            store_slots: set.groups.iter().map(|_| StoreSlot::default()).collect(),
            set,
        };
        Self { ctx: DomainCtx { thread: Rc::new(thread), members: vec![Member::new(None, None)] } }
    }

    pub fn set(&self) -> &Arc<Set<K>> {
        &self.ctx.thread.set
    }

    pub fn renew(&self, domain: &[u8], folder: Option<&[u8]>) -> Result {
        self.ctx.thread.renew(domain, folder)
    }

    /// The type of a target that a native caller names.
    pub fn signature(&self, target: Target) -> Result<&Signature> {
        Ok(&self.set().library.granted(target)?.signature)
    }

    /// A native caller's call. `words` has the bits of the arguments, and then of the results.
    pub fn call(&self, target: Target, words: &mut [u64]) -> Result {
        let Signature { params, results } = self.signature(target)?;
        let mut values = [ValRaw::i64(0); MAX_VALUES];
        let arguments = words.get(..params.len()).ok_or(Fault::Invalid)?;
        values.iter_mut().zip(arguments).for_each(|(value, &word)| *value = ValRaw::u64(word));
        // SAFETY: the target is granted, any bits are a number, and there is room for any results.
        let outcome = unsafe { self.ctx.thread.call(self.principal(), target, &mut values) };
        for ((word, value), letter) in words.iter_mut().zip(values).zip(results.bytes()) {
            *word = if b"ld".contains(&letter) { value.get_u64() } else { value.get_u32().into() };
        }
        outcome
    }

    /// Makes a capability for a native caller's memory.
    ///
    /// # Safety
    ///
    /// The memory stays fit for `flags` until the capability has ended.
    pub unsafe fn lend(&self, memory: Span, flags: u32) -> Result<u64> {
        let len = u32::try_from(memory.len()).map_err(|_| Fault::Range)?;
        self.buffers().create(self.principal(), Origin::Native(memory), (0, len), flags)
    }

    pub fn narrow(&self, handle: u64, range: (u32, u32), flags: u32) -> Result<u64> {
        self.buffers().narrow(self.principal(), handle, range, flags)
    }

    pub fn size(&self, handle: u64) -> Result<u64> {
        self.buffers().size(self.principal(), handle)
    }

    pub fn read(&self, handle: u64, offset: u32, into: Span) -> Result {
        self.buffers().copy(self.principal(), handle, offset, into, READ)
    }

    pub fn write(&self, handle: u64, offset: u32, from: Span) -> Result {
        self.buffers().copy(self.principal(), handle, offset, from, WRITE)
    }

    pub fn revoke_buffer(&self, handle: u64) -> Result {
        self.buffers().revoke(self.principal(), handle)
    }

    fn principal(&self) -> &Rc<Principal> {
        &self.ctx.members[0].principal
    }

    fn buffers(&self) -> RefMut<'_, Buffers> {
        self.ctx.thread.buffers.borrow_mut()
    }
}

impl<K: Kernel + Clone> Drop for Session<K> {
    fn drop(&mut self) {
        // Each store holds the thread that holds it.
        self.ctx.thread.store_slots.iter().for_each(|store_slot| drop(store_slot.idle.take()));
    }
}

impl<K: Kernel + Clone> Thread<K> {
    /// Ends this thread's instance of a domain. Until the next renewal, its successors see only the
    /// guest path `folder`, if there is one.
    pub fn renew(&self, domain: &[u8], folder: Option<&[u8]>) -> Result {
        let policy = &self.set.library.policy;
        let domain = policy.find(domain).ok_or(Fault::Invalid)?;
        if folder.is_some_and(|folder| policy.list[domain].directory_of(folder).is_none())
            || policy.allows_direct_call(None, domain)
        {
            return Err(Fault::Denied);
        }
        let store_slot = &self.store_slots[domain];
        drop(store_slot.idle.take());
        store_slot.folder.replace(folder.map(Vec::from));
        Ok(())
    }
}
