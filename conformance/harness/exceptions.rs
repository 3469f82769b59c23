//! How each test fares in an enclave and as wasm, from files that give the reason for every exception.

use std::collections::BTreeMap;

/// Building an enclave costs in proportion to its size.
pub const USUAL_SIZE: &str = "256M";

/// By `FILE::TEST`, the word that follows that name.
pub type Exceptions = BTreeMap<&'static str, Option<&'static str>>;

/// The size of enclave that each test needs, or `None` if it cannot pass in any.
pub fn in_an_enclave() -> Exceptions {
    parse(include_str!("../tests/enclave-exceptions.txt"))
}

/// The tests that cannot pass. `FILE::*` stands for all of a file's.
pub fn as_wasm() -> Exceptions {
    parse(include_str!("../tests/wasm-exceptions.txt"))
}

fn parse(list: &'static str) -> Exceptions {
    let lines = list.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace);
    lines.filter_map(|mut words| Some((words.next()?, words.next()))).collect()
}
