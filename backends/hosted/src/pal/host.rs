//! The type that implements the hosted PAL, and its installation.

use libos_base::pal::{HostIo, Machine, install_host_io, install_machine};

/// The process that the kernel is linked into.
#[derive(Clone, Copy, Debug)]
pub struct Host;

/// Makes [`Host`] this process's PAL. It may be called any number of times.
pub fn install() {
    static HOST_IO: &dyn HostIo = &Host;
    static MACHINE: &dyn Machine = &Host;
    // SAFETY: in a process with the standard library, every PAL's handles are file descriptors. No
    // other PAL there runs a kernel.
    unsafe {
        install_host_io(&HOST_IO);
        install_machine(&MACHINE);
    }
}
