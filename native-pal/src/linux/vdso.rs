//! The host's vDSO, and the one in front of it that guests see.

use core::arch::global_asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libos_core::abi::nr;
use libos_core::abi::time::Timespec;
use linux_raw_sys::general as linux;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, Sym};

use crate::x86::cpu::address_of;

const NAMES: [&str; 4] =
    ["__vdso_clock_gettime", "__vdso_gettimeofday", "__vdso_time", "__vdso_getcpu"];

/// The host's functions of those names. They are found before the first clone, and never change.
static FUNCTIONS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

global_asm!(
    include_str!("vdso.s"),
    functions = sym FUNCTIONS,
    CLOCK_GETTIME = const nr::clock_gettime,
    HOST_CLOCKS = const 0xff & !(1 << linux::CLOCK_PROCESS_CPUTIME_ID | 1 << linux::CLOCK_THREAD_CPUTIME_ID),
);

unsafe extern "C" {
    fn clathra_vdso();
}

/// Finds the host's functions. Returns the address of the guests' vDSO, which needs them all.
///
/// # Safety
/// `host` is the address of the host's vDSO.
pub unsafe fn link(host: u64) -> Option<u64> {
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
    for (name, function) in NAMES.iter().zip(&FUNCTIONS) {
        let symbol = symbols
            .iter()
            .find(|symbol| symbol.name(LE, symbols.strings()) == Ok(name.as_bytes()))?;
        function.store(host + symbol.st_value(LE), Relaxed);
    }
    Some(address_of(clathra_vdso))
}

/// Reads a clock with no host call, if the host has a vDSO.
#[inline]
pub fn now(clock: i32) -> Option<Timespec> {
    type ClockGettime = unsafe extern "C" fn(i32, *mut Timespec) -> i32;
    let mut time = Timespec::default();
    // SAFETY: the address is 0, which becomes `None`, or that of the host's `clock_gettime`.
    let status = unsafe {
        core::mem::transmute::<u64, Option<ClockGettime>>(FUNCTIONS[0].load(Relaxed))?(
            clock,
            &raw mut time,
        )
    };
    (status == 0).then_some(time)
}
