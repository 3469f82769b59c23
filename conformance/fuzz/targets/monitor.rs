//! No message from a real sandbox crashes or blocks its monitor, or changes a file that it may not.
#![no_main]

use std::cell::RefCell;

use clathra_linux::test_kernel::FuzzDriver;

thread_local! {
    static FUZZ_DRIVER: RefCell<FuzzDriver> = RefCell::default();
}

libfuzzer_sys::fuzz_target!(
    |input: &[u8]| FUZZ_DRIVER.with_borrow_mut(|fuzz_driver| fuzz_driver.fire(input))
);
