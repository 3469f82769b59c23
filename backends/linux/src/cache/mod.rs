//! The cache of compiled wasm code, in `$XDG_CACHE_HOME/clathra` or `~/.cache/clathra`.
//!
//! Only the monitor fills it, by running the compiler in a fresh sandbox that holds nothing but a
//! copy of the module. A module that takes the compiler over can thus spoil only its own entry.
//!
//! | Entry | Holds |
//! |---|---|
//! | `KEY.code` | code; `KEY` covers the module's SHA-256, its role, the engine and the processor's features |
//! | `VERSION.hash` | the SHA-256 of a module file, by its device, inode, size and ctime |

mod background;
mod module;
mod store;

use std::arch::x86_64::__cpuid_count;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use libos_base::engine::{CodeQuery, Role};
use libos_base::policy::Limits;
use rustix::io::Errno;
use rustix::process::Pid;
use sha2::{Digest, Sha256};

use self::module::{Hash, Module, Snapshot};
use self::store::{Lock, Store};
use crate::channel::Responder;
use crate::limits::deadline;

pub const CAPACITY: u64 = 2 << 30;

/// How many requests of one sandbox may be under way.
const MOST_REQUESTS: usize = 64;

/// The compiler's limits. One that passes them leaves the engine to compile, under the guest's own.
pub const COMPILER_LIMITS: Limits =
    Limits { memory: Some(4 << 30), processes: Some(1024), time: Some(Duration::from_secs(600)) };

/// Turns a module into code, within the limits.
pub type Compiler = Box<dyn Fn(Limits, &File, Role) -> io::Result<File> + Send + Sync>;

pub struct Cache {
    store: Store,
    compiler: Compiler,
    limits: Limits,
    /// Held while a module is copied and compiled. That bounds the memory in use, and lets
    /// processes that start one module together share one compilation.
    filling: Mutex<()>,
    /// The compilation that is under way, or that the command's time limit has cut short.
    unfinished: Mutex<Option<Arc<Job>>>,
}

/// One entry to make.
struct Job {
    name: String,
    /// A snapshot.
    module: File,
    role: Role,
}

/// One sandbox's use of the cache.
pub struct CacheAccess {
    cache: Arc<Cache>,
    /// Held if the sandbox can see the cache. It must outlast the sandbox.
    kept_empty: Option<Lock>,
}

impl CacheAccess {
    pub fn new(cache: Cache) -> Self {
        Self { cache: Arc::new(cache), kept_empty: None }
    }

    pub fn directory(&self) -> &Path {
        &self.cache.store.directory
    }

    /// While a sandbox can see the cache, it is kept empty for every monitor.
    pub fn set_exposed(&mut self, is_exposed: bool) -> io::Result<()> {
        self.kept_empty = is_exposed.then(|| self.cache.store.keep_empty()).transpose()?;
        Ok(())
    }

    /// The cache, if the sandbox may use it.
    pub fn usable(&self) -> Option<&Arc<Cache>> {
        self.kept_empty.is_none().then_some(&self.cache)
    }
}

impl Cache {
    /// `None` if the user has no place for a cache.
    pub fn open(compiler: Compiler, guest: Limits) -> Option<Self> {
        Self::at(&host_os::cache_directory()?, compiler, guest).ok()
    }

    /// The compiler gets no more memory than the `guest` that it works for.
    pub fn at(directory: &Path, compiler: Compiler, guest: Limits) -> io::Result<Self> {
        // It must exist before the sandbox does, to be covered.
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let store = Store { directory: fs::canonicalize(directory)?, capacity: CAPACITY };
        let memory = guest.or(COMPILER_LIMITS).memory.min(COMPILER_LIMITS.memory);
        let (filling, unfinished) = Default::default();
        Ok(Self {
            store,
            compiler,
            limits: Limits { memory, ..COMPILER_LIMITS },
            filling,
            unfinished,
        })
    }

