//! The bridge against the host's kernel, whose ABI is the one that Clathra's kernel has.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod commands;
mod descriptors;
mod files;
mod guest;
mod paths;
mod poll;
mod process;
mod sockets;
