//! Files in a checkpoint.
//!
//! A file of the view is recorded by its path, and opened again under the new policy. One that no
//! path leads to, or that belongs to this release's own interpreters, is copied into the image.

mod contents;
mod dentries;
mod files;
mod fingerprints;
mod tables;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

pub use self::contents::{Contents, Copies, is_blank};
pub use self::dentries::{Attributes, SavedDentry, restore_dentries};
pub use self::files::{File, FileState, restore_files};
pub use self::fingerprints::{FingerprintV1, Fingerprints, Usages};
pub use self::tables::{Directories, Table, link};
use super::host::Host;
use super::{Dentry, view};
use crate::abi::fs::Whence;
use crate::checkpoint::CheckpointResult;
use crate::pal::{Handle, Setup, StartError, machine};
use crate::process::Task;
use crate::sync::Mutex;

/// The caller's standard streams. In a restored sandbox the new caller's take their places.
#[derive(Default)]
pub struct Streams {
    files: [(Weak<super::File>, Weak<Dentry>); 3],
    /// The offset of standard input at the start, if that is a regular file.
    first_offset: Option<u64>,
}

impl Streams {
    pub fn new(files: &[Option<Arc<super::File>>; 3]) -> Self {
        let note = |file: &Arc<super::File>| (Arc::downgrade(file), Arc::downgrade(&file.dentry));
        let input =
            files[0].as_ref().filter(|it| machine().migration().is_some() && it.is_regular());
        Self {
            files: files.each_ref().map(|file| file.as_ref().map(note).unwrap_or_default()),
            first_offset: input.and_then(|file| file.seek(0, Whence::Current).ok()),
        }
    }

    /// Standard input and its offset, if it is a regular file from which the guest has read.
    fn advanced_input(&self) -> Option<(Arc<super::File>, u64)> {
        let (first, file) = (self.first_offset?, self.files[0].0.upgrade()?);
        let offset = file.seek(0, Whence::Current).ok()?;
        (offset != first).then_some((file, offset))
    }

    /// The stream that `file` is, or that it has opened again, as through `/dev/stdout`.
    pub fn number_of(&self, file: &Arc<super::File>) -> Option<usize> {
        let is_it = |&number: &usize| self.files[number].0.as_ptr() == Arc::as_ptr(file);
        let is_like = |&number: &usize| self.files[number].1.as_ptr() == Arc::as_ptr(&file.dentry);
        // All the streams on a terminal have one name.
        let likeliest = if file.flags().writable() { [1, 2, 0] } else { [0, 1, 2] };
        (0..3).find(is_it).or_else(|| likeliest.into_iter().find(is_like))
    }
}

pub struct Restored {
    host: Arc<Host>,
    streams: [Option<Arc<super::File>>; 3],
    /// Each is taken by the one file that it was passed for.
    passed: Mutex<Vec<Option<Handle>>>,
    /// A dentry that is missing matters only if something needs it.
    dentries: Vec<CheckpointResult<Arc<Dentry>>>,
    /// With none, its descriptors stay closed.
    files: Vec<Option<Arc<super::File>>>,
}

impl Restored {
    /// Gives `task` the view of the policy.
    pub fn with_view(task: &Task, setup: Setup, passed: Vec<Handle>) -> Result<Self, StartError> {
        let host = Host::new(
            &task.kernel,
            task.kernel.config.policy.user,
            setup.caller,
            setup.overflow,
            None,
        );
        let streams = view::build(task, setup, None)?;
        let passed = Mutex::new(passed.into_iter().map(Some).collect());
        Ok(Self { host, streams, passed, dentries: Vec::new(), files: Vec::new() })
    }
}
