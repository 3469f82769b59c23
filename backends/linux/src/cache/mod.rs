//! The cache of compiled wasm code, in `$XDG_CACHE_HOME/clathra` or `~/.cache/clathra`.
//!
//! Only the monitor fills it, by running the compiler in a fresh sandbox that holds nothing but a
//! copy of the module. A module that takes the compiler over can thus spoil only its own entry.
//!
//! | Entry | Holds |
//! |---|---|
//! | `KEY.code` | code; `KEY` covers the module's SHA-256, the engine and the processor's features |
//! | `VERSION.hash` | the SHA-256 of a module file, by its device, inode, size and ctime |

mod module;
mod store;

use std::arch::x86_64::__cpuid_count;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use libos_base::policy::Limits;
use rustix::io::Errno;
use rustix::process::Pid;
use sha2::{Digest, Sha256};

use self::module::{Hash, Module};
use self::store::{Lock, Store};
use crate::channel::Responder;

pub const CAPACITY: u64 = 2 << 30;

/// How many requests of one sandbox may be under way.
const MOST_REQUESTS: usize = 64;

/// The compiler's limits. One that passes them leaves the engine to compile, under the guest's own.
pub const COMPILER_LIMITS: Limits =
    Limits { memory: Some(4 << 30), processes: Some(1024), time: Some(Duration::from_secs(600)) };

/// Turns a module into code, within the limits.
pub type Compiler = Box<dyn Fn(Limits, &File) -> io::Result<File> + Send + Sync>;

pub struct Cache {
    store: Store,
    compiler: Compiler,
    limits: Limits,
    /// Held while a module is copied and compiled. That bounds the memory in use, and lets
    /// processes that start one module together share one compilation.
    filling: Mutex<()>,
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

    /// The compiler gets no more memory or time than the `guest` that it works for.
    pub fn at(directory: &Path, compiler: Compiler, guest: Limits) -> io::Result<Self> {
        // It must exist before the sandbox does, to be covered.
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let store = Store { directory: fs::canonicalize(directory)?, capacity: CAPACITY };
        let guest = guest.or(COMPILER_LIMITS);
        let (memory, time) =
            (guest.memory.min(COMPILER_LIMITS.memory), guest.time.min(COMPILER_LIMITS.time));
        let limits = Limits { memory, time, ..COMPILER_LIMITS };
        Ok(Self { store, compiler, limits, filling: Mutex::new(()) })
    }

    /// Answers with the code of `module`, from a new thread. `user` leads the sandbox's processes.
    pub fn serve(self: &Arc<Self>, module: File, user: Pid, responder: Responder) {
        // Each thread holds one reference.
        if Arc::strong_count(self) > MOST_REQUESTS {
            return responder.answer(Err(Errno::AGAIN));
        }
        let (cache, worker_responder) = (Arc::clone(self), responder.clone());
        let work = move || match cache.code(module, user) {
            Ok(code) => worker_responder.answer_with(code.as_fd()),
            Err(error) => {
                worker_responder.answer(Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)))
            }
        };
        if thread::Builder::new().spawn(work).is_err() {
            responder.answer(Err(Errno::AGAIN));
        }
    }

    fn code(&self, module: File, user: Pid) -> io::Result<File> {
        let module = Module::new(module)?;
        let note = format!("{}.hash", module.version());
        if let Some(hash) = self.noted_hash(&note, user)
            && let Some(code) = self.store.get(&code_name(&hash)?, user)
        {
            return Ok(code);
        }

        let _alone = self.filling.lock();
        let snapshot = module.snapshot()?;
        let name = code_name(&snapshot.hash)?;
        if self.store.get(&name, user).is_none() {
            // If any of this fails, the engine compiles for itself, and tells the user what is
            // wrong.
            drop(self.store.lock_for_adding()?);
            self.store.put(&name, |mut entry| {
                let mut code = (self.compiler)(self.limits, &snapshot.file)?;
                io::copy(&mut code, &mut entry).map(drop)
            })?;
        }
        if snapshot.settled {
            // Without the note, the next run only has to hash again.
            let _ = self.store.put(&note, |mut file| file.write_all(&snapshot.hash));
        }
        self.store.get(&name, user).ok_or(Errno::NOENT.into())
    }

    fn noted_hash(&self, note: &str, user: Pid) -> Option<Hash> {
        let mut hash = Hash::default();
        self.store.get(note, user)?.read_exact(&mut hash).ok()?;
        Some(hash)
    }
}

fn code_name(module: &Hash) -> io::Result<String> {
    let mut key = Sha256::new_with_prefix(module);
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
