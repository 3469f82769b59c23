//! The system calls that the bridge makes, as safe functions.
//!
//! Each signature below follows the call's manual page, except that a slice or a [`Span`] stands for
//! two arguments, its address and its length.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::ptr;

use libos_base::abi::fs::{AtFlags, Fd, OpenFlags, ResolveFlags, Stat};
use libos_base::abi::poll::Events;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result, nr};
use linux_raw_sys::{general as linux, ioctl, net};

use crate::Kernel;
use crate::memory::Span;

macro_rules! syscalls {
    ($($name:ident $(= $call:ident)? ($($arg:ident: $type:ty),*);)*) => {
        /// What every [`Kernel`] offers.
        pub trait Syscalls: Kernel {
            $(
                #[inline]
                fn $name(&self, $($arg: $type),*) -> Result<u64> {
                    let registers = Registers::default();
                    $(let registers = $arg.pass(registers);)*
                    let number = syscalls!(@number $name $($call)?);
                    // SAFETY: by its type, each pointer is to memory that suits the call.
                    Errno::check(unsafe { self.call(number, registers.values) })
                }
            )*
        }
    };
    (@number $name:ident) => { nr::$name };
    (@number $name:ident $call:ident) => { nr::$call };
}

syscalls! {
    read(fd: Fd, buffer: Span);
    readv(fd: Fd, buffers: &[Span]);
    pread64(fd: Fd, buffer: Span, offset: u64);
    preadv(fd: Fd, buffers: &[Span], offset: u64);
    write(fd: Fd, buffer: Span);
    writev(fd: Fd, buffers: &[Span]);
    pwrite64(fd: Fd, buffer: Span, offset: u64);
    pwritev(fd: Fd, buffers: &[Span], offset: u64);
    lseek(fd: Fd, offset: i64, whence: u32);
    getdents64(fd: Fd, buffer: &mut [u8]);

    close(fd: Fd);
    dup3(old: Fd, new: Fd, flags: OpenFlags);
    duplicate = fcntl(fd: Fd, command: Fixed<{ linux::F_DUPFD }>, lowest: Fd);
    duplicate_closing = fcntl(fd: Fd, command: Fixed<{ linux::F_DUPFD_CLOEXEC }>, lowest: Fd);
    get_flags = fcntl(fd: Fd, command: Fixed<{ linux::F_GETFL }>);
    set_flags = fcntl(fd: Fd, command: Fixed<{ linux::F_SETFL }>, flags: OpenFlags);
    get_terminal = ioctl(fd: Fd, request: Fixed<{ ioctl::TCGETS }>, settings: &mut Termios);
    get_unread = ioctl(fd: Fd, request: Fixed<{ ioctl::FIONREAD }>, count: &mut u32);

    fstat(fd: Fd, stat: &mut Stat);
    fsync(fd: Fd);
    fdatasync(fd: Fd);
    ftruncate(fd: Fd, size: u64);
    fallocate(fd: Fd, mode: u32, offset: u64, len: u64);
    fadvise64(fd: Fd, offset: u64, len: u64, advice: u32);

    openat(directory: Fd, path: &CStr, flags: OpenFlags);
    openat2(directory: Fd, path: &CStr, how: &OpenHow, size: Fixed<{ size_of::<OpenHow>() as u32 }>);
    faccessat(directory: Fd, path: &CStr, mode: u32);
    newfstatat(directory: Fd, path: &CStr, stat: &mut Stat, flags: AtFlags);
    utimensat(directory: Fd, path: Option<&CStr>, times: &[Timespec; 2], flags: AtFlags);
    readlinkat(directory: Fd, path: &CStr, buffer: Span);
    mkdirat(directory: Fd, path: &CStr, mode: u32);
    unlinkat(directory: Fd, path: &CStr, flags: AtFlags);
    symlinkat(target: &CStr, directory: Fd, path: &CStr);
    linkat(old_directory: Fd, old: &CStr, new_directory: Fd, new: &CStr, flags: AtFlags);
    renameat(old_directory: Fd, old: &CStr, new_directory: Fd, new: &CStr);

    socket(family: u32, kind: u32, protocol: u32);
    set_reuse_address = setsockopt(
        fd: Fd,
        level: Fixed<{ net::SOL_SOCKET }>,
        option: Fixed<{ net::SO_REUSEADDR }>,
        on: &u32,
        len: Fixed<4>
    );
    bind(fd: Fd, address: &[u8]);
    connect(fd: Fd, address: &[u8]);
    listen(fd: Fd, backlog: u32);
    accept4(fd: Fd, address: Fixed<0>, len: Fixed<0>, flags: OpenFlags);
    recvmsg(fd: Fd, message: &mut Message<'_>, flags: u32);
    sendmsg(fd: Fd, message: &Message<'_>, flags: u32);
    shutdown(fd: Fd, how: u32);
    get_socket_type = getsockopt(
        fd: Fd,
        level: Fixed<{ net::SOL_SOCKET }>,
        option: Fixed<{ net::SO_TYPE }>,
        kind: &mut u32,
        len: &mut SizeOfInt
    );
    get_socket_error = getsockopt(
        fd: Fd,
        level: Fixed<{ net::SOL_SOCKET }>,
        option: Fixed<{ net::SO_ERROR }>,
        error: &mut u32,
        len: &mut SizeOfInt
    );

    ppoll(fds: &mut [PollFd], timeout: Option<&mut Timespec>);
    clock_gettime(clock: u32, time: &mut Timespec);
    clock_getres(clock: u32, resolution: &mut Timespec);
    getrandom(buffer: Span, flags: u32);
    sched_yield();
    getpid();
    kill(process: u64, signal: u32);
}

impl<K: Kernel> Syscalls for K {}

/// An argument that can have only one value, since another would change what the rest mean.
pub struct Fixed<const VALUE: u32>;

/// A `socklen_t` for an option that is an `int`.
#[repr(transparent)]
pub struct SizeOfInt(u32);

impl Default for SizeOfInt {
    fn default() -> Self {
        Self(4)
    }
}

/// Room for a `struct termios`.
pub type Termios = [u32; 9];

/// `struct open_how`
#[repr(C)]
pub struct OpenHow {
    flags: u64,
    mode: u64,
    resolve: u64,
}

impl OpenHow {
    /// A file that this creates gets every permission but execute, less the umask.
    pub fn new(flags: OpenFlags, resolve: ResolveFlags) -> Self {
        let mode = if flags.contains(OpenFlags::CREAT) { 0o666 } else { 0 };
        Self { flags: flags.bits().into(), mode, resolve: resolve.bits().into() }
    }

    pub fn parts(&self) -> (OpenFlags, ResolveFlags) {
        let (flags, resolve) = (self.flags as u32, self.resolve as u32);
        (OpenFlags::from_bits_retain(flags), ResolveFlags::from_bits_retain(resolve))
    }
}

/// The family of `address`, and its `sockaddr_in` or `sockaddr_in6`.
pub fn socket_name(address: SocketAddr) -> (u32, Vec<u8>) {
    // What follows the family and the port.
    let (family, rest) = match address.ip() {
        IpAddr::V4(ip) => (net::AF_INET, [&ip.octets()[..], &[0; 8]].concat()),
        IpAddr::V6(ip) => (net::AF_INET6, [&[0; 4], &ip.octets()[..], &[0; 4]].concat()),
    };
    (family, [&(family as u16).to_le_bytes(), &address.port().to_be_bytes(), &rest[..]].concat())
}

/// `struct pollfd`
#[repr(C)]
pub struct PollFd {
    pub fd: Fd,
    pub wanted: Events,
    pub ready: Events,
}

impl PollFd {
    pub fn new(fd: Fd, wanted: Events) -> Self {
        Self { fd, wanted, ready: Events::empty() }
    }
}

/// `struct msghdr`, with no address and no control data.
#[repr(C)]
pub struct Message<'a> {
    name: [usize; 2],
    buffers: *const Span,
    count: usize,
    control: [usize; 2],
    pub flags: u32,
    borrow: PhantomData<&'a [Span]>,
}

impl<'a> Message<'a> {
    pub fn new(buffers: &'a [Span]) -> Self {
        Self {
            name: [0; 2],
            buffers: buffers.as_ptr(),
            count: buffers.len(),
            control: [0; 2],
            flags: 0,
            borrow: PhantomData,
        }
    }
}

/// A call's arguments so far. The rest stay zero.
#[derive(Default)]
struct Registers {
    values: [usize; 6],
    used: usize,
}

impl Registers {
    #[inline(always)]
    fn with(mut self, value: usize) -> Self {
        self.values[self.used] = value;
        self.used += 1;
        self
    }
}

/// A value that goes into the next registers.
trait Argument {
    fn pass(self, registers: Registers) -> Registers;
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty => |$value:pat_param| $($word:expr),+;)*) => {$(
        impl<$($generics)*> Argument for $type {
            #[inline(always)]
            fn pass(self, registers: Registers) -> Registers {
                let $value = self;
                registers$(.with($word as usize))+
            }
        }
    )*};
}

arguments! {
    [] u32 => |value| value;
    [] u64 => |value| value;
    [] i64 => |value| value;
    [] Fd => |fd| fd.0;
    [] OpenFlags => |flags| flags.bits();
    [] AtFlags => |flags| flags.bits();
    [const VALUE: u32] Fixed<VALUE> => |_| VALUE;
    [] Span => |span| span.start(), span.len();
    [] &CStr => |string| string.as_ptr();
    [] Option<&CStr> => |string| string.map_or(ptr::null(), CStr::as_ptr);
    [T] &T => |value| ptr::from_ref(value);
    [T] &mut T => |value| ptr::from_mut(value);
    [T] Option<&mut T> => |value| value.map_or(ptr::null_mut(), ptr::from_mut);
    [T] &[T] => |slice| slice.as_ptr(), slice.len();
    [T] &mut [T] => |slice| slice.as_mut_ptr(), slice.len();
}
