//! Linking: the modules that share one Wasmtime store, and the host function or export behind each
//! of their imports.
//!
//! A store has an owner, which is the program or a domain, and an instance of each domain that the
//! owner reaches by direct calls. All other imports of a domain's functions are proxies.

use std::mem::MaybeUninit;
use std::ptr;

use wasmtime::{
    AsContextMut, Caller, Engine, ExternType, FuncType, ImportType, Linker, Module, Store, ValRaw,
    format_err,
};

use super::confined::Confined;
use super::ctx::{DomainView, Member};
use super::imports;
use super::proxy::Call;
use super::set::{Library, Target};
use super::signature::Signature;
use crate::command::{INITIALIZE, link_error};
use crate::{LoadError, preview1};

/// Gives a domain's module, compiled for the group's engine, with the library's entry points.
pub type CalleeLoader<'a> = &'a dyn Fn(usize) -> Result<Module, LoadError>;

pub struct Group<T> {
    /// One for each member of a store's [`DomainCtx`](super::ctx::DomainCtx).
    units: Vec<Unit<T>>,
    /// The order in which they start: callees first.
    order: Vec<usize>,
}

struct Unit<T> {
    domain: Option<usize>,
    module: Module,
    linker: Linker<T>,
    /// The imports that are another member's own functions.
    direct: Vec<(usize, Target)>,
}

impl<T: DomainView> Group<T> {
    /// `linker` has what the owner imports from elsewhere. Without `load_callee`, no call is
    /// direct.
    pub fn link(
        library: &Library,
        owner: Option<usize>,
        module: Module,
        linker: Linker<T>,
        load_callee: Option<CalleeLoader>,
    ) -> Result<Self, LoadError> {
        let mut group = Self { units: Vec::new(), order: Vec::new() };
        group.add(
            library,
            Unit { domain: owner, module, linker, direct: Vec::new() },
            load_callee,
        )?;
        Ok(group)
    }

    pub fn engine(&self) -> &Engine {
        self.units[0].module.engine()
    }

    /// Makes an instance of each domain. The owner gets only `folder`, if there is one.
    pub fn start(&self, store: &mut Store<T>, folder: Option<&[u8]>) -> wasmtime::Result<()> {
        let thread = store.data().ctx().thread.clone();
        let library = &thread.set.library;
        for (member, unit) in self.units.iter().enumerate() {
            if let Some(domain) = unit.domain {
                let (kernel, control) = (thread.set.kernel.clone(), thread.control.clone());
                let folder = folder.filter(|_| member == 0);
                let wasi = Confined::wasi(kernel, control, &library.policy.list[domain], folder)?;
                store.data_mut().ctx_mut().members.push(Member::new(unit.domain, Some(wasi)));
            }
        }
        for &member in &self.order {
            let Unit { domain: Some(domain), module, linker, direct } = &self.units[member] else {
                continue;
            };
            let instance = match direct.is_empty() {
                true => linker.instantiate(&mut *store, module)?,
                false => self.linker(store, member)?.instantiate(&mut *store, module)?,
            };
            let memory = instance.get_export(&mut *store, "memory");
            let own = &mut store.data_mut().ctx_mut().members[member];
            own.wasi.iter_mut().zip(memory.clone()).for_each(|(wasi, memory)| wasi.bind(memory));
            own.memory = memory;
            if let Some(initialize) = instance.get_func(&mut *store, INITIALIZE) {
                initialize.typed::<(), ()>(&*store)?.call(&mut *store, ())?;
            }
            let entries = library.code(*domain).entries.iter();
            let entries = entries.map(|entry| instance.get_func(&mut *store, &entry.name));
            let entries = entries.collect::<Option<_>>();
            store.data_mut().ctx_mut().members[member].entries =
                entries.ok_or_else(|| format_err!("an entry point is missing"))?;
        }
        Ok(())
    }

    /// The imports of a member, once those that it calls directly have started.
    pub fn linker(&self, store: &Store<T>, member: usize) -> wasmtime::Result<Linker<T>> {
        let (Unit { linker, direct, .. }, ctx) = (&self.units[member], store.data().ctx());
        let (mut linker, library) = (linker.clone(), &ctx.thread.set.library);
        for &(peer, Target { domain, entry }) in direct {
            let from = &library.policy.list[domain].name;
            let name = &library.code(domain).entries[entry].name;
            linker.define(store, from, name, ctx.members[peer].entries[entry])?;
        }
        Ok(linker)
    }

    fn add(
        &mut self,
        library: &Library,
        unit: Unit<T>,
        load_callee: Option<CalleeLoader>,
    ) -> Result<usize, LoadError> {
        let (member, domain) = (self.units.len(), unit.domain);
        self.units.push(unit);
        self.resolve(library, member, load_callee).map_err(|error| match domain {
            Some(domain) => error.in_domain(&library.policy.list[domain].name),
            None => error,
        })?;
        self.order.push(member);
        Ok(member)
    }