    /// Answers with the code of `module`, from a new thread. `user` leads the sandbox's processes.
    pub fn serve(
        self: &Arc<Self>,
        module: File,
        query: CodeQuery,
        user: Pid,
        responder: Responder,
    ) {
        // Each thread holds one reference.
        if Arc::strong_count(self) > MOST_REQUESTS {
            return responder.answer(Err(Errno::AGAIN));
        }
        let (cache, worker_responder) = (Arc::clone(self), responder.clone());
        let work = move || match cache.code(module, query, user) {
            Ok(code) => worker_responder.answer_with(code.as_fd()),
            Err(error) => {
                worker_responder.answer(Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)))
            }
        };
        if thread::Builder::new().spawn(work).is_err() {
            responder.answer(Err(Errno::AGAIN));
        }
    }

    fn code(&self, module: File, query: CodeQuery, user: Pid) -> io::Result<File> {
        let module = Module::new(module)?;
        if let Some(hash) = self.noted_hash(&note_name(&module), user)
            && let Some(code) = self.store.get(&code_name(&hash, query.role)?, user)
        {
            return Ok(code);
        }
        // If this fails, the engine compiles for itself, and tells the user what is wrong.
        let name = self.find_or_make(&module, query)?;
        self.store.get(&name, user).ok_or(Errno::NOENT.into())
    }

    pub fn fill(&self, module: File, role: Role) -> io::Result<()> {
        self.find_or_make(&Module::new(module)?, CodeQuery { role, may_compile: true }).map(drop)
    }

    /// Returns the name of the module's entry.
    fn find_or_make(&self, module: &Module, query: CodeQuery) -> io::Result<String> {
        let _alone = self.filling.lock();
        let Snapshot { file, hash, settled } = module.snapshot()?;
        let name = code_name(&hash, query.role)?;
        if !self.store.has(&name) {
            if !query.may_compile {
                return Err(Errno::NOENT.into());
            }
            let job = Arc::new(Job { name: name.clone(), module: file, role: query.role });
            let set = |job| *self.unfinished.lock().unwrap_or_else(PoisonError::into_inner) = job;
            set(Some(job.clone()));
            let made = self.make(&job);
            if made.is_ok() || !deadline::has_passed() {
                set(None);
            }
            made?;
        }
        if settled {
            // Without the note, the next run only has to hash again.
            let _ = self.store.put(&note_name(module), |mut file| file.write_all(&hash));
        }
        Ok(name)
    }

    fn make(&self, Job { name, module, role }: &Job) -> io::Result<()> {
        drop(self.store.lock_for_adding()?);
        let _claim = self.store.claim(name, self.limits.time.unwrap_or_default())?;
        if self.store.has(name) {
            return Ok(());
        }
        self.store.put(name, |mut entry| {
            io::copy(&mut (self.compiler)(self.limits, module, *role)?, &mut entry).map(drop)
        })
    }

    fn noted_hash(&self, note: &str, user: Pid) -> Option<Hash> {
        let mut hash = Hash::default();
        self.store.get(note, user)?.read_exact(&mut hash).ok()?;
        Some(hash)
    }
}

fn note_name(module: &Module) -> String {
    format!("{}.hash", module.version())
}

fn code_name(module: &Hash, role: Role) -> io::Result<String> {
    let mut key = Sha256::new_with_prefix(module).chain_update(role.argument());
    key.update(module::version(&fs::metadata("/proc/self/exe")?));
    for word in processor_features() {
        key.update(word.to_le_bytes());
    }
    Ok(format!("{:x}.code", key.finalize()))
}

/// The words of `cpuid` that list instruction sets, and the state that the host lets them use.
fn processor_features() -> [u32; 8] {
    let [basic, extended, state, amd] = [1, 7, 0xd, 0x8000_0001].map(|leaf| __cpuid_count(leaf, 0));
    [basic.ecx, basic.edx, extended.ebx, extended.ecx, extended.edx, state.ebx, amd.ecx, amd.edx]
}
