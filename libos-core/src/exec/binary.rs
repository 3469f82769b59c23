//! An open ELF file, and mapping its segments, like Linux's `elf_map`.

use alloc::sync::Arc;

use super::Opened;
use super::elf::{Elf, Piece};
use crate::abi::Result;
use crate::abi::memory::PAGE_SIZE;
use crate::fs::{File, Mappable};
use crate::guest::Ptr;
use crate::memory::{AddressSpace, Contents, Mapping, Placement, VmFlags};
use crate::pal::ExecError;
use crate::process::Task;

pub struct Binary {
    file: Arc<File>,
    pub elf: Elf,
    /// Keeps the file's handle, and the pages that have been checked.
    _mappable: Mappable,
}

impl Binary {
    pub(super) fn parse(task: &Task, Opened { file, head }: Opened) -> Result<Self, ExecError> {
        let read_at = |into: &mut [u8], offset| file.read_at(task, into, offset);
        let elf = Elf::parse(&head, file.metadata()?.size, read_at)?;
        // Damage to a protected file is found now, while `execve` can still return an error.
        let mappable = file.ops.mappable(task, false)?;
        for Piece { offset, length, .. } in elf.pieces(0) {
            if let Some((pager, offset)) = mappable.pager.as_ref().zip(offset) {
                pager.fill(offset..offset + length)?;
            }
        }
        Ok(Self { file, elf, _mappable: mappable })
    }

    /// Maps the file with `bias` added to each address.
    pub fn load(&self, task: &Task, memory: &AddressSpace, bias: u64) -> Result {
        for Piece { start, length, protection, offset, padding } in self.elf.pieces(bias) {
            let contents = match offset {
                Some(offset) => Contents::File { file: &self.file, offset },
                None => Contents::Zeros { reserve: true },
            };
            let (place, vm_flags) = (Placement::Over(start), VmFlags::empty());
            memory.map(task, Mapping { place, length, protection, vm_flags, contents })?;
            let zeros = &[0_u8; PAGE_SIZE as usize][..padding as usize];
            Ptr::new(start + length - padding).write_array(zeros)?;
        }
        Ok(())
    }
}
