//! Loading a program into an empty address space, like Linux's `load_elf_binary`.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::auxvec as aux;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::elf::HEADER_SIZE;
use super::{Executable, Strings, stack};
use crate::abi::context::{Context, Registers};
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::memory::{AddressSpace, Contents, Mapping, Placement, Program, VmFlags};
use crate::pal::machine;
use crate::process::{Limit, Resource, Task};

/// `ADDR_NO_RANDOMIZE`, a bit of the personality.
const NO_RANDOMIZE: u32 = 0x0004_0000;
/// The least distance between the top of the stack and the libraries, for the stack to grow in.
const STACK_ROOM: u64 = 256 << 20;
/// The size of a stack that has no limit.
const UNLIMITED_STACK: u64 = 4 << 30;
/// Interrupts enabled, and the bit that is always set.
const INITIAL_FLAGS: u64 = 0x202;

/// All the random bytes that a new program needs, for ASLR and `AT_RANDOM`, fetched at once.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entropy {
    secret: [u8; 16],
    /// For the stack, the libraries, the program and the heap.
    slides: [u64; 4],
}

/// The largest first stack that an address space has room for.
pub(super) fn max_stack() -> u64 {
    machine().guest_range().end / 16
}

impl Executable {
    /// What `comm` becomes.
    pub fn name(&self) -> &[u8] {
        let name = self.command.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        &name[..name.len().min(15)]
    }

    /// Loads the program into the calling thread's address space, which holds nothing.
    pub fn load(self, task: &Task) -> Result {
        let Self { program, interpreter, command, format, running } = self;
        let mut entropy = Entropy::new_zeroed();
        machine().random(entropy.as_mut_bytes());
        if task.process.personality.load(Relaxed) & NO_RANDOMIZE != 0 {
            entropy.slides = [0; 4];
        }
        let top = machine().guest_range().end;
        let slide = |which: usize, span: u64| page_down(entropy.slides[which] % span.min(top / 64));

        let stack_top = top - slide(0, 16 << 30);
        let stack_size = match task.process.limit(Resource::Stack) {
            Limit::NONE => UNLIMITED_STACK,
            limit => format.stack_size(limit),
        };
        let stack_size = stack_size.min(max_stack());
        let room = STACK_ROOM.min(top / 32);
        let ceiling = page_down(stack_top - stack_size - room) - slide(1, 1 << 40);
        let memory = Arc::new(AddressSpace::new(stack_top, ceiling));
        task.change_resources(|resources| resources.memory = memory.clone());

        let extent = program.elf.extent();
        // Where addresses are scarce, the program's heap and its mappings grow towards each other.
        let floor = if machine().is_paged() { top / 4 * 3 } else { top / 32 };
        let base = (floor + slide(2, 1 << 40)) & !(program.elf.alignment - 1);
        let bias = if program.elf.relocatable { base.wrapping_sub(extent.start) } else { 0 };
        program.load(task, &memory, bias)?;
        memory.start_heap(extent.end.wrapping_add(bias) + slide(3, 32 << 20));

        let mut interpreter_bias = 0;
        if let Some(interpreter) = &interpreter {
            if interpreter.elf.relocatable {
                let extent = interpreter.elf.extent();
                let base = ceiling.checked_sub(extent.end - extent.start).ok_or(Errno::NOMEM)?;
                interpreter_bias = base.wrapping_sub(extent.start);
            }
            interpreter.load(task, &memory, interpreter_bias)?;
        }
        let entry = program.elf.entry.wrapping_add(bias);

        let (platform, who) = (machine().platform(), task.credentials());
        let auxv = [
            (aux::AT_SYSINFO_EHDR, platform.vdso),
            (aux::AT_MINSIGSTKSZ, crate::signal::FRAME_SIZE),
            (aux::AT_HWCAP, platform.hwcap),
            (aux::AT_PAGESZ, PAGE_SIZE),
            (aux::AT_CLKTCK, 100),
            (aux::AT_PHDR, program.elf.headers.wrapping_add(bias)),
            (aux::AT_PHENT, HEADER_SIZE as u64),
            (aux::AT_PHNUM, program.elf.header_count.into()),
            (aux::AT_BASE, interpreter_bias),
            (aux::AT_FLAGS, 0),
            (aux::AT_ENTRY, entry),
            (aux::AT_UID, who.uid.real.into()),
            (aux::AT_EUID, who.uid.effective.into()),
            (aux::AT_GID, who.gid.real.into()),
            (aux::AT_EGID, who.gid.effective.into()),
            (
                aux::AT_SECURE,
                (who.uid.real != who.uid.effective || who.gid.real != who.gid.effective).into(),
            ),
            (aux::AT_HWCAP2, platform.hwcap2),
        ];
        let (own, none) = (format.own_arguments(task), Strings::default());
        let (arguments, environment) =
            own.as_ref().map_or((&command.arguments, &command.environment), |own| (own, &none));
        let stack =
            stack::build(stack_top, &command.path, arguments, environment, &auxv, entropy.secret);

        let length =
            stack_size.max(stack.bytes.len() as u64 + 32 * PAGE_SIZE).next_multiple_of(PAGE_SIZE);
        let mut protection = Protection::READ_WRITE;
        protection.set(Protection::EXEC, program.elf.executable_stack);
        let (place, contents) =
            (Placement::At(stack_top - length), Contents::Zeros { reserve: false });
        memory
            .map(task, Mapping { place, length, protection, vm_flags: VmFlags::STACK, contents })?;
        let rsp = stack_top - stack.bytes.len() as u64;
        Ptr::new(rsp).write_array(&stack.bytes)?;

        let if_guests = |range| if own.is_some() { 0..0 } else { range };
        *memory.program.lock() = Program {
            executable: Some(command.file),
            arguments: command.arguments.0.into(),
            environment: command.environment.0.into(),
            argument_range: if_guests(stack.arguments),
            environment_range: if_guests(stack.environment),
            auxiliary: stack.auxiliary.into(),
            stack_start: rsp,
            format,
            _running: Some(Arc::new(running)),
            uses_barriers: false,
        };

        let rip = interpreter
            .map_or(entry, |interpreter| interpreter.elf.entry.wrapping_add(interpreter_bias));
        let registers = Registers { rip, rsp, rflags: INITIAL_FLAGS, ..Registers::default() };
        let mut context = task.context.borrow_mut();
        *context = Context { registers, ..Context::default() };
        machine().set_thread_pointer(0);
        machine().load_fpu(&mut context, None)
    }
}
