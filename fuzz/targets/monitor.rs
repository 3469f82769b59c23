//! No message from a real sandbox crashes or blocks its monitor, or changes a file that it may not.
#![no_main]

use std::cell::RefCell;

use clathra_linux::puppet::Barrage;

thread_local! {
    static BARRAGE: RefCell<Barrage> = RefCell::default();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| BARRAGE.with_borrow_mut(|barrage| barrage.fire(input)));
