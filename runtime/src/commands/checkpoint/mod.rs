//! `clathra checkpoint` and `clathra restore`, and the image file that passes between them.

mod description;
mod image;
mod name;
mod processor;
mod restore;
mod save;
mod state;

pub use self::description::Description;
pub use self::name::claim;
pub use self::restore::restore;
pub use self::save::checkpoint;
