//! A blueprint as it is stored beside a signed manifest: `docs/attestation.md` gives the format.
//!
//! It holds the image and the measured config as they were measured, so a later release need not be
//! able to make either again.

use clathra_protocol::enclave::Layout;
use libos_base::abi::memory::PAGE_SIZE;
use sgx_isa::SecinfoFlags;

use crate::{Blueprint, Run};

const MAGIC: &[u8] = b"CLATHPGS\x01\0\0\0";

/// The most that may be measured, which is as much as there is above an enclave's heap.
const MOST_MEASURED: u64 = clathra_protocol::enclave::IMAGE_DEPTH;

/// The size, the pages of an SSA frame, and for each run its offset, length, flags and bytes.
type Stored<'a> = (u64, u32, Vec<(u64, u64, u64, Option<&'a [u8]>)>);

impl Blueprint {
    pub fn to_stored(&self) -> Vec<u8> {
        let runs = self
            .runs
            .iter()
            .map(|it| (it.offset, it.length, it.flags.bits(), it.measured.as_deref()));
        let stored: Stored = (self.size, self.ssa_frame_pages, runs.collect());
        postcard::to_extend(&stored, MAGIC.to_vec()).expect("plain data can be serialized")
    }

    /// `None` unless `bytes` describe pages that one of Clathra's enclaves could have.
    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        let (size, ssa_frame_pages, stored): Stored =
            postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()?;
        let mut free = 0..Layout::new(size)?.size();
        let (mut runs, mut room) = (Vec::new(), MOST_MEASURED);
        for (offset, length, flags, measured) in stored {
            let is_sound = free.contains(&offset)
                && (1..=free.end - offset).contains(&length)
                && (offset | length).is_multiple_of(PAGE_SIZE)
                && measured.is_none_or(|bytes| bytes.len() as u64 <= length);
            let flags = SecinfoFlags::from_bits(flags).filter(|_| is_sound)?;
            room = room.checked_sub(measured.map_or(0, |_| length))?;
            free.start = offset + length;
            runs.push(Run { offset, length, flags, measured: measured.map(Vec::from) });
        }
        Some(Self { size, ssa_frame_pages, runs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(runs: &[(u64, u64)]) -> Vec<u8> {
        let flags = SecinfoFlags::R;
        let run = |&(offset, length)| Run { offset, length, flags, measured: Some(vec![7; 9]) };
        Blueprint { size: 1 << 30, ssa_frame_pages: 1, runs: runs.iter().map(run).collect() }
            .to_stored()
    }

    #[test]
    fn pages_that_no_enclave_has_are_refused() {
        let sound = stored(&[(0, 4096), (8192, 4096)]);
        assert_eq!(Blueprint::from_stored(&sound).unwrap().to_stored(), sound);
        assert!(Blueprint::from_stored(&sound[..sound.len() - 1]).is_none());
        let overlapping = [(0, 8192), (4096, 4096)];
        for runs in [&overlapping[..], &[(1, 4096)], &[(4096, !4095)], &[(0, 1 << 29)], &[(0, 0)]] {
            assert!(Blueprint::from_stored(&stored(runs)).is_none(), "{runs:?}");
        }
    }
}
