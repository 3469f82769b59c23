//! A sandbox's standard streams.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, MemfdFlags, fcntl_getfl, fstat, makedev, memfd_create};

use crate::terminal::{reads_terminal, without_input};

pub struct Streams {
    /// A stream that the guest must find closed is an empty file, so that its number stays taken.
    pub(crate) files: Vec<OwnedFd>,
    pub(crate) flags: [Option<u32>; 3],
}

impl Streams {
    /// The caller's own, but for the input of its controlling terminal.
    pub fn inherited() -> io::Result<Self> {
        let mut streams = Self::as_they_are()?;
        for file in streams.files.iter_mut().filter(|file| reads_terminal(file.as_fd())) {
            *file = without_input(file.as_fd())?;
        }
        Ok(streams)
    }

    /// The caller's own.
    pub fn as_they_are() -> io::Result<Self> {
        let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
        let own = [input.as_fd(), output.as_fd(), error.as_fd()];
        Self::new(std::array::from_fn(|index| {
            let stat = fstat(own[index]).ok()?;
            let stands_in = host_os::closed_streams()[index] && stat.st_rdev == makedev(1, 3);
            // A directory would be a way out of the sandbox's mount namespace.
            let is_directory = FileType::from_raw_mode(stat.st_mode).is_dir();
            (!stands_in && !is_directory).then_some(own[index])
        }))
    }

    /// Copies of those that are `wanted`. The others are closed.
    pub fn only(&self, wanted: [bool; 3]) -> io::Result<Self> {
        let is_kept = |index: usize| wanted[index] && self.flags[index].is_some();
        Self::new(std::array::from_fn(|index| is_kept(index).then(|| self.files[index].as_fd())))
    }

    pub fn new(streams: [Option<BorrowedFd<'_>>; 3]) -> io::Result<Self> {
        let (mut files, mut flags) = (Vec::new(), [None; 3]);
        for (stream, flags) in streams.into_iter().zip(&mut flags) {
            *flags = stream.map(fcntl_getfl).transpose()?.map(|flags| flags.bits());
            files.push(match stream {
                Some(stream) => stream.try_clone_to_owned()?,
                None => memfd_create(c"closed", MemfdFlags::CLOEXEC)?,
            });
        }
        Ok(Self { files, flags })
    }
}
