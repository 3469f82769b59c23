//! The state that only a thread itself can save: its registers, and the call that it is in.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use crate::abi::context::{FpuLayout, FpuState, Registers};
use crate::abi::signal::{SigSet, SigStack};
use crate::abi::{Errno, Result};
use crate::checkpoint::{MALFORMED, Raw, require};
use crate::guest::Ptr;
use crate::pal::{Fault, machine};
use crate::process::Task;
use crate::signal::{Interrupted, USER_FLAGS};
use crate::time::Instant;

/// Interrupts enabled, and the bit that is always set.
const FIXED_FLAGS: u64 = 0x202;
/// Every maker's `XSAVE` image has x87, SSE, the header and AVX in its first so many bytes.
const COMMON_STATE: usize = 832;
/// Those of AVX-512 are its last, wherever the maker has put them.
const WIDE_STATE: usize = 1600;

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedThread {
    registers: Raw<Registers>,
    common_state: Vec<u8>,
    wide_state: Vec<u8>,
    thread_pointer: u64,
    /// Why the call that is in the registers has unwound, if there is one.
    call: Option<Errno>,
    deadline: Option<Duration>,
    saved_mask: Option<u64>,
    signal_stack: Raw<SigStack>,
    clear_on_exit: u64,
    fault: Option<Fault>,
}

/// Where this processor keeps the state of AVX-512, which is nowhere if it has none.
fn wide_part(FpuLayout { size, .. }: FpuLayout) -> core::ops::Range<usize> {
    size.checked_sub(WIDE_STATE).map_or(0..0, |start| start..size)
}

impl SavedThread {
    /// For the thread itself.
    pub fn of(task: &Task, call: Option<Interrupted>) -> Self {
        let (context, mut state) = (task.context.borrow(), FpuState::new_zeroed());
        let layout = machine().save_fpu(&context, &mut state);
        task.thread.time.publish();
        Self {
            registers: Raw(context.registers),
            common_state: state.0[..COMMON_STATE].into(),
            wide_state: state.0[wide_part(layout)].into(),
            thread_pointer: machine().thread_pointer(),
            call: call.map(|call| call.0),
            deadline: task.restart_deadline.get().map(|deadline| deadline.0),
            saved_mask: task.saved_mask.get().map(|mask| mask.0),
            signal_stack: Raw(task.signal_stack.get()),
            clear_on_exit: task.clear_on_exit.get().address(),
            fault: task.fault.get(),
        }
    }

    /// As if the call in progress had given `result`.
    pub fn after_call(mut self, result: u64) -> Self {
        self.registers.0.rax = result;
        self
    }

    /// For the new thread itself. Returns the call to go on with.
    pub fn restore(&self, task: &Task) -> Result<Option<Interrupted>> {
        require(self.thread_pointer < 1 << 47 && self.common_state.len() == COMMON_STATE)?;
        require(self.call.is_none_or(Errno::is_restart))?;
        let (context, mut state) = (&mut *task.context.borrow_mut(), FpuState::new_zeroed());
        let wide = wide_part(machine().save_fpu(context, &mut state));
        state.0[..COMMON_STATE].copy_from_slice(&self.common_state);
        if wide.len() == self.wide_state.len() {
            state.0[wide].copy_from_slice(&self.wide_state);
        }
        machine().load_fpu(context, Some(&mut state)).map_err(|_| MALFORMED)?;
        let Raw(registers) = self.registers;
        context.registers =
            Registers { rflags: registers.rflags & USER_FLAGS | FIXED_FLAGS, ..registers };
        machine().set_thread_pointer(self.thread_pointer);
        task.restart_deadline.set(self.deadline.map(Instant));
        task.saved_mask.set(self.saved_mask.map(SigSet));
        task.signal_stack.set(self.signal_stack.0);
        task.clear_on_exit.set(Ptr::new(self.clear_on_exit));
        task.fault.set(self.fault);
        Ok(self.call.map(Interrupted))
    }
}
