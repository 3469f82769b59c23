//! MRENCLAVE, and the SGXS form of an enclave.
//!
//! The processor hashes a record for each `ECREATE`, `EADD` and `EEXTEND`. An SGXS file is those very
//! records, so one writer serves for both.

use std::io::{self, BufWriter, Write};

use libos_base::abi::memory::PAGE_SIZE;
use ring::digest::{Context, SHA256};
use sgx_isa::{MEAS_EADD, MEAS_ECREATE, MEAS_EEXTEND};
use zerocopy::IntoBytes;

use crate::{Blueprint, Run};

/// How many bytes one `EEXTEND` measures.
const CHUNK: usize = 256;
/// How many records are written at once.
const BATCH: usize = 1024;

type Record = [u64; 8];

impl Blueprint {
    /// The MRENCLAVE of an enclave that is built from this.
    pub fn measure(&self) -> [u8; 32] {
        let mut hasher = Hasher(Context::new(&SHA256));
        self.write_sgxs(&mut hasher).expect("hashing cannot fail");
        hasher.0.finish().as_ref().try_into().expect("a hash has 32 bytes")
    }

    pub fn write_sgxs(&self, to: impl Write) -> io::Result<()> {
        let mut to = BufWriter::with_capacity(BATCH * size_of::<Record>(), to);
        to.write_all(MEAS_ECREATE.as_bytes())?;
        to.write_all(self.ssa_frame_pages.as_bytes())?;
        to.write_all(self.size.as_bytes())?;
        to.write_all(&[0; 44])?;
        for run in &self.runs {
            match &run.measured {
                Some(bytes) => write_measured(run, bytes, &mut to)?,
                None => write_unmeasured(run, &mut to)?,
            }
        }
        to.flush()
    }
}

fn eadd(run: &Run, offset: u64) -> Record {
    [MEAS_EADD, offset, run.flags.bits(), 0, 0, 0, 0, 0]
}

fn write_measured(run: &Run, bytes: &[u8], to: &mut impl Write) -> io::Result<()> {
    let mut chunks = bytes.chunks(CHUNK);
    for offset in (run.offset..run.offset + run.length).step_by(CHUNK) {
        if offset.is_multiple_of(PAGE_SIZE) {
            to.write_all(eadd(run, offset).as_bytes())?;
        }
        let chunk = chunks.next().unwrap_or_default();
        to.write_all([MEAS_EEXTEND, offset, 0, 0, 0, 0, 0, 0].as_bytes())?;
        to.write_all(chunk)?;
        to.write_all(&[0; CHUNK][chunk.len()..])?;
    }
    Ok(())
}

/// Nearly all pages are of this kind, and their records differ only in the offset.
fn write_unmeasured(run: &Run, to: &mut impl Write) -> io::Result<()> {
    let mut records = vec![eadd(run, 0); BATCH];
    let (mut offset, end) = (run.offset, run.offset + run.length);
    while offset < end {
        let batch = &mut records[..BATCH.min((end - offset).div_ceil(PAGE_SIZE) as usize)];
        for record in &mut *batch {
            record[1] = offset;
            offset += PAGE_SIZE;
        }
        to.write_all(batch.as_bytes())?;
    }
    Ok(())
}

struct Hasher(Context);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use sgx_isa::{PageType, SecinfoFlags};
    use sgxs::sgxs::{CanonicalSgxsWriter, MeasECreate, SecinfoTruncated};
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_stream_is_the_one_that_the_sgxs_crate_writes() {
        let flags = SecinfoFlags::from(PageType::Reg) | SecinfoFlags::R;
        let run = |first: u64, pages: u64, measured| Run {
            offset: first * PAGE_SIZE,
            length: pages * PAGE_SIZE,
            flags,
            measured,
        };
        let runs = vec![run(1, 1500, None), run(2000, 3, Some(vec![7; 5000]))];
        let blueprint = Blueprint { size: 16 << 20, ssa_frame_pages: 2, runs };

        let mut expected = Vec::new();
        let create = MeasECreate { ssaframesize: 2, size: 16 << 20 };
        let mut writer = CanonicalSgxsWriter::new(&mut expected, create, true).unwrap();
        let secinfo = SecinfoTruncated { flags };
        writer.write_pages(None::<&mut &[u8]>, 1500, Some(PAGE_SIZE), secinfo).unwrap();
        let mut bytes = [7; 5000].chain(io::repeat(0));
        writer.write_pages(Some(&mut bytes), 3, Some(2000 * PAGE_SIZE), secinfo).unwrap();

        let mut written = Vec::new();
        blueprint.write_sgxs(&mut written).unwrap();
        assert!(written == expected);
        assert_eq!(blueprint.measure(), *Sha256::digest(expected));
    }
}
