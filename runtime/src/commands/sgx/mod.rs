//! Everything that the commands need of the SGX backend. `disabled/sgx.rs` has the same functions.

mod describe;
pub mod run;
mod sign;
mod verify;

pub use self::describe::{advice, availability, identity};
pub use self::run::run;
pub use self::sign::sign;
pub use self::verify::verify;
