//! Signed enclaves: making one from a manifest, and loading one to run.
//!
//! A measurement covers the image and the measured config. The measured config has the whole
//! policy, with a pin for each trusted mount, and nothing of whoever signed it or of where the
//! files were.

mod files;
mod launch;
mod pinned;
mod write;

pub use self::files::SignedFiles;
pub use self::launch::{additions, open};
pub use self::pinned::Pinned;