    fn resolve(
        &mut self,
        library: &Library,
        member: usize,
        load_callee: Option<CalleeLoader>,
    ) -> Result<(), LoadError> {
        let Unit { domain, module, linker, .. } = &mut self.units[member];
        let (domain, module) = (*domain, module.clone());
        linker.allow_shadowing(true);
        imports::define(linker, member, domain.is_some()).map_err(LoadError::Engine)?;
        if domain.is_some() {
            preview1::add_to_linker(linker, move |data: &T| data.ctx().members[member].wasi())
                .map_err(LoadError::Engine)?;
        }
        for import in module.imports() {
            if let Some(callee) = library.policy.find(import.module().as_bytes()) {
                let is_direct = library.policy.allows_direct_call(domain, callee);
                self.import(library, member, callee, import, load_callee.filter(|_| is_direct))?;
            }
        }
        if domain.is_some() {
            self.units[member].linker.instantiate_pre(&module).map_err(link_error)?;
        }
        Ok(())
    }

    fn import(
        &mut self,
        library: &Library,
        member: usize,
        callee: usize,
        import: ImportType,
        load_callee: Option<CalleeLoader>,
    ) -> Result<(), LoadError> {
        let (from, name) = (import.module(), import.name());
        let function = match import.ty() {
            ExternType::Func(function) => Signature::of(&function).map(|it| (function, it)),
            _ => None,
        };
        let Some((function, signature)) = function else {
            return Err(LoadError::NoEntry { domain: from.into(), name: name.into() });
        };
        let target =
            library.admit(self.units[member].domain, callee, name, &signature.to_string())?;
        let Some(compile) = load_callee else {
            return define(
                &mut self.units[member].linker,
                &import,
                function,
                move |caller, values| proxy(caller, member, target, values),
            );
        };

        let peer = match self.units.iter().position(|unit| unit.domain == Some(callee)) {
            Some(peer) => peer,
            None => {
                let (module, linker) = (compile(callee)?, Linker::new(self.engine()));
                let unit = Unit { domain: Some(callee), module, linker, direct: Vec::new() };
                self.add(library, unit, load_callee)?
            }
        };
        // In a cycle, one callee does not exist yet when its caller starts.
        if !signature.may_carry_capabilities() && self.order.contains(&peer) {
            self.units[member].direct.push((peer, target));
        }
        define(&mut self.units[member].linker, &import, function, move |caller, values| {
            direct_call(caller, [member, peer], target, values)
        })
    }
}

/// Defines `import` as `body`, which gets values of the import's type, `function`.
fn define<T: DomainView>(
    linker: &mut Linker<T>,
    import: &ImportType,
    function: FuncType,
    body: impl Fn(Caller<'_, T>, &mut [ValRaw]) -> wasmtime::Result<()> + Send + Sync + 'static,
) -> Result<(), LoadError> {
    let host = move |caller: Caller<'_, T>, values: &mut [MaybeUninit<ValRaw>]| {
        // SAFETY: a `ValRaw` is a union, which need not be initialized.
        body(caller, unsafe { &mut *(ptr::from_mut(values) as *mut [ValRaw]) })
    };
    // SAFETY: the type has only numbers, and each body leaves every result set unless it fails.
    let defined =
        unsafe { linker.func_new_unchecked(import.module(), import.name(), function, host) };
    defined.map(drop).map_err(LoadError::Engine)
}

#[inline]
fn proxy<T: DomainView>(
    mut caller: Caller<'_, T>,
    member: usize,
    target: Target,
    values: &mut [ValRaw],
) -> wasmtime::Result<()> {
    let ctx = caller.data().ctx();
    ctx.refresh_memories_if_lent(&caller);
    let (thread, principal) = (ctx.thread.clone(), ctx.members[member].principal.clone());
    T::call_out(&mut caller.as_context_mut(), || {
        // SAFETY: the import was admitted, so it is granted and has the target's type.
        _ = unsafe { thread.call(&principal, target, values) }
    })
}

/// A direct call that must still pass capabilities. A trap goes on into the caller.
fn direct_call<T: DomainView>(
    mut caller: Caller<'_, T>,
    [member, peer]: [usize; 2],
    target: Target,
    values: &mut [ValRaw],
) -> wasmtime::Result<()> {
    let ctx = caller.data().ctx();
    let (thread, principal) = (ctx.thread.clone(), ctx.members[member].principal.clone());
    let signature = thread.set.library.signature(target);
    // SAFETY: the import was admitted, and `peer` is an instance of the target's domain.
    let mut call = unsafe { Call::new(&principal, target.entry, signature, values) };
    thread.scoped(&mut call, |call| call.deliver(&mut caller.as_context_mut(), peer))
}
