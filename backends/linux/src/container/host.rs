//! What a container runtime needs of the host, and cannot ask for in safe Rust.

use std::os::fd::AsRawFd;
use std::{fs, io, mem};

use host_os::checked;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, LinkNameSpaceType, capabilities};

/// Whether this process can make namespaces with no user namespace, and become another user.
pub fn is_privileged() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::SETUID | CapabilitySet::SETGID;
    capabilities(None).is_ok_and(|held| held.effective.contains(needed))
}

/// Copies this process, which must have one thread. Returns `None` in the copy, which if it is to
/// be `apart` is the first process of a new PID namespace.
pub fn fork(apart: bool) -> io::Result<Option<Pid>> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a process with threads cannot be copied"));
    }
    let flags = libc::SIGCHLD | if apart { libc::CLONE_NEWPID } else { 0 };
    // SAFETY: there is no other thread, which could hold a lock. A child that was reaped unseen
    // would give up its number, so `SIGCHLD` gets its default action.
    let pid = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0)
    };
    checked(pid)?;
    Ok(Pid::from_raw(pid as i32))
}

/// Closes the descriptors that this program was started with, but for the standard streams. Their
/// other ends would wait for as long as a container lasts.
pub fn close_inherited() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let numbers: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: this program opens all its own with close-on-exec, so nothing owns any other.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
    Ok(())
}

/// Moves the calling thread to a new namespace. A network gets its loopback.
pub fn make_namespace(kind: LinkNameSpaceType) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and leaves the table of descriptors as it is.
    checked(unsafe { libc::unshare(kind as i32) })?;
    if kind == LinkNameSpaceType::Network { raise_loopback() } else { Ok(()) }
}

fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid request, which outlives the call.
    Ok(checked(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request)
    })?)
}
