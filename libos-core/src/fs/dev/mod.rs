//! `/dev`, and the devices that a node anywhere can stand for. None of them is the host's.

mod attestation;
mod memory;
mod node;

use alloc::boxed::Box;
use alloc::sync::Arc;

pub use attestation::{ROOT as ATTESTATION, ReportInputs};
pub use memory::ENTROPY_BITS;
use memory::MemoryDevice;
pub use node::DeviceNode;

use super::synthetic::{Entry, Tree};
use super::{FileOps, Inode};
use crate::Kernel;
use crate::abi::fs::{FileKind, OpenFlags};
use crate::abi::{Errno, Result};
use crate::checkpoint::split;
use crate::pal::machine;
use crate::process::Task;

/// A device number, as `makedev` packs it.
pub const fn device_number(major: u32, minor: u32) -> u64 {
    (major as u64) << 8 | (minor as u64 & 0xff) | (minor as u64 >> 8) << 20
}

/// The major and minor parts of a device number.
pub const fn split_device_number(number: u64) -> (u32, u32) {
    let major = (number >> 8) & 0xfff | (number >> 32) & 0xffff_f000;
    (major as u32, (number & 0xff | (number >> 12) & 0xffff_ff00) as u32)
}

const NULL: u64 = device_number(1, 3);
const ZERO: u64 = device_number(1, 5);
const FULL: u64 = device_number(1, 7);
const RANDOM: u64 = device_number(1, 8);
const URANDOM: u64 = device_number(1, 9);
const TTY: u64 = device_number(5, 0);
pub const CONSOLE: u64 = device_number(5, 1);
const PTMX: u64 = device_number(5, 2);
/// These two are of the numbers that Linux keeps for local use.
const MOVE: u64 = device_number(10, 240);
const SPAWN: u64 = device_number(10, 241);
/// The major number of `/dev/pts/N`.
pub const PTS_MAJOR: u32 = 136;

pub(super) static ROOT: Entry<u32> = Entry::directory(
    "dev",
    &[
        Entry::foreign("null", |_, _| public(NULL)),
        Entry::foreign("zero", |_, _| public(ZERO)),
        Entry::foreign("full", |_, _| public(FULL)),
        Entry::foreign("random", |_, _| public(RANDOM)),
        Entry::foreign("urandom", |_, _| public(URANDOM)),
        Entry::foreign("tty", |_, _| public(TTY)),
        Entry::foreign("console", |task, _| Some(task.kernel.terminals.console()?.node())),
        Entry::foreign("ptmx", |_, _| public(PTMX)),
        Entry::foreign("pts", |task, _| Some(Tree::Pts.root(&task.kernel, &PTS))),
        Entry::foreign("attestation", |task, _| attestation::root(task)),
        Entry::directory(
            "clathra",
            &[
                Entry::foreign("move", |_, _| machine().migration().and(public(MOVE))),
                Entry::foreign("spawn", |_, _| machine().migration().and(public(SPAWN))),
            ],
        ),
        Entry::symlink("fd", "/proc/self/fd"),
        Entry::symlink("stdin", "/proc/self/fd/0"),
        Entry::symlink("stdout", "/proc/self/fd/1"),
        Entry::symlink("stderr", "/proc/self/fd/2"),
        Entry::directory("shm", &[]),
    ],
)
.mode(0o755);

pub(super) static PTS: Entry<u32> = Entry::directory(
    "pts",
    &[
        Entry::foreign("ptmx", |_, _| public(PTMX)),
        Entry::foreign("", |task, index| Some(task.kernel.terminals.pty(index)?.node()))
            .numbered(|task, _| Ok(task.kernel.terminals.ptys()), |_, _, index| Some(index)),
    ],
)
.mode(0o755);

pub fn root(kernel: &Arc<Kernel>) -> Arc<dyn Inode> {
    Tree::Dev.root(kernel, &ROOT)
}

fn public(number: u64) -> Option<Arc<dyn Inode>> {
    Some(DeviceNode::public(number))
}

/// Opens the device that a node of this `kind` and number stands for.
pub fn open_device(
    task: &Task,
    kind: FileKind,
    rdev: u64,
    flags: OpenFlags,
) -> Result<Box<dyn FileOps>> {
    if kind != FileKind::CharDevice {
        return Err(Errno::NXIO);
    }
    let terminals = &task.kernel.terminals;
    let terminal = match (rdev, split_device_number(rdev)) {
        (NULL, _) => return Ok(Box::new(MemoryDevice::Null)),
        (ZERO, _) => return Ok(Box::new(MemoryDevice::Zero)),
        (FULL, _) => return Ok(Box::new(MemoryDevice::Full)),
        (RANDOM | URANDOM, _) => return Ok(Box::new(MemoryDevice::Random)),
        (MOVE, _) => return Ok(Box::new(split::Move)),
        (SPAWN, _) => return Ok(Box::<split::Spawn>::default()),
        (PTMX, _) => return crate::tty::open_master(task),
        (TTY, _) => terminals.controlling(&task.process).map(|control| control.terminal),
        (CONSOLE, _) => terminals.console(),
        (_, (PTS_MAJOR, index)) => terminals.pty(index),
        _ => None,
    };
    terminal.ok_or(Errno::NXIO)?.open(task, flags)
}
