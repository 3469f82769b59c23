//! The `Migration` trait: what checkpoint, restore and splitting need of the host.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;
use core::time::Duration;

use clathra_protocol::monitor::{Arrival, Request, SplitStep};
use confined_io::monitor::Granted;
use libos_base::abi::{Errno, Result};
use libos_base::pal;
use libos_base::pal::{ChildSandbox, Handle, Migration, SteadyClocks};
use libos_base::policy::Subset;
use linux_raw_sys::general as linux;

use super::call::Io;
use super::layout::sandbox;
use super::{Linux, monitor};

/// The most by which a coarse clock lags.
const LONGEST_TICK: Duration = Duration::from_millis(10);

impl Migration for Linux {
    fn continue_clocks(&self, SteadyClocks { monotonic, raw, boot }: SteadyClocks) {
        let vdso_data = &sandbox().vdso_data;
        let steady = [linux::CLOCK_MONOTONIC, linux::CLOCK_MONOTONIC_COARSE];
        vdso_data.set_offset(&steady, monotonic.saturating_add(LONGEST_TICK));
        vdso_data.set_offset(&[linux::CLOCK_MONOTONIC_RAW], raw);
        vdso_data.set_offset(&[linux::CLOCK_BOOTTIME], boot.saturating_add(LONGEST_TICK));
    }

    fn may_swap(&self) -> bool {
        Io::ask(Request::SwapSpace, &[]).and_then(Granted::size) != Ok(0)
    }

    fn split(
        &self,
        subset: Subset,
        image: &Handle,
        passed: &[Option<Arc<Handle>>],
    ) -> Result<ChildSandbox> {
        let _alone = sandbox().channels.splitting.lock();
        let take = |step, subject: Option<&Handle>| {
            Io::ask(Request::Split(step), subject.as_slice()).map(|granted| granted.descriptor)
        };
        take(SplitStep::Begin, None)?;
        let mut relays = Vec::new();
        for handle in passed {
            let step = if handle.is_some() { SplitStep::Pass } else { SplitStep::Relay };
            relays.extend(take(step, handle.as_deref())?);
        }
        Ok(ChildSandbox {
            news: take(SplitStep::Launch(subset), Some(image))?.ok_or(Errno::IO)?,
            relays,
        })
    }
}

/// Takes the handles that the monitor sends for `arrival`.
pub fn receive(Arrival { body, passed }: Arrival) -> Result<pal::Arrival> {
    let mut handles = iter::repeat_with(|| monitor::next_command().1.pop().ok_or(Errno::NFILE));
    let image = handles.next().unwrap_or(Err(Errno::IO))?;
    let passed = passed.map(|count| handles.take(count).collect()).transpose()?;
    Ok(pal::Arrival { image, body, passed })
}
