//! `args_*`, `environ_*`, `proc_raise`, `sched_yield` and `random_get`.

use libos_base::abi::Result;
use libos_base::abi::signal::Signal;

use super::{Call, types};
use crate::Kernel;
use crate::memory::{Address, Slot, Span};
use crate::syscalls::Syscalls;

pub fn args_sizes_get<K: Kernel>(call: &Call<K>, count: Slot<u32>, size: Slot<u32>) -> Result {
    count.set(call.process.args.len() as u32);
    size.set(total_size(&call.process.args));
    Ok(())
}

pub fn args_get<K: Kernel>(call: &Call<K>, pointers: Address, buffer: Address) -> Result {
    copy_strings(call.memory, &call.process.args, pointers, buffer)
}

pub fn environ_sizes_get<K: Kernel>(call: &Call<K>, count: Slot<u32>, size: Slot<u32>) -> Result {
    count.set(call.process.env.len() as u32);
    size.set(total_size(&call.process.env));
    Ok(())
}

pub fn environ_get<K: Kernel>(call: &Call<K>, pointers: Address, buffer: Address) -> Result {
    copy_strings(call.memory, &call.process.env, pointers, buffer)
}

fn total_size(strings: &[Vec<u8>]) -> u32 {
    strings.iter().map(|string| string.len() as u32 + 1).sum()
}

fn copy_strings(memory: Span, strings: &[Vec<u8>], pointers: Address, buffer: Address) -> Result {
    let size = total_size(strings);
    let mut free = memory.part(buffer, size)?;
    for (string, pointer) in strings.iter().zip(memory.slots(pointers, strings.len() as u32)?) {
        pointer.set(buffer + (size - free.len() as u32));
        free = free.fill(string).fill(&[0]);
    }
    Ok(())
}

pub fn proc_raise<K: Kernel>(call: &Call<K>, signal: types::Signal) -> Result {
    // WASI's list is Linux's without `SIGSTKFLT`.
    let number = u32::from(u8::from(signal));
    let number = if number < Signal::STKFLT.number() as u32 { number } else { number + 1 };
    call.kernel.kill(call.kernel.getpid()?, number).map(drop)
}

pub fn sched_yield<K: Kernel>(call: &Call<K>) -> Result {
    call.kernel.sched_yield().map(drop)
}

pub fn random_get<K: Kernel>(call: &Call<K>, buffer: Address, len: u32) -> Result {
    let mut free = call.memory.part(buffer, len)?;
    while !free.is_empty() {
        free = free.skip(call.kernel.getrandom(free, 0)? as usize);
    }
    Ok(())
}
