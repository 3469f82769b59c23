//! A vault as a file system.
//!
//! The [`Store`] has the files. This adds what lives only while the sandbox does: who holds which
//! inode, FIFOs, and mappings. One lock, `Volume::state`, covers a whole mount. No other is taken
//! under it, and no [`Node`] is dropped under it.

mod file;
mod host;
mod keys;
mod mapping;
mod node;
mod periodic;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use self::host::StoreFile;
use self::keys::Provisions;
pub use self::keys::{SealedKeys, Waiting};
use self::mapping::Mapped;
use self::node::{Held, Node};
use self::periodic::Schedule;
use super::Inode;
use crate::Kernel;
use crate::abi::Result;
use crate::pal::{Handle, HostRoot};
use crate::policy::User;
use crate::process::Task;
use crate::protected::vault::{Keyring, ROOT, Store};
use crate::sync::Mutex;

/// A sandbox's encrypted mounts.
#[derive(Default)]
pub struct Vaults {
    open: Mutex<Vec<Arc<Volume>>>,
    pub provisions: Provisions,
}

impl Vaults {
    /// Opens the `store`, and returns its top directory. If another sandbox has it, that is
    /// `EBUSY`.
    pub fn mount(
        &self,
        task: &Task,
        store: &HostRoot,
        keys: &dyn Keyring,
    ) -> Result<Arc<dyn Inode>> {
        let (kernel, handle) = (&task.kernel, host::claim(task, store)?);
        let store = Store::open(Box::new(StoreFile(handle.clone())), keys)?;
        let (held, mapped, writable, schedule, buffer) = Default::default();
        let volume = Arc::new(Volume {
            kernel: Arc::downgrade(kernel),
            handle,
            device: kernel.tmpfs.new_device(),
            user: kernel.config.policy.user,
            state: Mutex::new(State { store, held, mapped, writable, schedule, buffer }),
        });
        self.open.lock().push(volume.clone());
        Ok(volume.with(|state| Node::new(&volume, state, ROOT))?)
    }

    /// Makes all changes durable, stores through mappings among them, in the mount with this
    /// `device` or else in every one.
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
    state: Mutex<State>,
}

struct State {
    store: Store,
    /// By inode.
    held: BTreeMap<u64, Held>,
    mapped: BTreeMap<u64, Mapped>,
    /// Those of them whose page caches may hold what the store does not.
    writable: BTreeSet<u64>,
    schedule: Schedule,
    /// For bytes on their way between the guest and the store.
    buffer: Vec<u8>,
}

impl Volume {
    /// Runs `act` under the lock, and sees to it that any change is committed in time.
    fn with<T>(self: &Arc<Self>, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = act(&mut state);
        let is_unsaved = state.store.has_changed() || state.has_writable_mappings();
        let needs_alarm = is_unsaved && state.schedule.arm();
        drop(state);
        if needs_alarm {
            self.set_alarm();
        }
        outcome
    }
}

impl State {
    fn sync(&mut self, inode: u64) -> Result {
        let written = self.write_back(inode);
        self.store.sync().and(written)
    }

    fn sync_all(&mut self) -> Result {
        let files = self.writable_files().into_iter();
        let written = files.map(|inode| self.write_back(inode)).fold(Ok(()), Result::and);
        self.store.sync_and_shrink().and(written)
    }
}
