//! The proxy: a trampoline that carries a call from one principal into another's store, on the
//! caller's thread.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

use wasmtime::{AsContextMut, Store, StoreContextMut, ValRaw, format_err};

use super::buffers::{Buffers, Principal};
use super::control::Control;
use super::ctx::DomainView;
use super::fault::{Fault, Result};
use super::set::{Set, Target};
use super::signature::{Signature, i64_values};
use super::store::{DomainState, StoreSlot};
use crate::Kernel;
use crate::command::describe;

/// All that the domains of one thread share. No cell here is borrowed while guest code runs.
pub struct Thread<K: Kernel + Clone> {
    pub set: Arc<Set<K>>,
    pub control: Rc<Control>,
    pub buffers: RefCell<Buffers>,
    pub store_slots: Box<[StoreSlot<K>]>,
}

/// A call, but for the store that it goes to.
pub struct Call<'a> {
    caller: &'a Rc<Principal>,
    entry: usize,
    signature: &'a Signature,
    /// The arguments, and afterwards the results.
    values: &'a mut [ValRaw],
}

impl<'a> Call<'a> {
    /// # Safety
    ///
    /// `values` starts with arguments of the types of `signature`, and has room for its results.
    /// The call goes only to a member whose entry point `entry` has that signature.
    #[inline]
    pub unsafe fn new(
        caller: &'a Rc<Principal>,
        entry: usize,
        signature: &'a Signature,
        values: &'a mut [ValRaw],
    ) -> Self {
        Self { caller, entry, signature, values }
    }

    /// Runs the callee, which is this `member` of the store. Capabilities go there and come back.
    #[inline]
    pub fn deliver<T: DomainView>(
        &mut self,
        store: &mut StoreContextMut<'_, T>,
        member: usize,
    ) -> wasmtime::Result<()> {
        let ctx = store.data().ctx();
        let callee = &ctx.members[member];
        let function = callee.entries.get(self.entry).copied();
        let function =
            function.ok_or_else(|| format_err!("it was called before it had started"))?;
        if !ctx.thread.buffers.borrow().is_empty() {
            let arguments = i64_values(&self.signature.params, self.values);
            ctx.thread.buffers.borrow_mut().pass(self.caller, &callee.principal, arguments);
        }
        // SAFETY: whoever made the call has vouched for its values.
        unsafe { function.call_unchecked(&mut *store, self.values) }?;
        let ctx = store.data().ctx();
        if ctx.refresh_memories_if_lent(&*store) {
            let (callee, results) = (&ctx.members[member], &self.signature.results);
            let mut buffers = ctx.thread.buffers.borrow_mut();
            buffers.pass(&callee.principal, self.caller, i64_values(results, self.values));
        }
        Ok(())
    }
}

impl<K: Kernel + Clone> Thread<K> {
    /// The proxy. After a fault the results are zeros.
    ///
    /// # Safety
    ///
    /// The caller has been granted `target`, and `values` is as for [`Call::new`].
    #[inline]
    pub unsafe fn call(
        self: &Rc<Self>,
        caller: &Rc<Principal>,
        target: Target,
        values: &mut [ValRaw],
    ) -> Result {
        let signature = self.set.library.signature(target);
        // SAFETY: the call goes to the owner of the target's store, whose code the library has.
        let mut call = unsafe { Call::new(caller, target.entry, signature, values) };
        let outcome = self.scoped(&mut call, |call| self.enter(target.domain, call));
        if outcome.is_err() {
            values[..signature.results.len()].fill(ValRaw::i64(0));
        }
        caller.last_fault.set(outcome.err());
        outcome
    }

    /// Ends a call's synchronous capabilities after `body`, however that has fared.
    #[inline]
    pub fn scoped<T>(&self, call: &mut Call, body: impl FnOnce(&mut Call) -> T) -> T {
        let arguments = i64_values(&call.signature.params, call.values);
        let scope = self.buffers.borrow_mut().open(call.caller, arguments);
        let outcome = body(call);
        self.buffers.borrow_mut().close(scope);
        outcome
    }

    #[inline]
    fn enter(self: &Rc<Self>, domain: usize, call: &mut Call) -> Result {
        if self.set.revocations.contains(call.caller.domain, domain) {
            return Err(Fault::Denied);
        }
        self.control.push(self.set.library.policy.list[domain].deadline)?;
        let store_slot = &self.store_slots[domain];
        if let Some(mut suspended) = store_slot.suspended.take() {
            // SAFETY: `DomainState::call_out` has lent the context, and does not use it until this
            // returns.
            let outcome = self.reenter(domain, unsafe { suspended.as_mut() }, call);
            store_slot.suspended.set(Some(suspended));
            return outcome;
        }
        let mut store = match store_slot.idle.take().map_or_else(|| self.start(domain), Ok) {
            Ok(store) => store,
            Err(error) => return self.leave(domain, Err(error), Fault::Start),
        };
        self.leave(domain, call.deliver(&mut store.as_context_mut(), 0), Fault::Trap)?;
        store_slot.idle.set(Some(store));
        Ok(())
    }

    /// The store cannot be dropped under its outer calls, so a fault only poisons it.
    #[cold]
    fn reenter(
        &self,
        domain: usize,
        store: &mut StoreContextMut<'_, DomainState<K>>,
        call: &mut Call,
    ) -> Result {
        let outcome = match store.data().is_poisoned {
            true => Err(format_err!("a nested call into it has faulted")),
            false => call.deliver(store, 0),
        };
        self.leave(domain, outcome, Fault::Trap).inspect_err(|_| {
            store.data_mut().is_poisoned = true;
            store.data().ctx.drop_capabilities();
        })
    }

    #[cold]
    fn start(self: &Rc<Self>, domain: usize) -> wasmtime::Result<Store<DomainState<K>>> {
        let group = self.set.groups[domain].as_ref().expect("all that is granted has been linked");
        let mut store = DomainState::store(self, group.engine(), domain);
        let folder = self.store_slots[domain].folder.borrow().clone();
        group.start(&mut store, folder.as_deref())?;
        Ok(store)
    }

    /// Takes the call off the control stack. An error is the fault `kind`, unless the call is late.
    #[inline]
    fn leave(&self, domain: usize, outcome: wasmtime::Result<()>, kind: Fault) -> Result {
        let fault = match (self.control.pop(), &outcome) {
            (Ok(()), Ok(())) => return Ok(()),
            (Ok(()), Err(_)) => kind,
            (Err(late), _) => late,
        };
        self.explain(domain, fault, outcome.err());
        Err(fault)
    }

    #[cold]
    fn explain(&self, domain: usize, fault: Fault, cause: Option<wasmtime::Error>) {
        if self.set.explain {
            let name = &self.set.library.policy.list[domain].name;
            let cause = cause.map(|cause| format!(": {}", describe(&cause))).unwrap_or_default();
            // With standard error gone, the fault still tells.
            let _ = writeln!(io::stderr(), "clathra: {name}: {fault}{cause}");
        }
    }
}
