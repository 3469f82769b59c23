//! Calls a guest's signal handler, with a frame on its C stack or on its `sigaltstack`.

use std::mem::offset_of;

use libos_base::abi::{Errno, Result};
use linux_raw_sys::general::{MINSIGSTKSZ, SS_DISABLE, SS_ONSTACK};
use wasmtime::{Val, format_err};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::interrupt::Held;
use super::{Context, Words, function, memory, optional};
use crate::memory::Address;

/// What LLVM lets a leaf function use below the stack pointer.
const RED_ZONE: u32 = 128;

/// `stack_t`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stack {
    start: Address,
    flags: u32,
    size: u32,
}

impl Stack {
    pub const DISABLED: Self = Self { start: 0, flags: SS_DISABLE, size: 0 };

    fn holds(self, pointer: Address) -> bool {
        pointer.wrapping_sub(self.start) < self.size
    }
}

/// `siginfo_t`, and then `ucontext_t`. A wasm guest has no registers to show.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    info: [u8; 128],
    flags: u64,
    link: Address,
    stack: Stack,
    registers: [u64; 32],
    mask: [u64; 16],
    floating_point: [u64; 64],
}

pub fn sigaltstack(context: &mut Context, [new, old, ..]: Words) -> Result<u64> {
    let new = optional::<Stack>(context, new)?.map(|slot| slot.get());
    let old = optional::<Stack>(context, old)?;
    let mut current = context.data().signal_stack;
    if stack_pointer(context).is_some_and(|pointer| current.holds(pointer)) {
        current.flags = SS_ONSTACK;
    }
    if let Some(new) = new {
        context.data_mut().signal_stack = match new.flags {
            _ if current.flags == SS_ONSTACK => return Err(Errno::PERM),
            SS_DISABLE => Stack::DISABLED,
            0 if new.size < MINSIGSTKSZ => return Err(Errno::NOMEM),
            0 => new,
            _ => return Err(Errno::INVAL),
        };
    }
    if let Some(old) = old {
        old.set(current);
    }
    Ok(0)
}

/// Calls the function `handler`, and returns the mask to go back to.
pub fn call(
    context: &mut Context,
    handler: u32,
    wants_own_stack: bool,
    held: &Held,
) -> wasmtime::Result<u64> {
    let signal = held.signal;
    let handler = function(context, handler)
        .map_err(|_| format_err!("the handler of signal {signal} is not a function"))?;
    // As through a cast pointer, the handler takes as many of these as it likes.
    let call = |context: &mut Context, arguments: [u32; 3]| {
        let ty = handler.ty(&*context);
        let value = |(ty, word): (wasmtime::ValType, u32)| {
            if ty.is_i64() { Val::I64(word.into()) } else { Val::I32(word as i32) }
        };
        let words = arguments.into_iter().chain(std::iter::repeat(0));
        let values: Vec<_> = ty.params().zip(words).map(value).collect();
        handler.call(context, &values, &mut vec![Val::I32(0); ty.results().len()])
    };
    let Some(interrupted) = stack_pointer(context) else {
        return call(context, [signal, 0, 0]).map(|()| held.mask);
    };

    let stack = context.data().signal_stack;
    let top = if wants_own_stack && stack.size != 0 && !stack.holds(interrupted) {
        stack.start.wrapping_add(stack.size)
    } else {
        interrupted.wrapping_sub(RED_ZONE)
    };
    let address = top.wrapping_sub(size_of::<Frame>() as u32) & !15;
    let slot = |context: &Context| {
        let slot = memory(context).slot::<Frame>(address);
        slot.map_err(|_| format_err!("no stack is left for signal {signal}"))
    };
    let mut frame = Frame { info: held.info, stack, ..Frame::new_zeroed() };
    frame.mask[0] = held.mask;
    slot(context)?.set(frame);
    set_stack_pointer(context, address)?;
    call(context, [signal, address, address + offset_of!(Frame, flags) as u32])?;
    set_stack_pointer(context, interrupted)?;
    Ok(slot(context)?.get().mask[0])
}

fn stack_pointer(context: &mut Context) -> Option<Address> {
    Some(context.data().stack_pointer?.get(context).i32()? as Address)
}

fn set_stack_pointer(context: &mut Context, pointer: Address) -> wasmtime::Result<()> {
    let global = context.data().stack_pointer;
    global.map_or(Ok(()), |global| global.set(context, Val::I32(pointer as i32)))
}
