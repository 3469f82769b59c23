//! The supervisor of a confined process, which is the monitor.

use alloc::vec::Vec;

use clathra_protocol::monitor::{Notice, Request};
use libos_base::abi::Result;
use libos_base::engine::CodeQuery;
use libos_base::pal::{Handle, Report, Supervisor};

use crate::{Confined, Process};

impl<P: Process> Supervisor for Confined<P> {
    fn report(&self, report: Report) {
        if matches!(report, Report::Ended(_))
            && let Some(statistics) = P::statistics()
        {
            Self::notify(&Notice::Statistics(statistics));
        }
        Self::notify(&Notice::Report(report));
    }

    fn read_terminal(&self, length: usize) -> Result<Vec<u8>> {
        Self::ask(Request::ReadTerminal { length }, &[])?.bytes()
    }

    fn compiled_code(&self, module: &Handle, query: CodeQuery) -> Result<Handle> {
        Self::ask_and_wait(Request::CompiledCode(query), &[module])?.handle()
    }
}
