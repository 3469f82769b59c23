//! Signals: numbers, sets, actions and their information.

use core::{fmt, ops};

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::context::Registers;
use super::{Errno, Result};

/// A signal number, from 1 to 64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Signal(u8);

macro_rules! signals {
    ($($short:ident = $name:ident,)*) => {
        impl Signal {
            $(pub const $short: Self = Self(linux::$name as u8);)*
        }

        impl fmt::Debug for Signal {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$short => f.write_str(stringify!($name)),)*
                    Self(number) => write!(f, "SIGRT_{}", number - 32),
                }
            }
        }
    };
}

signals! {
    HUP = SIGHUP, INT = SIGINT, QUIT = SIGQUIT, ILL = SIGILL, TRAP = SIGTRAP, ABRT = SIGABRT,
    BUS = SIGBUS, FPE = SIGFPE, KILL = SIGKILL, USR1 = SIGUSR1, SEGV = SIGSEGV, USR2 = SIGUSR2,
    PIPE = SIGPIPE, ALRM = SIGALRM, TERM = SIGTERM, STKFLT = SIGSTKFLT, CHLD = SIGCHLD,
    CONT = SIGCONT, STOP = SIGSTOP, TSTP = SIGTSTP, TTIN = SIGTTIN, TTOU = SIGTTOU, URG = SIGURG,
    XCPU = SIGXCPU, XFSZ = SIGXFSZ, VTALRM = SIGVTALRM, PROF = SIGPROF, WINCH = SIGWINCH,
    IO = SIGIO, PWR = SIGPWR, SYS = SIGSYS,
}

impl Signal {
    /// The signal with this number, or `EINVAL`.
    pub const fn new(number: i32) -> Result<Self> {
        match number {
            1..=64 => Ok(Self(number as u8)),
            _ => Err(Errno::INVAL),
        }
    }

    /// As [`new`](Self::new), for calls in which 0 means no signal.
    pub fn optional(number: i32) -> Result<Option<Self>> {
        (number != 0).then(|| Self::new(number)).transpose()
    }

    pub const fn number(self) -> i32 {
        self.0 as i32
    }

    /// Real-time signals queue; the others merge.
    pub const fn is_real_time(self) -> bool {
        self.0 >= 32
    }

    /// Its place in a table of all 64.
    pub const fn index(self) -> usize {
        self.0 as usize - 1
    }
}

impl TryFrom<u8> for Signal {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        Self::new(number.into()).map_err(|_| "not a signal")
    }
}

/// `sigset_t`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct SigSet(pub u64);

impl SigSet {
    pub const EMPTY: Self = Self(0);
    pub const UNBLOCKABLE: Self = Self::of(&[Signal::KILL, Signal::STOP]);

    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << first.index() | Self::of(rest).0),
        }
    }

    pub const fn contains(self, signal: Signal) -> bool {
        self.0 >> signal.index() & 1 != 0
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The member with the lowest number.
    pub fn first(self) -> Option<Signal> {
        Signal::new(self.0.trailing_zeros() as i32 + 1).ok()
    }

    pub fn iter(self) -> impl Iterator<Item = Signal> {
        (1..=64 - self.0.leading_zeros() as u8)
            .map(Signal)
            .filter(move |&signal| self.contains(signal))
    }
}

impl From<Signal> for SigSet {
    fn from(signal: Signal) -> Self {
        Self(1 << signal.index())
    }
}

impl<T: Into<SigSet>> ops::BitOr<T> for SigSet {
    type Output = Self;

    fn bitor(self, other: T) -> Self {
        Self(self.0 | other.into().0)
    }
}

impl<T: Into<SigSet>> ops::Sub<T> for SigSet {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        Self(self.0 & !other.into().0)
    }
}

impl ops::BitAnd for SigSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl ops::Not for SigSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigAction {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SigSet,
}

impl SigAction {
    /// `SIG_DFL`
    pub const DEFAULT: u64 = 0;
    /// `SIG_IGN`
    pub const IGNORE: u64 = 1;

    pub fn has(&self, flag: ActionFlags) -> bool {
        self.flags & flag.bits() != 0
    }
}

bitflags::bitflags! {
    /// `SA_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ActionFlags: u64 {
        const NOCLDSTOP = linux::SA_NOCLDSTOP as u64;
        const NOCLDWAIT = linux::SA_NOCLDWAIT as u64;
        const SIGINFO = linux::SA_SIGINFO as u64;
        const RESTORER = 0x0400_0000;
        const ONSTACK = linux::SA_ONSTACK as u64;
        const RESTART = linux::SA_RESTART as u64;
        const NODEFER = linux::SA_NODEFER as u64;
        const RESETHAND = linux::SA_RESETHAND as u64;
    }
}

/// `stack_t`
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigStack {
    pub base: u64,
    pub flags: u32,
    pub padding: u32,
    pub size: u64,
}

/// The part of `siginfo_t` that carries anything. A guest's copy is padded to 128 bytes.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigInfo {
    pub number: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    /// C's union, whose meaning `code` decides.
    pub fields: [u64; 4],
}

/// `siginfo_t` in full.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PaddedSigInfo(pub SigInfo, [u64; 10]);

impl From<SigInfo> for PaddedSigInfo {
    fn from(info: SigInfo) -> Self {
        Self(info, [0; 10])
    }
}

impl SigInfo {
    pub fn new(signal: Signal, code: i32, fields: [u64; 4]) -> Self {
        Self { number: signal.number(), code, fields, ..Self::default() }
    }

    /// A signal that the kernel raises by itself.
    pub fn from_kernel(signal: Signal) -> Self {
        Self::new(signal, linux::SI_KERNEL as i32, [0; 4])
    }

    /// A signal that names a process, with a value (`si_value`) or a status (`si_status`).
    pub fn from_process(signal: Signal, code: i32, pid: i32, uid: u32, value: u64) -> Self {
        Self::new(signal, code, [Self::pair(pid as u32, uid), value, 0, 0])
    }

    /// Two 32-bit members that share one of the [`fields`](Self::fields).
    pub const fn pair(first: u32, second: u32) -> u64 {
        first as u64 | (second as u64) << 32
    }

    /// The signal. Information that came from a guest must have had its number set.
    pub fn signal(&self) -> Signal {
        Signal::new(self.number).unwrap_or(Signal::KILL)
    }
}

/// `struct ucontext`, as a handler finds it on its stack.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UContext {
    pub flags: u64,
    pub link: u64,
    pub stack: SigStack,
    pub registers: Registers,
    /// `cs`, `gs`, `fs` and `ss`.
    pub segments: [u16; 4],
    pub error: u64,
    pub trap: u64,
    pub old_mask: SigSet,
    pub fault_address: u64,
    /// The address of the `XSAVE` image.
    pub fpu: u64,
    pub reserved: [u64; 8],
    pub mask: SigSet,
}
