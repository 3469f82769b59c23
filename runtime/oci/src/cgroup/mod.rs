//! What `config.json` asks of a container's [`Cgroup`](clathra_linux::cgroup::Cgroup).

mod path;
mod resources;

pub use self::path::path;
pub use self::resources::{is_needed_for, limit};
