//! The guests' vDSO, which calls the host's and adds an offset to each clock, as a Linux time
//! namespace does.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use libos_base::abi::context::Registers;
use libos_base::abi::memory::PAGE_SIZE;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Result, nr};
use libos_base::pal::Memory;
use linux_raw_sys::general as linux;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};
use zerocopy::IntoBytes;

use super::Linux;
use super::layout::{HEAP, SANDBOX, VDSO};
use super::processor::read_clock;
use crate::x86::cpu::address_of;

const NAMES: [&str; 4] =
    ["__vdso_clock_gettime", "__vdso_gettimeofday", "__vdso_time", "__vdso_getcpu"];
const NANOS: i64 = 1_000_000_000;

/// The data on the page after the guests' vDSO, like Linux's `vvar` page.
#[derive(Default)]
#[repr(C)]
pub struct VdsoData {
    /// The host's functions, by [`NAMES`].
    functions: [u64; 4],
    /// What is added to each of the host's first clocks, in nanoseconds.
    offsets: [AtomicI64; 8],
}

global_asm!(
    include_str!("vdso.s"),
    FUNCTIONS = const SANDBOX - VDSO + offset_of!(VdsoData, functions) as u64,
    OFFSETS = const SANDBOX - VDSO + offset_of!(VdsoData, offsets) as u64,
    NANOS = const NANOS,
    CLOCK_GETTIME = const nr::clock_gettime,
    HOST_CLOCKS = const 0xff & !(1 << linux::CLOCK_PROCESS_CPUTIME_ID | 1 << linux::CLOCK_THREAD_CPUTIME_ID),
);

unsafe extern "C" {
    fn clathra_vdso();
    fn clathra_vdso_end();
}

/// Copies the guests' vDSO to its page, and returns the address of that.
///
/// # Safety
/// Nothing else is to be at [`VDSO`].
pub unsafe fn install() -> Result<u64> {
    let (start, end) = (address_of(clathra_vdso), address_of(clathra_vdso_end));
    let flags = linux::MAP_PRIVATE | linux::MAP_ANONYMOUS | linux::MAP_FIXED;
    // SAFETY: the caller vouches for the page, and the code is shorter than it.
    unsafe {
        host!(mmap, VDSO, PAGE_SIZE, linux::PROT_READ | linux::PROT_WRITE, flags, u64::MAX)?;
        (VDSO as *mut u8).copy_from_nonoverlapping(start as *const u8, (end - start) as usize);
        host!(mprotect, VDSO, PAGE_SIZE, linux::PROT_READ | linux::PROT_EXEC).map(|_| VDSO)
    }
}

/// Finds the host's functions, if it has them all.
///
/// # Safety
/// `host` is the address of the host's vDSO.
pub unsafe fn link(host: u64) -> Option<VdsoData> {
    // SAFETY: the host maps the whole file, which ends with its section headers.
    let (header, file) = unsafe {
        let header = &*(host as *const FileHeader64<LE>);
        let sections = u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE));
        (
            header,
            core::slice::from_raw_parts(
                host as *const u8,
                (header.e_shoff(LE) + sections) as usize,
            ),
        )
    };
    let symbols = header.sections(LE, file).ok()?.symbols(LE, file, SHT_DYNSYM).ok()?;
    let mut vdso_data = VdsoData::default();
    for (name, function) in NAMES.iter().zip(&mut vdso_data.functions) {
        let symbol = symbols
            .iter()
            .find(|symbol| symbol.name(LE, symbols.strings()) == Ok(name.as_bytes()))?;
        *function = host + symbol.st_value(LE);
    }
    Some(vdso_data)
}

impl VdsoData {
    /// Reads a clock as guests see it, with no host call if the host's vDSO has it.
    #[inline]
    pub fn now(&self, clock: u32) -> Duration {
        let quick = (clock != linux::CLOCK_THREAD_CPUTIME_ID).then(|| self.ask(clock)).flatten();
        let time =
            quick.map_or_else(|| read_clock(clock as i32), Timespec::duration).unwrap_or_default();
        match self.offsets.get(clock as usize).map_or(0, |offset| offset.load(Relaxed)) {
            0 => time,
            offset => Duration::from_nanos((time.as_nanos() as u64).saturating_add_signed(offset)),
        }
    }

    #[inline]
    fn ask(&self, clock: u32) -> Option<Timespec> {
        type ClockGettime = unsafe extern "C" fn(u32, *mut Timespec) -> i32;
        let mut time = Timespec::default();
        // SAFETY: the address is 0, which becomes `None`, or that of the host's `clock_gettime`.
        let status = unsafe {
            core::mem::transmute::<u64, Option<ClockGettime>>(self.functions[0])?(
                clock,
                &raw mut time,
            )
        };
        (status == 0).then_some(time)
    }

    /// Gives `clocks` one offset, so that the first reads `time` now.
    pub fn set_offset(&self, clocks: &[u32], time: Duration) {
        let nanos = |time: Duration| time.as_nanos().min(1 << 62) as i64;
        let offset = nanos(time) - nanos(self.now(clocks[0]));
        clocks.iter().for_each(|&clock| self.offsets[clock as usize].store(offset, Relaxed));
    }
}

/// Answers, with no offset, a `clock_gettime` that the host's vDSO has passed on for a guest.
/// The guests' vDSO is about to add that.
pub fn answer_for_host(registers: &mut Registers) -> bool {
    let is_hosts = registers.rip > HEAP.end && registers.rax == nr::clock_gettime.into();
    if is_hosts {
        let time = read_clock(registers.rdi as i32).map(Timespec::from);
        // SAFETY: the guest has passed the address.
        let stored =
            time.and_then(|time| unsafe { Linux.write_guest(registers.rsi, time.as_bytes()) });
        registers.rax = stored.map_or_else(|error| -i64::from(error.raw()) as u64, |()| 0);
    }
    is_hosts
}
