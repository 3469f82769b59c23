//! Black-box tests of the `clathra` command. They need a C compiler, `sh` and coreutils.

mod activation;
mod bundle;
mod cc;
mod check;
mod checkpoint;
mod compile;
mod component;
mod descriptors;
#[cfg(not(feature = "edp"))]
mod disabled;
mod domain;
#[cfg(feature = "edp")]
mod edp;
#[cfg(feature = "sgx")]
mod enclave;
mod encrypted;
mod gramine;
mod guests;
mod hosted;
mod inspect;
mod invoke;
mod learn;
mod limits;
mod locks;
mod mounts;
mod network;
mod oci;
mod policy;
mod private_places;
mod scene;
mod shutdown;
#[cfg(feature = "sgx")]
mod signed;
mod split;
mod terminal;
mod trusted;
mod usage;
mod wali;
mod wasm;
mod watching;
