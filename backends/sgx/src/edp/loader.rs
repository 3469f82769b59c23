//! From an SGXS file to a blueprint, and from the enclave that is built of it to `enclave-runner`.

use std::ffi::c_void;

use anyhow::{anyhow, ensure};
use libos_base::abi::memory::PAGE_SIZE;
use sgx_isa::{Attributes, Miscselect, Sigstruct};
use sgxs::loader::{Load, Mapping, MappingInfo, Tcs};
use sgxs::sgxs::{PageChunks, PageReader, SgxsRead};

use super::Error;
use crate::machine::Enclave;
use crate::{Blueprint, Run};

/// Each takes a host thread.
const MOST_THREADS: usize = 4096;

pub fn read(mut sgxs: &[u8]) -> anyhow::Result<Blueprint> {
    let (info, mut pages) = PageReader::new(&mut sgxs)?;
    let mut runs: Vec<Run> = Vec::new();
    while let Some((header, PageChunks(chunks), page)) = pages.read_page()? {
        let (offset, flags, is_measured) =
            (header.offset, header.secinfo.flags, chunks == u16::MAX);
        // Linux's driver measures a whole page or none of it.
        ensure!(
            is_measured || chunks == 0 && page == [0; PAGE_SIZE as usize],
            "the page at {offset:#x} has contents that are not measured"
        );
        let continues = |run: &&mut Run| {
            run.offset.checked_add(run.length) == Some(offset)
                && (run.flags, run.measured.is_some()) == (flags, is_measured)
        };
        let run = match runs.last_mut().filter(continues) {
            Some(run) => run,
            None => runs.push_mut(Run { offset, length: 0, flags, measured: None }),
        };
        run.length += PAGE_SIZE;
        if is_measured {
            run.measured.get_or_insert_default().extend_from_slice(&page);
        }
    }
    Ok(Blueprint { size: info.ecreate.size, ssa_frame_pages: info.ecreate.ssaframesize, runs })
}

/// Describes an enclave that is already built, since the runner would hide why it cannot be.
#[derive(Clone, Debug)]
pub struct Loader {
    base: u64,
    size: u64,
    threads: Vec<Thread>,
}

/// The address of a TCS.
#[derive(Clone, Debug)]
pub struct Thread(u64);

impl Loader {
    pub fn new(enclave: &Enclave, size: u64) -> Result<Self, Error> {
        let threads: Vec<_> = enclave.tcs_addresses().map(Thread).collect();
        match threads.len() {
            1..=MOST_THREADS => Ok(Self { base: enclave.base(), size, threads }),
            count => Err(Error::Format(anyhow!("it has {count} threads, not 1 to {MOST_THREADS}"))),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads.len()
    }
}

impl Load for Loader {
    type MappingInfo = Self;
    type Tcs = Thread;

    fn load<R: SgxsRead>(
        &mut self,
        _: &mut R,
        _: &Sigstruct,
        _: Attributes,
        _: Miscselect,
    ) -> anyhow::Result<Mapping<Self>> {
        Ok(Mapping { info: self.clone(), tcss: self.threads.clone() })
    }
}

impl MappingInfo for Loader {
    fn address(&self) -> *mut c_void {
        self.base as _
    }

    fn size(&self) -> usize {
        self.size as usize
    }
}

impl Tcs for Thread {
    fn address(&self) -> *mut c_void {
        self.0 as _
    }
}
