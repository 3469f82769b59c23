//! Runs a WASI command that imports functions from domains.

use std::mem::ManuallyDrop;

use libos_base::engine::Launch;
use libos_base::policy::domain::IMPORTS;
use wasmtime::{Linker, Module, Store};

use super::code::Code;
use super::ctx::{DomainCtx, DomainView};
use super::group::Group;
use super::session::Session;
use super::set::Set;
use crate::command::{self, Ending};
use crate::preview1::{self, Wasi};
use crate::{Kernel, LoadError, invoke};

struct Program<K: Kernel + Clone> {
    wasi: Wasi<K>,
    session: Session<K>,
}

impl<K: Kernel + Clone> DomainView for Program<K> {
    type Kernel = K;

    #[inline]
    fn ctx(&self) -> &DomainCtx<K> {
        &self.session.ctx
    }

    fn ctx_mut(&mut self) -> &mut DomainCtx<K> {
        &mut self.session.ctx
    }
}

/// Whether `module` imports from a domain, or the functions that deal with them.
pub fn uses_domains(module: &Module, launch: &Launch) -> bool {
    let is_domain = |name: &str| launch.domains.find(name.as_bytes()).is_some();
    module.imports().any(|import| import.module() == IMPORTS || is_domain(import.module()))
}

/// As [`command::run`].
pub fn run<K: Kernel + Clone>(
    kernel: K,
    module: &Module,
    launch: &Launch,
) -> Result<Ending, LoadError> {
    let (engine, set) = (module.engine(), Set::load(kernel.clone(), launch)?);
    let mut linker = Linker::new(engine);
    preview1::add_imports(&mut linker, module, |program: &Program<K>| &program.wasi, None)
        .map_err(LoadError::Engine)?;
    // To share the program's store, a domain must be compiled as the program is.
    let load_callee = |domain: usize| {
        let policy = &set.library.policy.list[domain];
        let loaded = Code::load(&kernel, engine, &policy.module).and_then(|code| {
            let is_same = code.entries == set.library.code(domain).entries;
            is_same.then_some(code.module).ok_or(LoadError::Changed)
        });
        loaded.map_err(|error| error.in_domain(&policy.name))
    };
    let group = Group::link(&set.library, None, module.clone(), linker, Some(&load_callee))?;

    let wasi = Wasi::new(kernel.clone(), module, launch)?;
    let program = Program { wasi, session: Session::new(set.clone()) };
    let mut store = ManuallyDrop::new(Store::new(engine, program));
    if let Err(error) = command::separate_guest_error(group.start(&mut store, None))? {
        return Ok(Err(error).into());
    }
    let linker = group.linker(&store, 0).map_err(LoadError::Engine)?;
    let (linked, entry) = command::link(&linker, module, launch)?;
    let outcome = command::instantiate(&linked, &mut store)?.and_then(|instance| {
        let memory = instance.get_export(&mut *store, "memory");
        memory.iter().for_each(|memory| store.data_mut().wasi.bind(memory.clone()));
        store.data_mut().session.ctx.bind(memory);
        invoke::print(&kernel, &entry.call(instance, &mut store)?)
    });
    Ok(outcome.into())
}

/// Adds a proxy for each import from a domain, so that the result serves a store on any thread.
pub fn with_proxies<T: DomainView>(
    linker: Linker<T>,
    store: &Store<T>,
    module: &Module,
) -> Result<Linker<T>, LoadError> {
    let library = &store.data().ctx().thread.set.library;
    let group = Group::link(library, None, module.clone(), linker, None)?;
    group.linker(store, 0).map_err(LoadError::Engine)
}
