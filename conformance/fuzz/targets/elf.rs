//! Any file is either refused, or gives mappings that lie inside the file and inside its extent.
#![no_main]

use libos_base::abi::memory::PAGE_SIZE;
use libos_core::elf::{Elf, Piece};

/// Shorter than the kernel's, so that small inputs reach the reads beyond it.
const HEAD: usize = 128;
/// Where a relocatable file is put.
const BASE: u64 = 0x5340_0000_0000;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let read_at = |into: &mut [u8], offset: u64| {
        into.copy_from_slice(&file[offset as usize..][..into.len()]);
        Ok(into.len())
    };
    let size = file.len() as u64;
    let Ok(elf) = Elf::parse(&file[..file.len().min(HEAD)], size, read_at) else { return };

    let extent = elf.extent();
    let base = if elf.relocatable { BASE & !(elf.alignment - 1) } else { extent.start };
    let bounds = base..base + (extent.end - extent.start);
    for Piece { start, length, offset, padding, .. } in elf.pieces(base.wrapping_sub(extent.start))
    {
        assert!([start, length, offset.unwrap_or(0)].iter().all(|n| n.is_multiple_of(PAGE_SIZE)));
        assert!(length > 0 && bounds.start <= start && start + length <= bounds.end);
        assert!(offset.is_none_or(|offset| offset + length <= size.next_multiple_of(PAGE_SIZE)));
        assert!(padding < PAGE_SIZE);
    }
});
