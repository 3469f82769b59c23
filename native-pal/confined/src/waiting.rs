//! `ppoll` and `epoll_pwait2`. However a wait ends, its caller looks again at what it waits for.

use core::mem::MaybeUninit;
use core::ptr;
use core::time::Duration;

use libos_base::abi::Errno;
use libos_base::abi::poll::Events;
use libos_base::abi::signal::SigSet;
use libos_base::abi::time::Timespec;
use libos_base::pal::{Handle, Polled, Ready};
use linux_raw_sys::general::epoll_event;

use crate::{Confined, Process};

fn pointer(time: &mut Option<Timespec>) -> *mut Timespec {
    time.as_mut().map_or(ptr::null_mut(), ptr::from_mut)
}

impl<P: Process> Confined<P> {
    /// Waits for an event, the timeout or an interrupt. Host signals in `mask` do not end the wait.
    pub fn poll(handles: &mut [Polled], timeout: Option<Duration>, mask: Option<&SigSet>) {
        handles.iter_mut().for_each(|handle| handle.ready = Events::empty());
        let (list, count, mut time) =
            (handles.as_mut_ptr(), handles.len(), timeout.map(Timespec::from));
        let (time, mask) = (pointer(&mut time), mask.map_or(ptr::null(), ptr::from_ref));
        // SAFETY: the pointers are valid for the call, and `Polled` is `struct pollfd`.
        unsafe {
            if timeout == Some(Duration::ZERO) {
                // A stray interrupt must not make it miss what is ready.
                while host!(ppoll, list, count, time) == Err(Errno::INTR) {}
            } else {
                let _ = host!(waiting: ppoll, list, count, time, mask, size_of::<SigSet>());
            }
        }
    }

    /// As [`poll`](Self::poll), for a set of handles. Returns how many reports it stored.
    pub fn poll_set(set: &Handle, ready: &mut [Ready], timeout: Option<Duration>) -> usize {
        let mut events = [const { MaybeUninit::<epoll_event>::uninit() }; 256];
        let (list, room) = (events.as_mut_ptr(), ready.len().min(events.len()));
        let mut time = timeout.map(Timespec::from);
        // SAFETY: the pointers are valid for the call, and the host fills as many events as it counts.
        let events = unsafe {
            let count = match timeout {
                Some(Duration::ZERO) => host!(epoll_pwait2, set, list, room, pointer(&mut time)),
                _ => host!(waiting: epoll_pwait2, set, list, room, pointer(&mut time)),
            };
            events[..count.unwrap_or(0) as usize].assume_init_ref()
        };
        for (ready, &epoll_event { events, data }) in ready.iter_mut().zip(events) {
            *ready = Ready { token: data, events: Events::from_bits_truncate(events as u16) };
        }
        events.len()
    }
}
