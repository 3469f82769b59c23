//! The boot of the picoprocess image, from `_start` to a running kernel: maps the heap and the
//! stacks, installs the seccomp filter, and starts the first process.

use alloc::sync::Arc;
use alloc::vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::monitor::{BOOT, Boot, CALLS, Call, EVENTS, Request};
use confined_io::syscall::new_handle;
use libos_base::abi::{Errno, Result};
use libos_base::pal;
use libos_base::pal::{Directories, Handle, HostIo, Machine, Output, Platform, RawHandle, Streams};
use libos_core::Kernel;
use linux_raw_sys::{auxvec, general as linux};

use super::call::Io;
use super::layout::{HEAP, SANDBOX, STACKS, Sandbox, sandbox};
use super::slots::Slots;
use super::stack::{self, Stack};
use super::{Linux, heap, monitor, signals, vdso, zygote};
use crate::x86::fpu;

static HOST_IO: &dyn HostIo = &Io::NEW;
static MACHINE: &dyn Machine = &Linux;

/// The descriptor table starts with room for this many. It is slow to grow once it is shared.
const DESCRIPTORS: u64 = 16 << 10;

/// # Safety
/// Called once, by `_start`, with the stack pointer that the host gave it.
pub unsafe extern "C" fn main(initial_stack: *const u64) -> ! {
    // SAFETY: the caller's promise is passed on.
    let (kernel, may_defer_reaping) = unsafe { start(initial_stack) };
    zygote::run(&kernel, may_defer_reaping)
}

/// Unwraps a step of the start, or tells the user which one the host has refused.
fn step<T>(what: &str, result: Result<T>) -> T {
    result.unwrap_or_else(|error| monitor::fail(format_args!("cannot {what}: {error:?}")))
}

/// Also returns whether dead picoprocesses may stay zombies for a while.
///
/// # Safety
/// As for [`main`].
unsafe fn start(initial_stack: *const u64) -> (Arc<Kernel>, bool) {
    // SAFETY: there is no handle and no kernel yet.
    unsafe {
        pal::install_host_io(&HOST_IO);
        pal::install_machine(&MACHINE);
    }
    step("handle signals", signals::install());
    // SAFETY: nothing runs yet but this thread, and each step sets up what the next relies on.
    let (slots, slot) = unsafe {
        step("map the kernel's heap", reserve(HEAP, heap_backing()));
        step(
            "map the kernel's stacks",
            reserve(STACKS, (linux::MAP_PRIVATE | linux::MAP_ANONYMOUS, -1)),
        );
        let length = STACKS.end - STACKS.start;
        step(
            "mark the kernel's stacks",
            host!(early: madvise, STACKS.start, length, linux::MADV_WIPEONFORK),
        );
        // A large page would have to be cleared for each new picoprocess. A host that has none
        // refuses.
        let _ = host!(early: madvise, STACKS.start, length, linux::MADV_NOHUGEPAGE);
        heap::initialize();
        let slots = Slots::default();
        let slot = slots.take();
        step("trap system calls", stack::init_thread(Stack::FIRST.top(), slot));
        slot.tid.store(step("learn its own number", host!(getpid)) as i32, Relaxed);
        (slots, slot)
    };

    // SAFETY: the launcher has passed these descriptors, and they are taken only here.
    let (setup, boot) = unsafe {
        let boot =
            step("read its configuration", read_whole::<Boot>(Handle::from_raw(RawHandle(BOOT))));
        (boot.setup(), boot)
    };
    step("grow the descriptor table", grow_descriptor_table(boot.resources.handles));
    step("install the seccomp filter", install_seccomp_filter(&boot));

    // SAFETY: the host has put the auxiliary vector on that stack, and nothing is at `SANDBOX` yet.
    unsafe {
        let entry = |key| getauxval(initial_stack, key);
        let vdso_data = entry(auxvec::AT_SYSINFO_EHDR).and_then(|host| vdso::link(host));
        let vdso = vdso_data.as_ref().map_or(0, |_| step("map the vDSO", vdso::install()));
        let [hwcap, hwcap2] =
            [auxvec::AT_HWCAP, auxvec::AT_HWCAP2].map(|key| entry(key).unwrap_or(0));
        (SANDBOX as *mut Sandbox).write(Sandbox {
            vdso_data: vdso_data.unwrap_or_default(),
            slots,
            zygote: Arc::default(),
            spawn_queue: Default::default(),
            has_killed: false.into(),
            channels: Default::default(),
            may_signal: boot.may_signal,
            follows_no_links: boot.follows_no_links,
            changes_metadata: boot.changes_metadata,
            has_file_channels: boot.has_file_channels,
            platform: Platform { vdso, hwcap, hwcap2 },
            fpu: fpu::layout(),
            resources: boot.resources,
            processors: boot.processors,
        });
    }
    sandbox().zygote.begin(slot);

    // The host counts zombies against a limit on processes, which a container can get at any time.
    let may_defer_reaping =
        boot.config.policy.limits.processes.is_none() && boot.container.is_none();
    let kernel = Kernel::new(boot.config, sandbox().zygote.clone());
    let started = match (boot.container, boot.arrival) {
        (Some(container), _) => kernel.start_container(setup, container),
        (_, Some(arrival)) => {
            super::migration::receive(arrival).and_then(|it| kernel.restore(setup, it))
        }
        (None, None) => kernel.start(setup),
    };
    step("start the first process", started);
    (kernel, may_defer_reaping)
}

