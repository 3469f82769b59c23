//! A program's initial stack: `argv`, `envp` and the auxiliary vector, as the System V ABI lays
//! them out. Linux's counterpart is `create_elf_tables`.

use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::auxvec as aux;
use zerocopy::IntoBytes;

use super::Strings;

const PLATFORM: &[u8] = b"x86_64\0";

pub struct Stack {
    /// From the stack pointer up to the top.
    pub bytes: Vec<u8>,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary: Vec<u64>,
}

/// `auxv` is the auxiliary vector, less the entries that point into the stack.
pub fn build(
    top: u64,
    path: &[u8],
    arguments: &Strings,
    environment: &Strings,
    auxv: &[(u32, u64)],
    secret: [u8; 16],
) -> Stack {
    // The path's terminator, and the null word that ends every stack.
    let parts: [&[u8]; 6] = [&secret, PLATFORM, &arguments.0, &environment.0, path, &[0; 9]];
    let data = parts.concat();
    let data_start = top - data.len() as u64;
    let mut next = data_start;
    let [secret_at, platform_at, arguments_at, environment_at, path_at, _] = parts.map(|part| {
        next += part.len() as u64;
        next - part.len() as u64
    });

    let pointers = [
        (aux::AT_RANDOM, secret_at),
        (aux::AT_EXECFN, path_at),
        (aux::AT_PLATFORM, platform_at),
        (aux::AT_NULL, 0),
    ];
    let auxiliary: Vec<u64> =
        auxv.iter().chain(&pointers).flat_map(|&(key, value)| [key.into(), value]).collect();
    let mut words = alloc::vec![arguments.iter().count() as u64];
    for (strings, mut address) in [(arguments, arguments_at), (environment, environment_at)] {
        for string in strings.iter() {
            words.push(address);
            address += string.len() as u64 + 1;
        }
        words.push(0);
    }
    words.extend(&auxiliary);

    let start = (data_start - words.as_bytes().len() as u64) & !15;
    let mut bytes = words.as_bytes().to_vec();
    bytes.resize((data_start - start) as usize, 0);
    bytes.extend(data);
    Stack {
        bytes,
        arguments: arguments_at..environment_at,
        environment: environment_at..path_at,
        auxiliary,
    }
}
