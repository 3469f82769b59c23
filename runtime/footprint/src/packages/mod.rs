//! How well a kernel serves a Debian system, by the two metrics of Tsai's study of the Linux API.

mod dpkg;
mod popularity;
mod study;

pub use self::dpkg::{Package, installed};
pub use self::popularity::Popularity;
pub use self::study::{Gain, Study, Use};
