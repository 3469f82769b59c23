//! Black-box tests of the `clathra` command. They need a C compiler, `sh` and coreutils.

mod check;
mod component;
mod enclave;
mod encrypted;
mod guests;
mod limits;
mod locks;
mod mounts;
mod network;
mod scene;
mod terminal;
mod trusted;
mod usage;
mod wali;
mod wasm;
