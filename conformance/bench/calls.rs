//! Common system calls in a writable host directory, from one thread and from two.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::sync::LazyLock;
use std::{fs, io, thread};

use crate::contender::Contender::{self, Clathra, Gvisor, HostChecks, Linux, NoNamespaces};
use crate::contender::Grant;
use crate::rows::{Table, Unit, row};
use crate::stage::{CLEAN_ENVIRONMENT, Result, Stage, figure_of};

macro_rules! calls {
    ($($name:literal: $description:literal,)*) => {
        &[$(row($name, $description, |stage, contender| time(stage, contender, $name, 1))),*]
    };
}

pub const CALLS: Table = Table {
    title: "Common calls",
    unit: Unit::Comparable,
    contenders: &[Linux, Clathra, NoNamespaces, HostChecks, Gvisor],
    rows: calls! {
        "deep": "stat of a file, 4 deep",
        "missing": "stat of a missing file, 4 deep",
        "stat-each": "stat of each of 2,000 files",
        "open-each": "open + close of each of them",
        "opendir": "open + close of a directory",
        "access": "access",
        "readlink": "readlink",
        "list-few": "listing 2 entries",
        "list": "listing 2,000 entries",
        "readdir": "the first entry of 50,000",
        "create": "create + unlink",
        "mkdir": "mkdir + rmdir",
        "symlink": "symlink + unlink",
        "link": "link + unlink",
        "rename": "rename, and back",
        "chmod": "chmod",
        "fchown": "fchown",
        "futimens": "futimens",
        "xattr": "flistxattr",
        "flock": "flock + unlock",
        "setlk": "F_SETLK + unlock",
        "fstat": "fstat",
        "fstatfs": "fstatfs",
        "pwrite": "4 KiB pwrite",
        "append": "100 bytes with O_APPEND",
        "truncate": "ftruncate",
        "map-file": "mmap of a file, a read, munmap",
        "map-zeros": "anonymous mmap, a write, munmap",
        "proc": "reading /proc/self/stat",
        "new-pipe": "pipe + close",
        "epoll": "eventfd through epoll",
        "thread": "starting and joining a thread",
        "connect": "connect to the host, a byte, close",
        "udp": "sendto the host, and its answer",
    },
};

pub const THREADS: Table = Table {
    title: "Two threads at once, against one",
    unit: Unit::Factor,
    contenders: &[Linux, Clathra, NoNamespaces],
    rows: &[
        row("2-deep", "stat of a file, 4 deep", |it, by| slowdown(it, by, "deep")),
        row("2-open", "open + close of 2,000 files", |it, by| slowdown(it, by, "open-each")),
        row("2-chmod", "chmod", |it, by| slowdown(it, by, "chmod")),
        row("2-pwrite", "4 KiB pwrite", |it, by| slowdown(it, by, "pwrite")),
        row("2-pipe", "pipe + close", |it, by| slowdown(it, by, "new-pipe")),
        row("2-epoll", "eventfd through epoll", |it, by| slowdown(it, by, "epoll")),
    ],
};

fn slowdown(stage: &Stage, contender: Contender, operation: &str) -> Result<f64> {
    Ok(time(stage, contender, operation, 2)? / time(stage, contender, operation, 1)?)
}

fn time(stage: &Stage, contender: Contender, operation: &str, threads: u32) -> Result<f64> {
    static PEER: LazyLock<io::Result<u16>> = LazyLock::new(start_echo_servers);
    let port = *PEER.as_ref().map_err(ToString::to_string)?;
    let mut command = contender.linux(stage, Grant::Peer(port));
    command.args(CLEAN_ENVIRONMENT).arg(format!("PEER_PORT={port}"));
    let figure = figure_of(command.args(["./common", operation, &threads.to_string()]));
    for entry in fs::read_dir(stage.path(""))? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"scratch")
            && entry.file_type()?.is_dir()
        {
            fs::remove_dir_all(entry.path())?;
        }
    }
    figure
}

/// Sends back one byte for each connection or datagram to the port that it returns.
fn start_echo_servers() -> io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let socket = UdpSocket::bind(address)?;
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let _ = connection.read_exact(&mut [0]).and_then(|()| connection.write_all(&[0]));
        }
    });
    thread::spawn(move || {
        while let Ok((_, sender)) = socket.recv_from(&mut [0]) {
            let _ = socket.send_to(&[0], sender);
        }
    });
    Ok(address.port())
}
