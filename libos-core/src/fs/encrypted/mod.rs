//! A vault as a file system.
//!
//! The [`Store`] has the files. This adds what lives only while the sandbox does: who holds which
//! inode, FIFOs, and mappings. One lock covers a whole mount. No other is taken under it, and no
//! [`Node`] is dropped under it.

mod file;
mod host;
mod keys;
mod mapping;
mod node;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use self::host::StoreFile;
use self::keys::Provisions;
pub use self::keys::{SealedKeys, Waiting};
use self::mapping::Mapped;
use self::node::{Held, Node};
use super::Inode;
use crate::abi::Result;
use crate::pal::{Handle, Space, pal};
use crate::policy::User;
use crate::process::Task;
use crate::protected::vault::{Keyring, ROOT, Store};
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant};
use crate::{HostRoot, Kernel};

/// How long a change that nobody syncs waits for its commit.
const COMMIT_DELAY: Duration = Duration::from_secs(5);

/// A sandbox's encrypted mounts.
#[derive(Default)]
pub struct Vaults {
    open: Mutex<Vec<Arc<Volume>>>,
    pub provisions: Provisions,
}

impl Vaults {
    /// Opens the `store`, and returns its top directory. If another sandbox has it, that is `EBUSY`.
    pub fn mount(
        &self,
        task: &Task,
        store: &HostRoot,
        keys: &dyn Keyring,
    ) -> Result<Arc<dyn Inode>> {
        let (kernel, handle) = (&task.kernel, host::claim(task, store)?);
        let store = Store::open(Box::new(StoreFile(handle.clone())), keys)?;
        let (held, mapped, buffer) = Default::default();
        let volume = Arc::new(Volume {
            kernel: Arc::downgrade(kernel),
            handle,
            device: kernel.tmpfs.new_device(),
            user: kernel.config.policy.user,
            commit_is_due: false.into(),
            state: Mutex::new(State { store, held, mapped, buffer }),
        });
        self.open.lock().push(volume.clone());
        Ok(volume.with(|state| Node::new(&volume, state, ROOT))?)
    }

    /// Makes all changes durable, in the mount with this `device` or else in every one.
    pub fn sync(&self, device: Option<u64>) -> Result {
        let volumes = self.open.lock().clone();
        let chosen = volumes.iter().filter(|volume| device.is_none_or(|it| it == volume.device));
        chosen.map(|volume| volume.with(State::sync_all)).fold(Ok(()), Result::and)
    }
}

struct Volume {
    kernel: Weak<Kernel>,
    handle: Arc<Handle>,
    device: u64,
    user: User,
    commit_is_due: AtomicBool,
    state: Mutex<State>,
}

struct State {
    store: Store,
    /// By inode.
    held: BTreeMap<u64, Held>,
    mapped: BTreeMap<u64, Mapped>,
    /// For bytes on their way between the guest and the store.
    buffer: Vec<u8>,
}

impl Volume {
    /// Runs `act` under the lock, and sees to it that any change is committed in time.
    fn with<T>(self: &Arc<Self>, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (outcome, has_changed) = (act(&mut state), state.store.has_changed());
        drop(state);
        if has_changed
            && !self.commit_is_due.swap(true, Relaxed)
            && let Some(kernel) = self.kernel.upgrade()
        {
            kernel.alarms.set(Instant::now() + COMMIT_DELAY, Arc::downgrade(self) as _);
        }
        outcome
    }
}

impl Alarm for Volume {
    fn ring(self: Arc<Self>, _: &Kernel, _: AlarmKey) {
        self.commit_is_due.store(false, Relaxed);
        // The keeper must not wait for a disk. A failure here comes again at the next sync.
        let commit = move || _ = self.with(|state| state.store.commit());
        let _ = pal().new_thread().start(Space::Empty, Box::new(commit));
    }
}

impl State {
    fn sync(&mut self, inode: u64) -> Result {
        self.absorb(inode)?;
        self.store.commit()
    }

    fn sync_all(&mut self) -> Result {
        let mapped: Vec<_> = self.mapped.keys().copied().collect();
        let absorbed = mapped.into_iter().map(|inode| self.absorb(inode)).fold(Ok(()), Result::and);
        self.store.commit().and(absorbed)
    }
}
