//! The tests that cannot pass in an enclave, from a file that gives the reason for each.

use std::collections::BTreeSet;

const LIST: &str = include_str!("../tests/enclave-exceptions.txt");

/// As `FILE::TEST`.
pub fn in_an_enclave() -> BTreeSet<&'static str> {
    LIST.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}
