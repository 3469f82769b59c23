//! System calls: thin handlers, grouped by subject, and the table that finds them.
//!
//! A handler has its call's name and takes typed arguments. It checks them, calls one subsystem and
//! copies out. Each module lists its handlers with `calls!`, and those lists drive dispatch,
//! `--trace` and the compatibility page.

#[macro_use]
mod table;
#[macro_use]
mod argument;
mod trace;

mod aio;
mod attributes;
mod clocks;
pub mod codes;
mod credentials;
mod descriptors;
mod directory;
mod epoll;
mod event;
mod exec;
mod futex;
mod inotify;
mod limits;
mod locks;
mod machine;
mod memfd;
mod memory;
mod mqueue;
mod names;
mod open;
mod pipe;
mod poll;
mod prctl;
mod process;
mod read_write;
mod remote;
mod scheduling;
mod seccomp;
mod signal;
mod socket;
mod socket_messages;
mod splice;
mod stat;
mod sysv;
mod timers;
mod wait;
mod xattr;

pub use table::{Support, dispatch, support};

const SUBJECTS: &[&[table::Call]] = &[
    aio::CALLS,
    attributes::CALLS,
    clocks::CALLS,
    credentials::CALLS,
    descriptors::CALLS,
    directory::CALLS,
    epoll::CALLS,
    event::CALLS,
    exec::CALLS,
    futex::CALLS,
    inotify::CALLS,
    limits::CALLS,
    locks::CALLS,
    machine::CALLS,
    memfd::CALLS,
    memory::CALLS,
    mqueue::CALLS,
    names::CALLS,
    open::CALLS,
    pipe::CALLS,
    poll::CALLS,
    prctl::CALLS,
    process::CALLS,
    remote::CALLS,
    scheduling::CALLS,
    seccomp::CALLS,
    signal::CALLS,
    socket::CALLS,
    socket_messages::CALLS,
    splice::CALLS,
    stat::CALLS,
    sysv::CALLS,
    timers::CALLS,
    read_write::CALLS,
    wait::CALLS,
    xattr::CALLS,
];
