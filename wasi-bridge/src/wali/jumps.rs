//! The signal mask of `sigsetjmp` and `siglongjmp`. The rest of a jump is in the guest's own code,
//! where [`adapt`](crate::adapt) has put it.

use libos_base::abi::{Errno, Result};

use super::{Context, Words, interrupt, memory, signals};
use crate::adapt::jmp_buf;
use crate::memory::{Address, Slot};

pub fn sigsetjmp(context: &mut Context, [buffer, saves_mask, ..]: Words) -> Result<u64> {
    if saves_mask as u32 != 0 {
        field(context, buffer, jmp_buf::MASK)?.set(interrupt::mask()?);
        field(context, buffer, jmp_buf::HAS_MASK)?.set(1u32);
    }
    Ok(0)
}

pub fn longjmp(context: &mut Context, [buffer, ..]: Words) -> Result<u64> {
    if field::<u32>(context, buffer, jmp_buf::HAS_MASK)?.get() != 0 {
        let mask: u64 = field(context, buffer, jmp_buf::MASK)?.get();
        interrupt::swap_mask(mask & signals::BLOCKABLE)?;
    }
    Ok(0)
}

fn field<T>(context: &Context, buffer: u64, offset: u32) -> Result<Slot<T>> {
    memory(context).slot((buffer as Address).checked_add(offset).ok_or(Errno::FAULT)?)
}
