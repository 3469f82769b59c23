//! `CPUID` emulation. The instruction faults in an enclave, so it is answered from a table that the
//! host gives at the start.
//!
//! A feature that the host invents only faults when it is used. Two kinds of lie would do harm, so
//! those answers are the enclave's own: the sizes of `XSAVE` areas, for which programs reserve
//! stack, and the features that all SGX processors have, without which a cipher falls back on
//! tables.

use alloc::vec::Vec;

use clathra_protocol::enclave::CpuidLeaf;
use libos_base::abi::context::FpuLayout;

use super::boot::enclave;
use super::spin::Once;

const FEATURES: u32 = 1;
const XSAVE: u32 = 0xd;

/// In `ecx`: SSE3, PCLMULQDQ, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT, AES, XSAVE, OSXSAVE,
/// RDRAND.
const CERTAIN_ECX: u32 = 0x4e98_2203;
/// In `edx`: x87, TSC, CMPXCHG8B, CMOV, MMX, FXSR, SSE, SSE2.
const CERTAIN_EDX: u32 = 0x0780_8111;

/// The legacy area and the header.
const BASIC_SIZE: u32 = 576;
/// The number, size and offset of each further `XSAVE` component, as Intel has fixed them.
const COMPONENTS: [(u32, u32, u32); 4] =
    [(2, 256, 576), (5, 64, 1088), (6, 512, 1152), (7, 1024, 1664)];

static TABLE: Once<Vec<CpuidLeaf>> = Once::new();

pub fn set_table(table: Vec<CpuidLeaf>) {
    TABLE.set(table);
}

pub fn answer(leaf: u32, subleaf: u32) -> [u32; 4] {
    let is_asked = |it: &&CpuidLeaf| it.leaf == leaf && it.subleaf.is_none_or(|own| own == subleaf);
    let told = TABLE.get().and_then(|table| table.iter().find(is_asked));
    let [a, b, c, d] = told.map_or([0; 4], |it| it.registers);
    match leaf {
        0 => [a.max(XSAVE), b, c, d],
        FEATURES => [a, b, c | CERTAIN_ECX, d | CERTAIN_EDX],
        XSAVE => describe_state(subleaf),
        _ => [a, b, c, d],
    }
}

fn components(features: u64) -> impl Iterator<Item = (u32, u32, u32)> {
    COMPONENTS.into_iter().filter(move |(number, ..)| features >> number & 1 != 0)
}

pub fn fpu_layout(features: u64) -> FpuLayout {
    let size = components(features).last().map_or(BASIC_SIZE, |(_, size, offset)| offset + size);
    FpuLayout { size: size as usize, features }
}

fn describe_state(subleaf: u32) -> [u32; 4] {
    let FpuLayout { size, features } = enclave().fpu();
    match subleaf {
        0 => [features as u32, size as u32, size as u32, 0],
        // None of `XSAVE`'s variants.
        1 => [0, size as u32, 0, 0],
        _ => components(features)
            .find(|component| component.0 == subleaf)
            .map_or([0; 4], |(_, size, offset)| [size, offset, 0, 0]),
    }
}
