//! The domains of one process: their code, linked, and the grants that still stand.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libos_base::engine::Launch;
use libos_base::policy::domain::{Domains, MAX_DOMAINS};
use wasmtime::{Engine, Linker};

use super::code::{self, Code, Entry};
use super::epoch::EpochTicker;
use super::fault::{Fault, Result};
use super::group::Group;
use super::signature::Signature;
use super::store::DomainState;
use crate::{Kernel, LoadError, compiler};

/// An entry point.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub domain: usize,
    pub entry: usize,
}

/// The policy, and the code of each domain that a chain of grants leads to.
pub struct Library {
    pub policy: Domains,
    code: Vec<Option<Code>>,
    /// For each domain, whether the program is granted it. A native caller is judged at every call.
    is_granted: Vec<bool>,
}

/// A bit for each callee, in a word for each caller. The program's comes last.
pub struct Revocations([AtomicU64; MAX_DOMAINS + 1]);

pub struct Set<K: Kernel + Clone> {
    pub(super) kernel: K,
    pub(super) library: Library,
    /// For each domain that has code, what its store holds.
    pub(super) groups: Vec<Option<Group<DomainState<K>>>>,
    pub(super) explain: bool,
    pub ticker: Arc<EpochTicker>,
    pub revocations: Revocations,
}

impl<K: Kernel + Clone> Set<K> {
    /// Compiles and links every domain that the program can reach. None runs yet.
    pub fn load(kernel: K, launch: &Launch) -> Result<Arc<Self>, LoadError> {
        let mut config = code::config();
        if let Some(room) = launch.unpaged {
            compiler::without_paging(&mut config, room, true);
        }
        let engine = Engine::new(&config).map_err(LoadError::Engine)?;
        let library = Library::load(&kernel, &engine, launch.domains.clone())?;
        let module = |domain| Ok(library.code(domain).module.clone());
        let group = |domain| {
            Group::link(
                &library,
                Some(domain),
                module(domain)?,
                Linker::new(&engine),
                Some(&module),
            )
        };
        let loaded = library.code.iter().enumerate();
        let groups = loaded.map(|(domain, code)| code.as_ref().map(|_| group(domain)).transpose());
        let groups: Vec<_> = groups.collect::<Result<_, _>>()?;

        let deadline = library.policy.list.iter().map(|domain| domain.deadline).min();
        let ticker = Arc::new(EpochTicker::new(engine, deadline.unwrap_or_default()));
        // A limit on processes is better met now than in a call.
        if groups.iter().any(Option::is_some) {
            ticker.watch().map_err(LoadError::Thread)?;
            ticker.unwatch();
        }
        let revocations = Revocations(std::array::from_fn(|_| 0.into()));
        Ok(Arc::new(Self { kernel, library, groups, explain: launch.explain, ticker, revocations }))
    }

    /// An entry point that the program may call.
    pub fn find(&self, domain: &[u8], name: &str, signature: &str) -> Result<Target, LoadError> {
        let callee = self.library.policy.find(domain);
        let callee = callee.ok_or_else(|| LoadError::MissingImport {
            module: String::from_utf8_lossy(domain).into(),
            name: name.into(),
        })?;
        self.library.admit(None, callee, name, signature)
    }

    /// Takes away a grant for good, from every thread. An empty `caller` is the program.
    pub fn revoke(&self, caller: &[u8], callee: &[u8]) -> Result {
        let policy = &self.library.policy;
        let find = |name| policy.find(name).ok_or(Fault::Invalid);
        let caller = (!caller.is_empty()).then(|| find(caller)).transpose()?;
        let callee = find(callee)?;
        if policy.allows_direct_call(caller, callee) {
            return Err(Fault::Denied);
        }
        self.revocations.of(caller).fetch_or(1 << callee, Ordering::SeqCst);
        Ok(())
    }
}

impl Library {
    fn load(kernel: &impl Kernel, engine: &Engine, policy: Domains) -> Result<Self, LoadError> {
        let mut code: Vec<_> = policy.list.iter().map(|_| None).collect();
        let mut callers = vec![None];
        while let Some(caller) = callers.pop() {
            for (callee, domain) in policy.list.iter().enumerate() {
                if code[callee].is_none() && policy.allows_call(caller, callee) {
                    let loaded = Code::load(kernel, engine, &domain.module);
                    code[callee] = Some(loaded.map_err(|error| error.in_domain(&domain.name))?);
                    callers.push(Some(callee));
                }
            }
        }
        let is_granted = (0..code.len()).map(|callee| policy.allows_call(None, callee)).collect();
        Ok(Self { policy, code, is_granted })
    }

    /// Judges an import: it must be granted, and have the very type of the export.
    pub fn admit(
        &self,
        caller: Option<usize>,
        domain: usize,
        name: &str,
        wanted: &str,
    ) -> Result<Target, LoadError> {
        let names = || (self.policy.list[domain].name.clone(), name.to_owned());
        if !self.policy.allows_call(caller, domain) {
            let (domain, name) = names();
            return Err(LoadError::NotGranted { domain, name });
        }
        let entries = &self.code(domain).entries;
        let Some(entry) = entries.iter().position(|entry| entry.name == name) else {
            let (domain, name) = names();
            return Err(LoadError::NoEntry { domain, name });
        };
        let found = entries[entry].signature.to_string();
        if found != wanted {
            let (domain, name) = names();
            return Err(LoadError::Signature { domain, name, wanted: wanted.into(), found });
        }
        Ok(Target { domain, entry })
    }

    /// For a domain that some loaded caller is granted.
    #[inline]
    pub fn code(&self, domain: usize) -> &Code {
        self.code[domain].as_ref().expect("all that is granted has been loaded")
    }

    /// For a target that [`admit`](Self::admit) has given.
    #[inline]
    pub fn signature(&self, target: Target) -> &Signature {
        &self.code(target.domain).entries[target.entry].signature
    }

    /// For a target that a native caller names, and which may be anything.
    #[inline]
    pub fn granted(&self, target: Target) -> Result<&Entry> {
        let code = self.code.get(target.domain).and_then(Option::as_ref);
        let entry = code.and_then(|code| code.entries.get(target.entry)).ok_or(Fault::Invalid)?;
        self.is_granted[target.domain].then_some(entry).ok_or(Fault::Denied)
    }
}

impl Revocations {
    #[inline]
    pub fn contains(&self, caller: Option<usize>, callee: usize) -> bool {
        self.of(caller).load(Ordering::SeqCst) & 1 << callee != 0
    }

    /// Adds all that `other` has.
    pub fn inherit(&self, other: &Self) {
        for (own, other) in self.0.iter().zip(&other.0) {
            own.fetch_or(other.load(Ordering::SeqCst), Ordering::SeqCst);
        }
    }

    #[inline]
    fn of(&self, caller: Option<usize>) -> &AtomicU64 {
        &self.0[caller.unwrap_or(MAX_DOMAINS)]
    }
}
