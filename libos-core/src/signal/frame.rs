//! The signal frame (`rt_sigframe`) that a handler runs on, and the alternate stack. The layouts
//! are those of x86-64 Linux.

use linux_raw_sys::general::{MINSIGSTKSZ, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::abi::context::{FpuState, Registers};
use crate::abi::signal::{
    ActionFlags, PaddedSigInfo, SigAction, SigInfo, SigSet, SigStack, UContext,
};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::machine;
use crate::process::Task;

/// The most stack that one frame takes, with its alignment.
pub const FRAME_SIZE: u64 = (size_of::<Frame>() + size_of::<FpuState>() + 64 + 32) as u64;

/// What lies below the stack pointer, and is the interrupted function's own.
const RED_ZONE: u64 = 128;
/// The flags that `sigreturn` restores: those of arithmetic, and direction.
pub const USER_FLAGS: u64 = 0xcd5;
const DIRECTION_FLAG: u64 = 0x400;
/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`
const CONTEXT_FLAGS: u64 = 7;
const USER_SEGMENTS: [u16; 4] = [0x33, 0, 0, 0x2b];

/// Where an `XSAVE` image has room for software to describe it, and the marks that Linux puts
/// there and after the image.
const DESCRIPTION: usize = 464;
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UContext,
    info: PaddedSigInfo,
}

/// `struct _fpx_sw_bytes`
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Description {
    magic: u32,
    extended_size: u32,
    features: u64,
    size: u64,
}

/// Linux's `on_sig_stack`.
fn is_on(stack: &SigStack, pointer: u64) -> bool {
    stack.flags & SS_AUTODISARM == 0 && pointer > stack.base && pointer - stack.base <= stack.size
}

impl Task {
    /// The alternate stack, as `sigaltstack` reports it.
    pub fn describe_signal_stack(&self) -> SigStack {
        let stack = self.signal_stack.get();
        let state = match stack.size {
            0 => SS_DISABLE,
            _ if is_on(&stack, self.context.borrow().registers.rsp) => SS_ONSTACK,
            _ => 0,
        };
        SigStack { flags: state | stack.flags, ..stack }
    }

    pub fn set_signal_stack(&self, new: SigStack) -> Result {
        if self.describe_signal_stack().flags & SS_ONSTACK != 0 {
            return Err(Errno::PERM);
        }
        self.signal_stack.set(match new.flags & !SS_AUTODISARM {
            SS_DISABLE => SigStack::default(),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ.into() => return Err(Errno::NOMEM),
            0 | SS_ONSTACK => SigStack { flags: new.flags & SS_AUTODISARM, padding: 0, ..new },
            _ => return Err(Errno::INVAL),
        });
        Ok(())
    }

    /// Saves the guest's state on its stack, and points it at the handler. `mask` is for its
    /// return.
    pub(super) fn push_frame(&self, info: SigInfo, action: &SigAction, mask: SigSet) -> Result {
        let stack = self.describe_signal_stack();
        let mut context = self.context.borrow_mut();
        let switching =
            action.has(ActionFlags::ONSTACK) && stack.flags & (SS_DISABLE | SS_ONSTACK) == 0;
        let top = if switching {
            stack.base.wrapping_add(stack.size)
        } else {
            context.registers.rsp.wrapping_sub(RED_ZONE)
        };

        let mut state = FpuState::new_zeroed();
        let layout = machine().save_fpu(&context, &mut state);
        let (size, features) = (layout.size as u64, layout.features);
        let description =
            Description { magic: FIRST_MAGIC, extended_size: size as u32 + 4, features, size };
        state.0[DESCRIPTION..][..size_of::<Description>()].copy_from_slice(description.as_bytes());
        let fpu = top.wrapping_sub(size + 4) & !63;
        // As after a `call`: eight bytes short of a multiple of sixteen.
        let address = (fpu.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        let overflows = (switching || stack.flags & SS_ONSTACK != 0) && address <= stack.base;
        if overflows || !action.has(ActionFlags::RESTORER) {
            return Err(Errno::FAULT);
        }

        let fault = self.fault.get();
        let saved = UContext {
            flags: CONTEXT_FLAGS,
            stack,
            registers: context.registers,
            segments: USER_SEGMENTS,
            error: fault.map_or(0, |fault| fault.error),
            trap: fault.map_or(0, |fault| fault.trap),
            old_mask: mask,
            fault_address: fault.map_or(0, |fault| fault.address),
            fpu,
            mask,
            ..UContext::default()
        };
        Ptr::new(fpu).write_array(&state.0[..layout.size])?;
        Ptr::new(fpu.wrapping_add(size)).write(&LAST_MAGIC)?;
        Ptr::new(address).write(&Frame {
            return_address: action.restorer,
            context: saved,
            info: info.into(),
        })?;

        if stack.flags & SS_AUTODISARM != 0 {
            self.signal_stack.set(SigStack::default());
        }
        context.registers = Registers {
            rip: action.handler,
            rsp: address,
            rdi: info.number as u64,
            rsi: address + core::mem::offset_of!(Frame, info) as u64,
            rdx: address + core::mem::offset_of!(Frame, context) as u64,
            rax: 0,
            rflags: context.registers.rflags & !DIRECTION_FLAG,
            ..context.registers
        };
        machine().load_fpu(&mut context, None)
    }

    /// Restores the state that a handler's frame holds, with whatever the handler changed in it.
    pub fn pop_frame(&self) -> Result {
        let mut context = self.context.borrow_mut();
        let saved: UContext = Ptr::new(context.registers.rsp).read()?;
        let mut state = FpuState::new_zeroed();
        if saved.fpu != 0 {
            let description: Description =
                Ptr::new(saved.fpu.wrapping_add(DESCRIPTION as u64)).read()?;
            let room = state
                .0
                .get_mut(..description.size as usize)
                .filter(|_| description.magic == FIRST_MAGIC);
            Ptr::new(saved.fpu).read_into(room.ok_or(Errno::FAULT)?)?;
        }
        machine().load_fpu(&mut context, (saved.fpu != 0).then_some(&mut state))?;
        let rflags = context.registers.rflags & !USER_FLAGS | saved.registers.rflags & USER_FLAGS;
        context.registers = Registers { rflags, ..saved.registers };
        drop(context);

        self.set_signal_mask(saved.mask);
        // As on Linux, a stack that cannot be restored stays as it is.
        let _ = self.set_signal_stack(saved.stack);
        Ok(())
    }
}
