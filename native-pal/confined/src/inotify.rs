//! The host's `inotify`. The monitor sets the watches, and the process reads the events.

use clathra_protocol::monitor::{Answer, Request};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostInotify, Output};

use crate::streams::CURRENT;
use crate::{Confined, Process};

impl<P: Process> HostInotify for Confined<P> {
    fn inotify_init(&self) -> Result<Handle> {
        Self::ask(Request::InotifyInit, &[])?.handle()
    }

    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        match Self::ask(Request::InotifyAddWatch { mask }, &[instance, file])?.answer {
            Answer::Watch(watch) => Ok(watch),
            _ => Err(Errno::IO),
        }
    }

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result {
        Self::ask(Request::InotifyRmWatch(watch), &[instance]).map(drop)
    }

    fn inotify_read(&self, instance: &Handle, into: &mut [u8]) -> Result<usize> {
        // SAFETY: the span is room that the caller has lent.
        let count = Self::with_output(Output::Kernel(into), |spans| unsafe {
            host!(preadv2, instance, spans.as_ptr(), spans.len(), CURRENT)
        });
        Ok(count? as usize)
    }
}
