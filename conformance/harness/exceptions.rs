//! How each test fares in an enclave, from a file that gives the reason for every exception.

use std::collections::BTreeMap;

const LIST: &str = include_str!("../tests/enclave-exceptions.txt");

/// Building an enclave costs in proportion to its size.
pub const USUAL_SIZE: &str = "256M";

/// By `FILE::TEST`: the size of enclave that the test needs, or `None` if it cannot pass in any.
pub fn in_an_enclave() -> BTreeMap<&'static str, Option<&'static str>> {
    let lines = LIST.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace);
    lines.filter_map(|mut words| Some((words.next()?, words.next()))).collect()
}