/// The flags and descriptor with which to map the heap. That is a memory object which stays open,
/// so that the monitor can count its pages, unless the caller's limit on file sizes forbids it.
fn heap_backing() -> (u32, i32) {
    // SAFETY: the name is a C string, and the other call takes no pointer.
    let object = unsafe {
        host!(early: memfd_create, c"clathra-heap".as_ptr(), 0).and_then(|object| {
            host!(early: ftruncate, object, HEAP.end - HEAP.start).map(|_| object as i32)
        })
    };
    match object {
        Ok(object) => (linux::MAP_SHARED, object),
        Err(_) => (linux::MAP_SHARED | linux::MAP_ANONYMOUS, -1),
    }
}

/// # Safety
/// Nothing of the image's is to be put at `range` but what the caller puts there.
unsafe fn reserve(range: Range<u64>, (flags, object): (u32, i32)) -> Result<u64> {
    let flags = flags | linux::MAP_NORESERVE | linux::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    unsafe {
        host!(early: mmap, range.start, range.end - range.start, linux::PROT_READ | linux::PROT_WRITE, flags, object)
    }
}

/// Decodes a file that the monitor has written.
pub fn read_whole<T: serde::de::DeserializeOwned>(file: Handle) -> Result<T> {
    let mut bytes = vec![0; Io::NEW.metadata(&file, b"")?.size as usize];
    Io::NEW.read(&file, Output::Kernel(&mut bytes), Some(0))?;
    postcard::from_bytes(&bytes).map_err(|_| Errno::INVAL)
}

fn grow_descriptor_table(limit: u64) -> Result {
    // SAFETY: the call takes no pointer.
    unsafe { new_handle(host!(fcntl, EVENTS, linux::F_DUPFD, limit.min(DESCRIPTORS) - 1)) }
        .map(drop)
}

fn install_seccomp_filter(Boot { filter, changes_metadata, .. }: &Boot) -> Result {
    /// `struct sock_fprog`
    #[repr(C)]
    struct Program(u16, *const u8);
    const SET_MODE_FILTER: u32 = 1;
    const NEW_LISTENER: u32 = 8;
    let program = Program((filter.len() / 8) as u16, filter.as_ptr());
    let flags = if *changes_metadata { NEW_LISTENER } else { 0 };
    // SAFETY: the program outlives the call.
    let installed = unsafe { host!(seccomp, SET_MODE_FILTER, flags, &raw const program) };
    if !changes_metadata {
        return installed.map(drop);
    }
    // SAFETY: with that flag the call returns a new descriptor.
    let listener = unsafe { new_handle(installed) }?;
    Io::send(CALLS, &Call { id: 0, request: Request::Listener }, &[&listener])
}

/// # Safety
/// `stack` is where the host has put the argument count, the arguments, the environment and the
/// auxiliary vector.
unsafe fn getauxval(stack: *const u64, key: u32) -> Option<u64> {
    // SAFETY: each list ends with a zero, and no word is read past the last list's.
    let mut words = (0..).map(|index| unsafe { stack.add(index).read() });
    let count = words.next()?;
    words.nth(count as usize);
    words.find(|&variable| variable == 0);
    let mut pairs =
        core::iter::from_fn(|| Some((words.next().filter(|&key| key != 0)?, words.next()?)));
    pairs.find(|pair| pair.0 == u64::from(key)).map(|pair| pair.1)
}
