//! The picoprocess image, which is part of this executable, and the loader that maps it from there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::slice;

use rustix::fs::{MemfdFlags, Mode, OFlags, SeekFrom, memfd_create, open, seek};
use rustix::io::Errno;

pub static LOADER: &[u8] = include_bytes!(env!("PICOPROCESS_LOADER"));

#[repr(align(4096))]
struct PageAligned<T: ?Sized>(T);

static IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(env!("PICOPROCESS_IMAGE")));

/// This executable, positioned at the image.
pub fn embedded() -> Result<OwnedFd, Errno> {
    // SAFETY: the host names the program headers, which stay mapped.
    let headers: &[libc::Elf64_Phdr] = unsafe {
        let (first, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
        slice::from_raw_parts(first as *const _, count as usize)
    };
    let of_kind = |kind| headers.iter().filter(move |header| header.p_type == kind);
    let bias = of_kind(libc::PT_PHDR).next().map_or(0, |it| headers.as_ptr() as u64 - it.p_vaddr);
    let address = IMAGE.0.as_ptr() as u64 - bias;
    let segment = of_kind(libc::PT_LOAD).rfind(|segment| segment.p_vaddr <= address);
    let segment = segment.expect("a static lies in a segment");

    let file = open(c"/proc/self/exe", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    seek(&file, SeekFrom::Start(address - segment.p_vaddr + segment.p_offset))?;
    Ok(file)
}

/// A file in memory that holds `program`.
pub fn executable(program: &[u8]) -> io::Result<File> {
    let create = |flags| memfd_create(c"clathra", MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(match create(MemfdFlags::EXEC) {
        // Before Linux 6.3 there is no such flag, and no need of it.
        Err(Errno::INVAL) => create(MemfdFlags::empty()),
        result => result,
    }?);
    file.write_all(program)?;
    Ok(file)
}
