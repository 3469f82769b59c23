//! Why a launch failed, in a form that the new process can give its parent.

use rustix::io::Errno;

use crate::Error;
use crate::view::View;

pub type Result<T, E = Errno> = std::result::Result<T, E>;

/// Why the new process never became the image. It is made without allocating.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The host allows no namespaces, or nothing useful in them.
    Namespaces(Errno),
    /// The host mount with this index could not be attached.
    Mount(usize, Errno),
    Step(&'static str, Errno),
}

impl Failure {
    pub fn explain(self, view: &View) -> Error {
        match self {
            Self::Namespaces(error) => Error::host("make namespaces")(error),
            Self::Step(action, error) => Error::host(action)(error),
            Self::Mount(index, error) => {
                Error::Mount { path: view.mounts[index].path.clone(), source: error.into() }
            }
        }
    }
}

/// For `map_err`. `action` completes "cannot".
pub fn step(action: &'static str) -> impl Fn(Errno) -> Failure {
    move |error| Failure::Step(action, error)
}
