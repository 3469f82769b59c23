//! The hardware layer, as far as it can be checked with no hardware.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use crate::machine::hardware::{ADD_PAGES, AddPages, CREATE, EnclaveRun, INIT, PAGE_MEASURE};

/// C expressions for a structure's size and its fields' offsets, each with our value.
macro_rules! layout {
    ($ours:ty, $theirs:literal, $($field:ident),*) => {[
        (concat!("sizeof(struct ", $theirs, ")"), size_of::<$ours>()),
        $((
            concat!("offsetof(struct ", $theirs, ", ", stringify!($field), ")"),
            offset_of!($ours, $field),
        )),*
    ]};
}

#[test]
fn numbers_and_layouts_are_those_of_the_kernels_header() {
    let mut facts = vec![
        ("SGX_IOC_ENCLAVE_CREATE", CREATE as usize),
        ("SGX_IOC_ENCLAVE_ADD_PAGES", ADD_PAGES as usize),
        ("SGX_IOC_ENCLAVE_INIT", INIT as usize),
        ("SGX_PAGE_MEASURE", PAGE_MEASURE as usize),
    ];
    facts.extend(layout!(AddPages, "sgx_enclave_add_pages", src, offset, length, secinfo));
    facts.extend(layout!(AddPages, "sgx_enclave_add_pages", flags, count));
    facts.extend(layout!(EnclaveRun, "sgx_enclave_run", tcs, function, exception_vector));
    facts.extend(layout!(EnclaveRun, "sgx_enclave_run", exception_error_code, exception_addr));
    facts.extend(layout!(EnclaveRun, "sgx_enclave_run", user_handler, user_data, reserved));

    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-x", "c", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <stddef.h>\n#include <asm/sgx.h>").unwrap();
    for (theirs, ours) in facts {
        writeln!(source, "_Static_assert({theirs} == {ours}, \"{theirs}\");").unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success());
}
