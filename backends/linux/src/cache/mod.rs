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
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use libos_base::pal::Outcome;
use libos_base::policy::Limits;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use self::module::{Hash, Module};
pub use self::store::Lock;
use self::store::Store;
use crate::Finished;
use crate::engine::Engine;
use crate::launch::{Launcher, Streams};
use crate::monitor::{Monitor, Responder};

const CAPACITY: u64 = 2 << 30;

/// How many requests of one sandbox may be under way.
const MOST_REQUESTS: usize = 64;

/// The compiler's limits. One that passes them leaves the engine to compile, under the guest's own.
const COMPILER: Limits =
    Limits { memory: Some(4 << 30), processes: Some(1024), time: Some(Duration::from_secs(600)) };

pub struct Cache {
    store: Store,
    engine: Engine,
    launcher: Launcher,
    limits: Limits,
    /// Held while a module is copied and compiled. That bounds the memory in use, and lets
    /// processes that start one module together share one compilation.
    filling: Mutex<()>,
}

impl Cache {
    /// `None` if the user has no place for a cache.
    pub fn open(engine: Engine, launcher: Launcher, guest: Limits) -> Option<Self> {
        Self::at(&host_os::cache_directory()?, engine, launcher, guest).ok()
    }

    /// The compiler gets no more memory or time than the `guest` that it works for.
    pub fn at(
        directory: &Path,
        engine: Engine,
        launcher: Launcher,
        guest: Limits,
    ) -> io::Result<Self> {
        // It must exist before the sandbox does, to be covered.
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let store = Store { directory: fs::canonicalize(directory)?, capacity: CAPACITY };
        let guest = guest.or(COMPILER);
        let (memory, time) = (guest.memory.min(COMPILER.memory), guest.time.min(COMPILER.time));
        let limits = Limits { memory, time, ..COMPILER };
        Ok(Self { store, engine, launcher, limits, filling: Mutex::new(()) })
    }

    pub fn directory(&self) -> &Path {
        &self.store.directory
    }

    /// Keeps the cache empty, for every monitor, for as long as the lock lasts.
    pub fn embargo(&self) -> io::Result<Lock> {
        self.store.embargo()
    }

    /// Answers with the code of `module`, from a new thread.
    pub fn serve(self: &Arc<Self>, module: File, responder: Responder) {
        // Each thread holds one reference.
        if Arc::strong_count(self) > MOST_REQUESTS {
            return responder.answer(Err(Errno::AGAIN));
        }
        let (cache, worker_responder) = (Arc::clone(self), responder.clone());
        let work = move || match cache.code(module) {
            Ok(code) => worker_responder.answer_with(code.as_fd()),
            Err(error) => {
                worker_responder.answer(Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)))
            }
        };
        if thread::Builder::new().spawn(work).is_err() {
            responder.answer(Err(Errno::AGAIN));
        }
    }

    fn code(&self, module: File) -> io::Result<File> {
        let module = Module::new(module)?;
        let note = format!("{}.hash", module.version());
        if let Some(hash) = self.noted_hash(&note)
            && let Some(code) = self.store.get(&code_name(&hash)?)
        {
            return Ok(code);
        }

        let _alone = self.filling.lock();
        let snapshot = module.snapshot()?;
        let name = code_name(&snapshot.hash)?;
        if self.store.get(&name).is_none() {
            // If any of this fails, the engine compiles for itself, and tells the user what is wrong.
            drop(self.store.admit()?);
            self.store.put(&name, |mut entry| {
                let mut code = compile(&self.engine, self.launcher, self.limits, &snapshot.file)?;
                io::copy(&mut code, &mut entry).map(drop)
            })?;
        }
        if snapshot.settled {
            // Without the note, the next run only has to hash again.
            let _ = self.store.put(&note, |mut file| file.write_all(&snapshot.hash));
        }
        self.store.get(&name).ok_or(Errno::NOENT.into())
    }

    fn noted_hash(&self, note: &str) -> Option<Hash> {
        let mut hash = Hash::default();
        self.store.get(note)?.read_exact(&mut hash).ok()?;
        Some(hash)
    }
}

/// Runs the compiler in a fresh sandbox. The code goes to memory first, where it counts towards the compiler's limit.
fn compile(engine: &Engine, launcher: Launcher, limits: Limits, module: &File) -> io::Result<File> {
    let mut config = engine.compiler();
    config.policy.limits = limits;
    let mut code = File::from(memfd_create(c"code", MemfdFlags::CLOEXEC)?);
    // A Rust program that finds a stream closed, and no `/dev/null` to put there, aborts.
    let null = File::options().write(true).open("/dev/null")?;
    let streams = Streams::new([module, &code, &null].map(|file| Some(file.as_fd())))?;
    // On a thread of its own, since that comes under a filter which does not allow for the cache.
    let run = move || Monitor::start(launcher, &config, streams, None)?.serve(None, &mut drop);
    let finished = thread::Builder::new().spawn(run)?.join();
    if !matches!(finished, Ok(Ok(Finished { outcome: Outcome::Exited(0), .. }))) {
        return Err(Errno::NOEXEC.into());
    }
    // Holes take no memory, but would fill the disk.
    if code.metadata()?.len() > CAPACITY {
        return Err(Errno::FBIG.into());
    }
    code.rewind().map(|()| code)
}

/// The code of `module`, made as the cache would make it, but not kept there.
pub fn precompile(module: &[u8]) -> io::Result<File> {
    let engine = Engine::find().ok_or_else(|| io::Error::other("the engine cannot be reached"))?;
    let mut copy = File::from(memfd_create(c"module", MemfdFlags::CLOEXEC)?);
    copy.write_all(module).and_then(|()| copy.rewind())?;
    compile(&engine, Launcher::for_this_host().map_err(io::Error::other)?, COMPILER, &copy)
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
