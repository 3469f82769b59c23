//! One ELF file as a graph: its functions, blocks of data, imports and telling strings, and every
//! reference from one to another.
//!
//! A function or a block is reached as a whole or not at all. To take an address is to use what is
//! there, so no call through a pointer needs to be resolved.

mod build;
mod layout;
mod object;
mod scan;
mod strings;

pub use self::build::open;
pub use self::object::*;
pub use self::strings::Text;
