//! System calls: thin handlers, grouped by subject, and the table that finds them.
//!
//! A handler has its call's name and takes typed arguments. It checks them, calls one subsystem and
//! copies out. Each module lists its handlers with [`calls!`], and those lists drive dispatch,
//! `--trace` and the compatibility page.

#[macro_use]
mod table;
#[macro_use]
mod argument;
mod trace;

pub use table::dispatch;

/// Declares the modules that hold handlers, and gathers their lists.
macro_rules! subjects {
    ($($module:ident,)*) => {
        $(mod $module;)*
        const SUBJECTS: &[&[table::Call]] = &[$($module::CALLS),*];
    };
}

subjects! {
    exec,
    futex,
    memory,
    process,
    signal,
    wait,
    attributes,
    clocks,
    credentials,
    descriptors,
    directory,
    epoll,
    event,
    inotify,
    limits,
    locks,
    machine,
    memfd,
    mqueue,
    names,
    open,
    pipe,
    poll,
    prctl,
    scheduling,
    socket,
    socket_messages,
    splice,
    stat,
    sysv,
    timers,
    transfer,
    xattr,
}
