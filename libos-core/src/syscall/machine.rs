//! `uname`, `sethostname`, `sysinfo`, `getrandom` and `personality`.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use zerocopy::{Immutable, IntoBytes};

use super::argument::known;
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Sink};
use crate::machine::Machine;
use crate::pal::machine;
use crate::process::{Capability, Task};
use crate::sync::Mutex;
use crate::time::Instant;

calls! {
    uname: Full,
    sethostname: Full,
    setdomainname: Full,
    sysinfo: Partial("Memory is as it was when the sandbox started, and there are no load averages."),
    getrandom: Full,
    personality: Partial("Reads back and is inherited, but only `UNAME26` and `PER_LINUX32` act."),
}

/// One member of `struct utsname`.
type Name = [u8; Machine::NAME_MAX + 1];

/// `struct sysinfo`
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct SystemInfo {
    uptime: u64,
    loads: [u64; 3],
    memory: u64,
    free_memory: u64,
    shared_memory: u64,
    buffers: u64,
    swap: [u64; 2],
    threads: u16,
    padding: [u16; 3],
    high_memory: [u64; 2],
    memory_unit: u64,
}

bitflags::bitflags! {
    /// `GRND_*`
    #[derive(Clone, Copy)]
    struct RandomFlags: u32 {
        const NONBLOCK = linux::GRND_NONBLOCK;
        const RANDOM = linux::GRND_RANDOM;
        const INSECURE = linux::GRND_INSECURE;
    }
}

flag_arguments!(RandomFlags);

/// `uname(2)`
fn uname(task: &Task, names: Ptr<[Name; 6]>) -> Result {
    const UNAME26: u32 = 0x2_0000;
    const PER_LINUX32: u8 = 8;

    let (machine, persona) = (&task.kernel.machine, task.process.personality.load(Relaxed));
    let (host, domain) = (machine.host_name.lock().clone(), machine.domain_name.lock().clone());
    let release = if persona & UNAME26 == 0 { Machine::RELEASE } else { "2.6.72-clathra" };
    let architecture = if persona as u8 == PER_LINUX32 { "i686" } else { Machine::ARCHITECTURE };
    let texts = [
        Machine::SYSTEM.as_bytes(),
        &host,
        release.as_bytes(),
        Machine::VERSION.as_bytes(),
        architecture.as_bytes(),
        &domain,
    ];
    names.write(&texts.map(|text| core::array::from_fn(|at| text.get(at).copied().unwrap_or(0))))
}

/// `sethostname(2)`
fn sethostname(task: &Task, text: Ptr<u8>, length: u32) -> Result {
    set_name(task, &task.kernel.machine.host_name, text, length as usize)
}

/// `setdomainname(2)`
fn setdomainname(task: &Task, text: Ptr<u8>, length: u32) -> Result {
    set_name(task, &task.kernel.machine.domain_name, text, length as usize)
}

fn set_name(task: &Task, name: &Mutex<Vec<u8>>, text: Ptr<u8>, length: usize) -> Result {
    task.credentials().require(Capability::SYS_ADMIN)?;
    if length > Machine::NAME_MAX {
        return Err(Errno::INVAL);
    }
    *name.lock() = text.read_array(length)?;
    Ok(())
}

/// `sysinfo(2)`
fn sysinfo(task: &Task, info: Ptr<SystemInfo>) -> Result {
    let (kernel, resources) = (&task.kernel, machine().resources());
    let threads = kernel.processes.lock().threads.len() as u16;
    info.write(&SystemInfo {
        uptime: Instant::now().0.as_nanos().div_ceil(1_000_000_000) as u64,
        memory: resources.memory,
        free_memory: resources.free_memory,
        shared_memory: kernel.tmpfs.used(),
        threads,
        memory_unit: 1,
        ..SystemInfo::default()
    })
}

/// `getrandom(2)`
fn getrandom(task: &Task, buffer: Ptr<u8>, length: usize, flags: RandomFlags) -> Result<usize> {
    if known(flags)?.contains(RandomFlags::RANDOM | RandomFlags::INSECURE) {
        return Err(Errno::INVAL);
    }
    let (mut into, mut done) = (Sink::guest(buffer, length), 0);
    let mut chunk = [0; 1024];
    while into.remaining() > 0 && (done == 0 || !task.interrupted()) {
        let chunk = &mut chunk[..into.remaining().min(1024)];
        machine().random(chunk);
        match into.write(chunk) {
            Ok(count) => done += count,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(done)
}

/// `personality(2)`
fn personality(task: &Task, persona: u32) -> Result<u32> {
    let current = &task.process.personality;
    Ok(if persona == u32::MAX { current.load(Relaxed) } else { current.swap(persona, Relaxed) })
}
