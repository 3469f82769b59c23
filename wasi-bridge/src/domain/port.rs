//! What a store holds in order to call domains, or to be them.

use std::rc::Rc;

use wasmtime::{AsContext, Extern, Func, StoreContextMut};

use super::buffers::Party;
use super::confined::Confined;
use super::proxy::Thread;
use crate::Kernel;
use crate::memory::Span;
use crate::preview1::Wasi;

/// The data of a store that has a [`Port`].
pub trait PortView: Sized + 'static {
    type Kernel: Kernel + Clone;

    fn port(&self) -> &Port<Self::Kernel>;

    fn port_mut(&mut self) -> &mut Port<Self::Kernel>;

    /// Makes a proxied call out of the store. An error unwinds the caller.
    #[inline]
    fn away(_: &mut StoreContextMut<'_, Self>, call: impl FnOnce()) -> wasmtime::Result<()> {
        call();
        Ok(())
    }
}

/// Dropping it ends its members' capabilities and closes their files.
pub struct Port<K: Kernel + Clone> {
    pub(super) thread: Rc<Thread<K>>,
    /// The store's owner, and then the domains that are linked directly into it.
    pub(super) members: Vec<Member<K>>,
}

pub struct Member<K: Kernel> {
    pub party: Rc<Party>,
    /// The program has WASI of its own.
    pub wasi: Option<Wasi<Confined<K>>>,
    pub memory: Option<Extern>,
    /// In the order of its code's. It is empty until the instance is ready.
    pub entries: Vec<Func>,
}

impl<K: Kernel> Member<K> {
    pub fn new(domain: Option<usize>, wasi: Option<Wasi<Confined<K>>>) -> Self {
        Self { party: Party::new(domain), wasi, memory: None, entries: Vec::new() }
    }

    #[inline]
    pub fn wasi(&self) -> &Wasi<Confined<K>> {
        self.wasi.as_ref().expect("only a domain is linked to these functions")
    }
}

impl<K: Kernel + Clone> Port<K> {
    /// Names the memory of the store's owner.
    pub fn bind(&mut self, memory: Option<Extern>) {
        self.members[0].memory = memory;
    }

    /// Notes where each member's memory is now.
    pub(super) fn survey(&self, store: impl AsContext) {
        for Member { party, memory, .. } in &self.members {
            // SAFETY: only a member's own code can move its memory. The span is used in the members'
            // host calls, which survey first, and while they have stopped, after `survey_if_lent`.
            let span = memory.as_ref().and_then(|it| unsafe { Span::of_memory(it, &store) });
            party.memory.set(span.unwrap_or(Span::EMPTY));
        }
    }

    /// Must come between the members' code and any other's. Says whether any capability exists.
    #[inline]
    pub(super) fn survey_if_lent(&self, store: impl AsContext) -> bool {
        let is_lent = !self.thread.buffers.borrow().is_empty();
        if is_lent {
            self.survey(store);
        }
        is_lent
    }

    pub(super) fn drop_capabilities(&self) {
        let mut buffers = self.thread.buffers.borrow_mut();
        self.members.iter().for_each(|member| buffers.forget(&member.party));
    }
}

impl<K: Kernel + Clone> Drop for Port<K> {
    fn drop(&mut self) {
        self.drop_capabilities();
    }
}
