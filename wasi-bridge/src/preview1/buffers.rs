//! WASI's `iovec` arrays, translated into the kernel's.

use libos_base::abi::{Errno, Result};
use zerocopy::FromBytes;

use crate::memory::{Address, Span};

/// `IOV_MAX`
const MOST: u32 = 1024;
/// Lists this short need no allocation. C's `stdio` passes two buffers.
const FEW: usize = 4;

#[derive(FromBytes)]
#[repr(C)]
struct Iovec {
    start: Address,
    len: u32,
}

/// Checks the `count` buffers that are listed at `list`, and gives `transfer` those that have room.
#[inline]
pub fn with_buffers(
    memory: Span,
    list: Address,
    count: u32,
    transfer: impl FnOnce(&[Span]) -> Result<u64>,
) -> Result<u32> {
    if count > MOST {
        return Err(Errno::INVAL);
    }
    let (mut few, mut many);
    let spans: &mut [Span] = if count as usize <= FEW {
        few = [Span::EMPTY; FEW];
        &mut few
    } else {
        many = vec![Span::EMPTY; count as usize];
        &mut many
    };

    let mut used = 0;
    for slot in memory.slots::<Iovec>(list, count)? {
        let Iovec { start, len } = slot.get();
        if len > 0 {
            spans[used] = memory.part(start, len)?;
            used += 1;
        }
    }
    // Linux moves less than 2 GiB at a time, so the count fits.
    Ok(transfer(&spans[..used])? as u32)
}
