//! Real SGX, through Linux's driver and its vDSO. None of this has run on hardware.

use std::arch::global_asm;
use std::arch::x86_64::{__cpuid_count, __get_cpuid_max};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{LazyLock, OnceLock};
use std::{io, mem, ptr};

use libc::{REG_RAX, REG_RBX, REG_RCX, REG_RIP};
use rustix::ioctl::{Opcode, opcode};
use rustix::mm::{self, MapFlags, ProtFlags};
use sgx_isa::{Enclu, Miscselect, Secinfo, Secs, Sigstruct};

use super::error::Error;
use super::features::{self, Capabilities};
use super::memory::{self, Mapping};
use super::transition::{Entry, INTERRUPT, Stop};
use crate::{Blueprint, Run};

const DEVICE: &str = "/dev/sgx_enclave";
const SGX_LEAF: u32 = 0x12;
const ENCLU_LENGTH: i64 = 3;

/// These two take a structure that holds one address.
pub const CREATE: Opcode = opcode::write::<u64>(0xa4, 0);
pub const INIT: Opcode = opcode::write::<u64>(0xa4, 2);
pub const ADD_PAGES: Opcode = opcode::read_write::<AddPages>(0xa4, 1);
pub const PAGE_MEASURE: u64 = 1;

/// `struct sgx_enclave_add_pages`
#[repr(C)]
pub struct AddPages {
    pub src: u64,
    pub offset: u64,
    pub length: u64,
    pub secinfo: u64,
    pub flags: u64,
    pub count: u64,
}

/// `struct sgx_enclave_run`
#[derive(Default)]
#[repr(C)]
pub struct EnclaveRun {
    pub tcs: u64,
    pub function: u32,
    pub exception_vector: u16,
    pub exception_error_code: u16,
    pub exception_addr: u64,
    pub user_handler: u64,
    pub user_data: u64,
    pub reserved: [u64; 27],
}

global_asm!(include_str!("hardware.s"));

unsafe extern "C" {
    fn clathra_sgx_call_vdso(
        registers: &mut [u64; 6],
        run: &mut EnclaveRun,
        stack: u64,
        leaf: u32,
        function: usize,
    ) -> c_int;
}

/// `__vdso_sgx_enter_enclave`, or zero.
static VDSO_ENTRY: LazyLock<usize> = LazyLock::new(|| {
    // SAFETY: the names are C strings, and nothing is loaded.
    unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if vdso.is_null() {
            0
        } else {
            libc::dlsym(vdso, c"__vdso_sgx_enter_enclave".as_ptr()) as _
        }
    }
});

static OPENER: OnceLock<fn() -> io::Result<File>> = OnceLock::new();

