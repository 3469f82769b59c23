//! One of Linux's APIs, and what Clathra's kernel has of it.

use std::fmt;

use libos_base::abi::nr;
use libos_core::codes::{self, Codes};
use libos_core::{Support, has_pseudo_file, support};

use crate::names;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    Syscall(u32),
    Code(Vector, u32),
    /// A path under `/proc`, `/sys` or `/dev`, which may hold `printf`'s conversions.
    PseudoFile(String),
}

/// A system call that is a table of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vector {
    Ioctl,
    Fcntl,
    Prctl,
}

impl Vector {
    pub const ALL: [Self; 3] = [Self::Ioctl, Self::Fcntl, Self::Prctl];

    pub fn syscall(self) -> u32 {
        match self {
            Self::Ioctl => nr::ioctl,
            Self::Fcntl => nr::fcntl,
            Self::Prctl => nr::prctl,
        }
    }

    /// The codes that the kernel serves, and others that have a name.
    pub fn codes(self) -> [Codes; 2] {
        match self {
            Self::Ioctl => [codes::IOCTL, names::IOCTL],
            Self::Fcntl => [codes::FCNTL, names::FCNTL],
            Self::Prctl => [codes::PRCTL, names::PRCTL],
        }
    }
}

impl Api {
    /// How much of it the kernel has, if any.
    pub fn support(&self) -> Option<Support> {
        let is_there = match self {
            Self::Syscall(number) => return support(*number),
            Self::Code(vector, code) => vector.codes()[0].iter().any(|row| row.0 == *code),
            Self::PseudoFile(path) => has_pseudo_file(&example(path)),
        };
        is_there.then_some(Support::Full)
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syscall(number) => match nr::name(*number) {
                Some(name) => f.write_str(name),
                None => write!(f, "syscall_{number:#x}"),
            },
            Self::Code(vector, code) => {
                match vector.codes().into_iter().flatten().find(|row| row.0 == *code) {
                    Some((_, name)) => f.write_str(name),
                    None => write!(f, "{code:#x}"),
                }
            }
            Self::PseudoFile(path) => f.write_str(path),
        }
    }
}

/// What a format might print: 1 for a number, and a pattern for a name with a string in it.
fn example(format: &str) -> String {
    let name = |format: &str| {
        let mut parts = format.split('%');
        let mut name = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let conversion = part.trim_start_matches(|c| "0123456789.-*hljz".contains(c));
            match conversion.strip_prefix(['d', 'i', 'u', 'x']) {
                Some(rest) => name.extend(["1", rest]),
                None => return name + "*",
            }
        }
        name
    };
    format.split('/').map(name).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_stands_for_what_it_prints() {
        assert_eq!(example("/proc/%lu/fd/%.*s.x/cpu%02dx"), "/proc/1/fd/*/cpu1x");
    }

    #[test]
    fn a_code_with_no_name_is_shown_as_a_number() {
        assert_eq!(Api::Code(Vector::Ioctl, 0x5401).to_string(), "TCGETS");
        assert_eq!(Api::Code(Vector::Ioctl, 0x1234).to_string(), "0x1234");
    }
}
