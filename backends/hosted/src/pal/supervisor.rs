//! The `Supervisor` trait: reports go to the callback of the calling thread's scope.

use libos_base::abi::{Errno, Result};
use libos_base::engine::CodeQuery;
use libos_base::pal::{Handle, Report, Supervisor};

use super::host::Host;
use super::scope;

impl Supervisor for Host {
    fn report(&self, report: Report) {
        scope::report(report);
    }

    /// No handle of a terminal is withheld from the kernel, so one that refuses is not for reading.
    fn read_terminal(&self, _: usize) -> Result<Vec<u8>> {
        Err(Errno::BADF)
    }

    /// Code from the cache is only ever run inside a sandbox.
    fn compiled_code(&self, _: &Handle, _: CodeQuery) -> Result<Handle> {
        Err(Errno::OPNOTSUPP)
    }
}