thread_local! {
    /// The TCS that this thread is in. An interrupt takes it.
    static CURRENT: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn check() -> Result<(), Error> {
    open()?;
    let missing = || Error::NoHardware("the kernel's vDSO cannot enter enclaves".into());
    (*VDSO_ENTRY != 0).then_some(()).ok_or_else(missing)
}

/// Has the device opened by `open` from now on, in a process that is not to see it for itself.
pub fn open_device_with(open: fn() -> io::Result<File>) {
    OPENER.get_or_init(|| open);
}

fn open() -> Result<File, Error> {
    let directly = || File::options().read(true).write(true).open(DEVICE);
    OPENER.get().map_or_else(directly, |open| open()).map_err(|error| {
        let has_sgx = __get_cpuid_max(0).0 >= SGX_LEAF && __cpuid_count(7, 0).ebx & 1 << 2 != 0;
        Error::NoHardware(match error.kind() {
            io::ErrorKind::NotFound if !has_sgx => "this processor does not offer it".into(),
            io::ErrorKind::NotFound => format!(
                "there is no {DEVICE}, which needs SGX switched on in the firmware, flexible \
                 launch control, and Linux 5.11"
            ),
            _ => format!("cannot open {DEVICE}: {error}"),
        })
    })
}

pub fn capabilities() -> Capabilities {
    let (limits, attributes) = (__cpuid_count(SGX_LEAF, 0), __cpuid_count(SGX_LEAF, 1));
    let xfrm = u64::from(attributes.edx) << 32 | u64::from(attributes.ecx);
    Capabilities {
        xfrm: xfrm & features::xcr0().unwrap_or(0),
        miscselect: Miscselect::from_bits_truncate(limits.ebx),
        largest_size: 1 << (limits.edx >> 8 & 0xff).min(46),
    }
}

pub struct Enclave {
    device: File,
}

/// The caller has reserved the enclave's addresses.
pub fn build(secs: &Secs, blueprint: &Blueprint, sigstruct: &Sigstruct) -> Result<Enclave, Error> {
    let enclave = Enclave { device: open()? };
    enclave.control(CREATE, &mut ptr::from_ref(secs)).map_err(Error::host("create the enclave"))?;
    for run in &blueprint.runs {
        enclave.add(run).map_err(Error::host("add pages to the enclave"))?;
    }
    enclave.control(INIT, &mut ptr::from_ref(sigstruct)).map_err(|error| {
        let reason = "the signature is not valid, or is not for this enclave";
        match error.raw_os_error() {
            Some(libc::EPERM) => Error::Refused { instruction: "EINIT", reason },
            _ => Error::Host { action: "initialise the enclave", error },
        }
    })?;
    for run in &blueprint.runs {
        let protection = match memory::is_tcs(run.flags) {
            true => ProtFlags::READ | ProtFlags::WRITE,
            false => memory::protection(run.flags),
        };
        let (at, flags) = (secs.baseaddr + run.offset, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces a part of the reservation.
        unsafe { mm::mmap(at as _, run.length as usize, protection, flags, &enclave.device, 0) }
            .map_err(Error::host("map the enclave (is /dev mounted noexec?)"))?;
    }

    // SAFETY: zeros are a valid `sigaction`, and the handler is fit to be one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_interrupt as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(INTERRUPT, &action, ptr::null_mut());
    }
    Ok(enclave)
}

impl Enclave {
    fn add(&self, run: &Run) -> io::Result<()> {
        let source = Mapping::new(run.length, ProtFlags::READ | ProtFlags::WRITE)?;
        let contents = run.measured.as_deref().unwrap_or_default();
        // SAFETY: the layout's check has found that the contents fit.
        unsafe { ptr::copy(contents.as_ptr(), source.pointer().cast(), contents.len()) };
        let secinfo = Secinfo { flags: run.flags, ..Secinfo::default() };
        let mut done = 0;
        // A signal ends the call early.
        while done < run.length {
            let mut pages = AddPages {
                src: source.start() + done,
                offset: run.offset + done,
                length: run.length - done,
                secinfo: ptr::from_ref(&secinfo) as u64,
                flags: if run.measured.is_some() { PAGE_MEASURE } else { 0 },
                count: 0,
            };
            self.control(ADD_PAGES, &mut pages)?;
            done += pages.count;
        }
        Ok(())
    }

    fn control<T>(&self, request: Opcode, argument: &mut T) -> io::Result<()> {
        // SAFETY: each request in this file comes with its own structure.
        while unsafe { libc::ioctl(self.device.as_raw_fd(), request.into(), &raw mut *argument) }
            < 0
        {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`super::Enclave::enter`]. `stack` is the top of this TCS's own.
    pub unsafe fn run(&self, tcs: u64, stack: u64, entry: Entry) -> Result<Stop, Error> {
        let (leaf, mut registers) = match entry {
            Entry::Enter(registers) => (Enclu::EEnter, registers),
            Entry::Resume => (Enclu::EResume, [0; 6]),
        };
        let mut run = EnclaveRun { tcs, ..EnclaveRun::default() };
        CURRENT.set(Some(tcs));
        // SAFETY: the caller's promise.
        let status = unsafe {
            clathra_sgx_call_vdso(&mut registers, &mut run, stack, leaf as u32, *VDSO_ENTRY)
        };
        let was_interrupted = CURRENT.take().is_none();
        let [rdi, rsi, rdx, r8, r9, _] = registers;
        match Enclu::try_from(run.function) {
            _ if status != 0 => Err(entry.refused("the vDSO does not accept the call")),
            _ if was_interrupted => Ok(Stop::Interrupted),
            Ok(Enclu::EExit) => Ok(Stop::Exited([rdi, rsi, rdx, r8, r9])),
            Ok(Enclu::EResume) => Ok(Stop::Faulted),
            _ => Err(entry.refused("the TCS has no free SSA frame, or the enclave is lost")),
        }
    }
}

/// An asynchronous exit leaves the thread at the vDSO's ENCLU, about to resume. Stepping over that
/// instruction makes the vDSO return instead.
extern "C" fn on_interrupt(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a context, which is this handler's alone.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
    let [rax, rbx, rcx, rip] = [REG_RAX, REG_RBX, REG_RCX, REG_RIP].map(|r| registers[r as usize]);
    if rax == Enclu::EResume as i64 && rip == rcx && CURRENT.get() == Some(rbx as u64) {
        CURRENT.set(None);
        registers[REG_RIP as usize] += ENCLU_LENGTH;
    }
}
