//! The machine as a guest sees it: its processors, and its names, as in Linux's `uts_namespace`.
//! The names are the sandbox's own, not the host's.

use alloc::vec::Vec;

use crate::pal::machine;
use crate::policy::HOST_NAME;
use crate::sync::Mutex;

pub struct Machine {
    /// The numbers of the processors that guests run on, in order. There is at least one.
    pub processors: Vec<u32>,
    pub host_name: Mutex<Vec<u8>>,
    pub domain_name: Mutex<Vec<u8>>,
    /// Chosen when it is first asked for.
    pub boot_id: Mutex<Option<[u8; 16]>>,
}

impl Machine {
    pub const SYSTEM: &str = "Linux";
    /// The version of Linux whose interface the kernel follows.
    pub const RELEASE: &str = "6.12.0-clathra";
    pub const VERSION: &str = concat!("#1 SMP Clathra ", env!("CARGO_PKG_VERSION"));
    pub const ARCHITECTURE: &str = "x86_64";
    /// The longest that either name may be.
    pub const NAME_MAX: usize = 64;

    pub fn new() -> Self {
        let mut processors = machine().processors();
        if processors.is_empty() {
            processors.push(0);
        }
        Self {
            processors,
            host_name: Mutex::new(HOST_NAME.into()),
            domain_name: Mutex::new(b"(none)".into()),
            boot_id: Mutex::default(),
        }
    }
}
