//! What is analysed.

use std::collections::HashSet;
use std::iter;
use std::path::{Path, PathBuf};

/// The files of one process. No file may go by two names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// If it is a shared library, all its exports count.
    pub file: PathBuf,
    /// In the order in which the loader searches them.
    pub libraries: Vec<PathBuf>,
    pub loader: Option<PathBuf>,
    /// Those of the libraries that are opened while it runs. All their exports count.
    pub modules: Vec<PathBuf>,
}

impl Program {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let mut seen = HashSet::new();
        let files = iter::once(&self.file).chain(&self.libraries).chain(&self.loader);
        files.map(PathBuf::as_path).filter(move |&file| seen.insert(file))
    }
}
