//! Black-box tests of the `clathra` command. They need a C compiler, `sh` and coreutils.

mod activation;
mod bundle;
mod check;
mod component;
mod domain;
mod edp;
mod enclave;
mod encrypted;
mod gramine;
mod guests;
mod hosted;
mod inspect;
mod learn;
mod limits;
mod locks;
mod mounts;
mod network;
mod oci;
mod policy;
mod scene;
mod signed;
mod terminal;
mod trusted;
mod usage;
mod wali;
mod wasm;
