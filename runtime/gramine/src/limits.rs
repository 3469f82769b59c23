//! Limits on the size of a template, and on the work of rendering it.

/// For a template and for what it gives. Gramine's tools write a line for each trusted file.
pub const MAX_BYTES: usize = 16 << 20;
/// A step, or 64 bytes of data, costs one.
pub const FUEL: u64 = 2_000_000;
