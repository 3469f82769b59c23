//! The calls of System V IPC whose extent is that of a kernel object: `semctl`, `shmat` and `shmdt`.
//!
//! An identifier may come to name a larger object between two calls. So the kernel is given room
//! outside linear memory for any object, and only as much as was checked is brought in.

use std::{mem, ptr};

use libc::{
    GETALL, GETNCNT, GETPID, GETVAL, GETZCNT, IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, SEM_INFO,
    SEM_STAT, SETALL, SETVAL, SHM_EXEC, SHM_REMAP, SHM_RND,
};
use libos_base::abi::{Errno, Result, nr};

use super::arguments::Kind::{self, Int, Struct};
use super::{Context, Words, arguments, interrupt, lock, memory};
use crate::Kernel;
use crate::engine::SyscallInstruction;
use crate::memory::{Address, Span};

/// A set cannot have more, since an operation names one in 16 bits.
const MOST_SEMAPHORES: usize = 1 << 16;

pub fn semctl(context: &mut Context, words @ [id, _, command, values, ..]: Words) -> Result<u64> {
    let kind = match command as i32 {
        GETALL | SETALL => {
            return all_values(context, id as i32, command as i32, values as Address);
        }
        IPC_RMID | GETVAL | GETPID | GETNCNT | GETZCNT => Kind::Null,
        SETVAL => Int,
        IPC_STAT | IPC_SET | SEM_STAT => Struct(size_of::<libc::semid_ds>() as u32),
        IPC_INFO | SEM_INFO => Struct(size_of::<libc::seminfo>() as u32),
        _ => return Err(Errno::INVAL),
    };
    arguments::pass(memory(context), nr::semctl, &[Int, Int, Int, kind], words)
}

fn all_values(context: &Context, id: i32, command: i32, address: Address) -> Result<u64> {
    let mut copy = vec![0u16; MOST_SEMAPHORES];
    // SAFETY: all zeros is a valid `semid_ds`, each command gets room for all that it writes, and
    // the vector outlives the span.
    unsafe {
        let control = |command: i32, room: usize| {
            interrupt::call(nr::semctl, [id as usize, 0, command as usize, room, 0, 0])
        };
        let mut status: libc::semid_ds = mem::zeroed();
        control(IPC_STAT, ptr::from_mut(&mut status) as usize)?;
        let values = memory(context).part(address, status.sem_nsems as u32 * 2)?;
        let copy = Span::of_native(copy.as_mut_ptr().cast(), MOST_SEMAPHORES * 2);
        copy.copy_from(values);
        control(command, copy.start() as usize)?;
        if command == GETALL {
            values.copy_from(copy);
        }
    }
    Ok(0)
}

pub fn shmat(context: &mut Context, [id, address, flags, ..]: Words) -> Result<u64> {
    const PAGE: Address = 4096;
    let (id, flags) = (id as i32 as usize, flags as i32);
    let address =
        if flags & SHM_RND == 0 { address as Address } else { address as Address & !(PAGE - 1) };
    // SAFETY: all zeros is a valid `shmid_ds`, which the first call fills. The second makes a new
    // mapping, which nothing else knows of, and the third removes what is left of it.
    unsafe {
        let call = |number, [a, b, c]: [usize; 3]| {
            Errno::check(SyscallInstruction.call(number, [a, b, c, 0, 0, 0]))
        };
        let mut status: libc::shmid_ds = mem::zeroed();
        let native = call(nr::shmat, [id, 0, (flags & !(SHM_EXEC | SHM_REMAP)) as usize])? as usize;
        // While it is attached, the segment keeps its identifier.
        let attached =
            call(nr::shmctl, [id, IPC_STAT as usize, ptr::from_mut(&mut status) as usize])
                .and_then(|_| {
                    let segment = Span::of_native(native as *mut u8, status.shm_segsz);
                    let process = context.data().process.clone();
                    lock(&process.mappings).attach(
                        context,
                        segment,
                        address,
                        flags & SHM_REMAP != 0,
                    )
                });
        if attached.is_err() {
            let _ = call(nr::shmdt, [native, 0, 0]);
        }
        attached
    }
}

pub fn shmdt(context: &mut Context, [address, ..]: Words) -> Result<u64> {
    lock(&context.data().process.mappings).detach(context, address as Address).map(|()| 0)
}
