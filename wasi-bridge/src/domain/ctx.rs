//! The store data that is needed to call domains, or to be one. [`DomainCtx`] and [`DomainView`]
//! follow the pattern of Wasmtime's `WasiCtx` and `WasiView`.

use std::rc::Rc;

use wasmtime::{AsContext, Extern, Func, StoreContextMut};

use super::buffers::Principal;
use super::confined::Confined;
use super::proxy::Thread;
use crate::Kernel;
use crate::memory::Span;
use crate::preview1::Wasi;

/// The data of a store that has a [`DomainCtx`].
pub trait DomainView: Sized + 'static {
    type Kernel: Kernel + Clone;

    fn ctx(&self) -> &DomainCtx<Self::Kernel>;

    fn ctx_mut(&mut self) -> &mut DomainCtx<Self::Kernel>;

    /// Makes a proxied call out of the store. An error unwinds the caller.
    #[inline]
    fn call_out(_: &mut StoreContextMut<'_, Self>, call: impl FnOnce()) -> wasmtime::Result<()> {
        call();
        Ok(())
    }
}

/// Dropping it ends its members' capabilities and closes their files.
pub struct DomainCtx<K: Kernel + Clone> {
    pub(super) thread: Rc<Thread<K>>,
    /// The store's owner, and then the domains that are linked directly into it.
    pub(super) members: Vec<Member<K>>,
}

pub struct Member<K: Kernel> {
    pub principal: Rc<Principal>,
    /// The program has WASI of its own.
    pub wasi: Option<Wasi<Confined<K>>>,
    pub memory: Option<Extern>,
    /// In the order of its code's. It is empty until the instance is ready.
    pub entries: Vec<Func>,
}

impl<K: Kernel> Member<K> {
    pub fn new(domain: Option<usize>, wasi: Option<Wasi<Confined<K>>>) -> Self {
        Self { principal: Principal::new(domain), wasi, memory: None, entries: Vec::new() }
    }

    #[inline]
    pub fn wasi(&self) -> &Wasi<Confined<K>> {
        self.wasi.as_ref().expect("only a domain is linked to these functions")
    }
}

impl<K: Kernel + Clone> DomainCtx<K> {
    /// Names the memory of the store's owner.
    pub fn bind(&mut self, memory: Option<Extern>) {
        self.members[0].memory = memory;
    }

    /// Notes where each member's memory is now.
    pub(super) fn refresh_memories(&self, store: impl AsContext) {
        for Member { principal, memory, .. } in &self.members {
            // SAFETY: only a member's own code can move its memory. The span is used in the
            // members' host calls, which refresh it first, and while they have stopped, after
            // `refresh_memories_if_lent`.
            let span = memory.as_ref().and_then(|it| unsafe { Span::of_memory(it, &store) });
            principal.memory.set(span.unwrap_or(Span::EMPTY));
        }
    }

    /// Must come between the members' code and any other's. Says whether any capability exists.
    #[inline]
    pub(super) fn refresh_memories_if_lent(&self, store: impl AsContext) -> bool {
        let is_lent = !self.thread.buffers.borrow().is_empty();
        if is_lent {
            self.refresh_memories(store);
        }
        is_lent
    }

    pub(super) fn drop_capabilities(&self) {
        let mut buffers = self.thread.buffers.borrow_mut();
        self.members.iter().for_each(|member| buffers.forget(&member.principal));
    }
}

impl<K: Kernel + Clone> Drop for DomainCtx<K> {
    fn drop(&mut self) {
        self.drop_capabilities();
    }
}
