//! The record of a whole sandbox. An object that several others share is in one of its lists.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::fs::{self, tmpfs};
use crate::ipc::{mqueue, pipe, sysv};
use crate::kernel::Kernel;
use crate::pal::{HostClock, SteadyClocks, machine};
use crate::{memory, process, tty};

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub machine: Machine,
    pub tmpfs: tmpfs::saved::Store,
    pub dentries: Vec<fs::saved::SavedDentry>,
    /// Empty since version 2.
    pub mapped_files: Vec<fs::saved::FingerprintV1>,
    pub files: Vec<fs::saved::File>,
    pub tables: Vec<fs::saved::Table>,
    pub directories: Vec<fs::saved::Directories>,
    pub pipes: Vec<pipe::saved::Pipe>,
    pub terminals: tty::saved::Terminals,
    pub system_v: sysv::saved::SystemV,
    pub queues: Vec<mqueue::saved::Queue>,
    pub objects: Vec<memory::saved::Object>,
    pub spaces: Vec<memory::saved::Space>,
    pub processes: process::saved::Table,
    /// Since version 2, these are stored after the rest.
    #[serde(skip)]
    pub fingerprints: fs::saved::Fingerprints,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Machine {
    pub clocks: SteadyClocks,
    host_name: Vec<u8>,
    domain_name: Vec<u8>,
    boot_id: Option<[u8; 16]>,
    /// The kernel's own files keep their numbers, so new ones must come after this.
    last_inode: u64,
}

impl Machine {
    pub fn save(kernel: &Kernel) -> Self {
        let [monotonic, raw, boot] =
            [HostClock::Monotonic, HostClock::MonotonicRaw, HostClock::Boot]
                .map(|it| machine().now(it));
        Self {
            clocks: SteadyClocks { monotonic, raw, boot },
            host_name: kernel.machine.host_name.lock().clone(),
            domain_name: kernel.machine.domain_name.lock().clone(),
            boot_id: *kernel.machine.boot_id.lock(),
            last_inode: kernel.new_file_id().inode,
        }
    }

    pub fn restore(&self, kernel: &Kernel) {
        let name = |name: &[u8]| name[..name.len().min(crate::machine::Machine::NAME_MAX)].into();
        *kernel.machine.host_name.lock() = name(&self.host_name);
        *kernel.machine.domain_name.lock() = name(&self.domain_name);
        *kernel.machine.boot_id.lock() = self.boot_id;
        kernel.skip_file_ids(self.last_inode);
    }
}
