//! Terminal settings and size: `termios` and `winsize`.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Declares one of the flag words of a `termios`, with the bits that the kernel acts on.
macro_rules! modes {
    ($(#[$doc:meta] $name:ident { $($flag:ident)* })*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(transparent)]
        pub struct $name(u32);

        bitflags::bitflags! {
            impl $name: u32 {
                $(const $flag = linux::$flag;)*
            }
        }
    )*};
}

modes! {
    /// `c_iflag`
    InputModes { PARMRK ISTRIP INLCR IGNCR ICRNL IUCLC IXON IXANY IUTF8 }
    /// `c_oflag`
    OutputModes { OPOST OLCUC ONLCR OCRNL ONOCR ONLRET XTABS }
    /// `c_lflag`
    LocalModes {
        ISIG ICANON ECHO ECHOE ECHOK ECHONL NOFLSH TOSTOP ECHOCTL ECHOPRT ECHOKE IEXTEN EXTPROC
    }
}

/// A place in `c_cc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Key {
    Interrupt = linux::VINTR,
    Quit = linux::VQUIT,
    Erase = linux::VERASE,
    Kill = linux::VKILL,
    EndOfFile = linux::VEOF,
    Time = linux::VTIME,
    Minimum = linux::VMIN,
    Start = linux::VSTART,
    Stop = linux::VSTOP,
    Suspend = linux::VSUSP,
    EndOfLine = linux::VEOL,
    Reprint = linux::VREPRINT,
    EraseWord = linux::VWERASE,
    Literal = linux::VLNEXT,
    OtherEndOfLine = linux::VEOL2,
}

/// `struct termios2`. The older `struct termios` is its first [`Termios::OLD_SIZE`] bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Termios {
    pub input: InputModes,
    pub output: OutputModes,
    pub control: u32,
    pub local: LocalModes,
    pub discipline: u8,
    pub keys: [u8; 19],
    pub input_speed: u32,
    pub output_speed: u32,
}

impl Termios {
    pub const OLD_SIZE: usize = 36;

    /// The settings of a new pseudo-terminal.
    pub const INITIAL: Self = Self {
        input: InputModes(linux::ICRNL | linux::IXON),
        output: OutputModes(linux::OPOST | linux::ONLCR),
        control: linux::B38400 | linux::CS8 | linux::CREAD,
        local: LocalModes(
            linux::ISIG
                | linux::ICANON
                | linux::IEXTEN
                | linux::ECHO
                | linux::ECHOE
                | linux::ECHOK
                | linux::ECHOCTL
                | linux::ECHOKE,
        ),
        discipline: 0,
        keys: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
        input_speed: 38400,
        output_speed: 38400,
    };

    pub const fn key(&self, key: Key) -> u8 {
        self.keys[key as usize]
    }

    /// Whether `byte` is the character for `key`. A zero turns a key off.
    pub const fn is(&self, key: Key, byte: u8) -> bool {
        byte != 0 && self.key(key) == byte
    }

    /// These settings, with the speeds that their control flags name.
    pub fn with_speeds(self) -> Self {
        const STANDARD: [u32; 16] =
            [0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400];
        const EXTENDED: [u32; 15] = [
            57_600, 115_200, 230_400, 460_800, 500_000, 576_000, 921_600, 1_000_000, 1_152_000,
            1_500_000, 2_000_000, 2_500_000, 3_000_000, 3_500_000, 4_000_000,
        ];
        let speed = |code: u32, other| match code {
            linux::BOTHER => other,
            ..linux::BOTHER => STANDARD[code as usize & 15],
            _ => EXTENDED[(code as usize & 15) - 1],
        };
        let output_speed = speed(self.control & linux::CBAUD, self.output_speed);
        let input_speed = match self.control >> linux::IBSHIFT & linux::CBAUD {
            0 => output_speed,
            code => speed(code, self.input_speed),
        };
        Self { input_speed, output_speed, ..self }
    }

    /// These settings, with the parts that a `termio` has taken from `short`.
    pub fn with_termio(mut self, short: Termio) -> Self {
        let words = [&mut self.input.0, &mut self.output.0, &mut self.control, &mut self.local.0];
        for (word, low) in words.into_iter().zip(short.modes) {
            *word = *word & !0xffff | u32::from(low);
        }
        self.keys[..8].copy_from_slice(&short.keys);
        Self { discipline: short.discipline, ..self }
    }
}

/// System V's `struct termio`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Termio {
    modes: [u16; 4],
    discipline: u8,
    keys: [u8; 8],
    padding: u8,
}

impl From<Termios> for Termio {
    fn from(full: Termios) -> Self {
        Self {
            modes: [full.input.0, full.output.0, full.control, full.local.0].map(|all| all as u16),
            discipline: full.discipline,
            keys: core::array::from_fn(|index| full.keys[index]),
            padding: 0,
        }
    }
}

/// `struct winsize`, which the kernel only stores and compares.
pub type WindowSize = [u8; 8];

bitflags::bitflags! {
    /// `TIOCPKT_*`: what the master of a pseudo-terminal is told in packet mode.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Notices: u8 {
        const FLUSH_READ = linux::TIOCPKT_FLUSHREAD as u8;
        const FLUSH_WRITE = linux::TIOCPKT_FLUSHWRITE as u8;
        const STOP = linux::TIOCPKT_STOP as u8;
        const START = linux::TIOCPKT_START as u8;
        const NO_STOP = linux::TIOCPKT_NOSTOP as u8;
        const DO_STOP = linux::TIOCPKT_DOSTOP as u8;
        const SETTINGS = linux::TIOCPKT_IOCTL as u8;
    }
}
