//! WALI's system call table.
//!
//! Its `long` has 64 bits, so a structure without pointers is laid out as on x86-64, and the kernel
//! can use it in place. A Linux call that has no row is `ENOSYS`.

use libos_base::abi::{Result, nr};

use super::arguments::Kind::{self, *};
use super::{Context, Words, mappings, messages, process, requests, signals, threads};

/// What a function does.
#[derive(Clone, Copy)]
pub enum Body {
    /// Makes this system call, with arguments of these kinds.
    Pass(u32, &'static [Kind]),
    Own(fn(&mut Context, Words) -> Result<u64>),
    Trap(&'static str),
}

const INT: Kind = Struct(4);
const TWO_INTS: Kind = Struct(8);
const TIME: Kind = Struct(16);
const TWO_TIMES: Kind = Struct(32);
const STAT: Kind = Struct(144);
const STATFS: Kind = Struct(120);
const STATX: Kind = Struct(256);
const RLIMIT: Kind = Struct(16);
const RUSAGE: Kind = Struct(144);
const SIGINFO: Kind = Struct(128);
const SYSINFO: Kind = Struct(112);
const UTSNAME: Kind = Struct(390);
const EPOLL_EVENT: Kind = Struct(12);
const EPOLL_EVENTS: Kind = Array(12);
const POLL_FDS: Kind = Array(8);
const IDS: Kind = ArrayOfFirst(4);
const BYTES: Kind = Array(1);

macro_rules! table {
    (passed { $($name:ident($($kind:expr),*);)* } own { $($file:ident::{$($own:ident),*})* }) => {
        /// The function that is imported as `SYS_` and `name`.
        pub fn system_call(name: &str) -> Option<Body> {
            Some(match name {
                $(stringify!($name) => Body::Pass(nr::$name, &[$($kind),*]),)*
                $($(stringify!($own) => Body::Own($file::$own),)*)*
                "fadvise" => return system_call("fadvise64"),
                "fstatat" => return system_call("newfstatat"),
                _ => return None,
            })
        }
    };
}

table! {
    passed {
        read(Int, BYTES, Size);
        write(Int, BYTES, Size);
        pread64(Int, BYTES, Size, Long);
        pwrite64(Int, BYTES, Size, Long);
        readv(Int, Buffers, Size);
        writev(Int, Buffers, Size);
        preadv(Int, Buffers, Size, Long, Long);
        pwritev(Int, Buffers, Size, Long, Long);
        sendfile(Int, Int, Struct(8), Size);
        lseek(Int, Long, Int);
        getdents64(Int, BYTES, Size);

        open(Path, Int, Int);
        openat(Int, Path, Int, Int);
        memfd_create(Path, Int);
        close(Int);
        dup(Int);
        dup2(Int, Int);
        dup3(Int, Int, Int);
        pipe(TWO_INTS);
        pipe2(TWO_INTS, Int);
        fcntl(Int, Int, Chosen(requests::fcntl));
        ioctl(Int, Size, Chosen(requests::ioctl));
        flock(Int, Int);
        fsync(Int);
        fdatasync(Int);
        truncate(Path, Long);
        ftruncate(Int, Long);
        fallocate(Int, Int, Long, Long);
        fadvise64(Int, Long, Long, Int);

        stat(Path, STAT);
        lstat(Path, STAT);
        fstat(Int, STAT);
        newfstatat(Int, Path, STAT, Int);
        statx(Int, Path, Int, Int, STATX);
        statfs(Path, STATFS);
        fstatfs(Int, STATFS);
        access(Path, Int);
        faccessat(Int, Path, Int);
        faccessat2(Int, Path, Int, Int);
        chmod(Path, Int);
        fchmod(Int, Int);
        fchmodat(Int, Path, Int);
        chown(Path, Int, Int);
        lchown(Path, Int, Int);
        fchown(Int, Int, Int);
        fchownat(Int, Path, Int, Int, Int);
        utimes(Path, TWO_TIMES);
        futimesat(Int, Path, TWO_TIMES);
        utimensat(Int, Path, TWO_TIMES, Int);
        umask(Int);

        getcwd(BYTES, Size);
        chdir(Path);
        fchdir(Int);
        chroot(Path);
        mkdir(Path, Int);
        mkdirat(Int, Path, Int);
        mknod(Path, Int, Long);
        mknodat(Int, Path, Int, Long);
        rmdir(Path);
        unlink(Path);
        unlinkat(Int, Path, Int);
        rename(Path, Path);
        renameat(Int, Path, Int, Path);
        renameat2(Int, Path, Int, Path, Int);
        link(Path, Path);
        linkat(Int, Path, Int, Path, Int);
        symlink(Path, Path);
        symlinkat(Path, Int, Path);
        readlink(Path, BYTES, Size);
        readlinkat(Int, Path, BYTES, Size);

        poll(POLL_FDS, Size, Int);
        ppoll(POLL_FDS, Size, TIME, Mask, Size);
        select(Int, FdSet, FdSet, FdSet, TIME);
        pselect6(Int, FdSet, FdSet, FdSet, TIME, MaskAndSize);
        epoll_create(Int);
        epoll_create1(Int);
        epoll_ctl(Int, Int, Int, EPOLL_EVENT);
        epoll_wait(Int, EPOLL_EVENTS, Size, Int);
        epoll_pwait(Int, EPOLL_EVENTS, Size, Int, Mask, Size);
        eventfd(Int);
        eventfd2(Int, Int);
        signalfd(Int, Mask, Size);
        signalfd4(Int, Mask, Size, Int);
        timerfd_create(Int, Int);
        timerfd_settime(Int, Int, TWO_TIMES, TWO_TIMES);
        timerfd_gettime(Int, TWO_TIMES);

        socket(Int, Int, Int);
        socketpair(Int, Int, Int, TWO_INTS);
        bind(Int, BYTES, Size);
        listen(Int, Int);
        connect(Int, BYTES, Size);
        accept(Int, Room, Length);
        accept4(Int, Room, Length, Int);
        getsockname(Int, Room, Length);
        getpeername(Int, Room, Length);
        sendto(Int, BYTES, Size, Int, BYTES, Size);
        recvfrom(Int, BYTES, Size, Int, Room, Length);
        setsockopt(Int, Int, Chosen(requests::socket_option), BYTES, Size);
        getsockopt(Int, Int, Chosen(requests::socket_option), Room, Length);
        shutdown(Int, Int);

        execve(Path, Strings, Strings);
        exit_group(Int);
        wait4(Int, INT, Int, RUSAGE);
        waitid(Int, Int, SIGINFO, Int, RUSAGE);
        getpid();
        getppid();
        gettid();
        getpgid(Int);
        setpgid(Int, Int);
        getsid(Int);
        setsid();
        prctl(Int, Chosen(requests::prctl), Long, Long, Long);
        getrlimit(Int, RLIMIT);
        setrlimit(Int, RLIMIT);
        prlimit64(Int, Int, RLIMIT, RLIMIT);
        getrusage(Int, RUSAGE);
        times(Struct(32));
        getpriority(Int, Int);
        setpriority(Int, Int, Int);
        sched_yield();
        sched_getaffinity(Int, Size, Chosen(requests::cpu_set));
        futex(INT, Int, Int, Chosen(requests::futex_time), Chosen(requests::futex_other), Int);

        getuid();
        geteuid();
        getgid();
        getegid();
        setuid(Int);
        setgid(Int);
        setreuid(Int, Int);
        setregid(Int, Int);
        getresuid(INT, INT, INT);
        getresgid(INT, INT, INT);
        setresuid(Int, Int, Int);
        setresgid(Int, Int, Int);
        getgroups(Size, IDS);
        setgroups(Size, IDS);

        kill(Int, Int);
        tkill(Int, Signal);
        tgkill(Int, Int, Signal);
        rt_sigprocmask(Int, Mask, Struct(8), Size);
        rt_sigpending(BYTES, Size);
        rt_sigsuspend(Mask, Size);
        rt_sigtimedwait(Mask, SIGINFO, TIME, Size);
        pause();
        alarm(Int);
        getitimer(Int, TWO_TIMES);
        setitimer(Int, TWO_TIMES, TWO_TIMES);

        clock_gettime(Int, TIME);
        clock_getres(Int, TIME);
        gettimeofday(TIME, TWO_INTS);
        nanosleep(TIME, TIME);
        clock_nanosleep(Int, Int, TIME, TIME);
        uname(UTSNAME);
        sysinfo(SYSINFO);
        getrandom(BYTES, Size, Int);
        msync(BYTES, Size, Int);
    }
    own {
        mappings::{brk, mmap, munmap, mremap, mprotect, madvise}
        messages::{sendmsg, recvmsg}
        process::{fork}
        signals::{rt_sigaction, sigaltstack}
        threads::{exit, set_tid_address}
    }
}

/// The functions that WALI's C library imports beside system calls.
pub fn support(name: &str) -> Option<Body> {
    Some(match name {
        "__cl_get_argc" => Body::Own(process::argument_count),
        "__cl_get_argv_len" => Body::Own(process::argument_length),
        "__cl_copy_argv" => Body::Own(process::copy_argument),
        process::ENVIRONMENT_FILE => Body::Own(process::environment_file),
        "__proc_exit" => return system_call("exit_group"),
        "__wasm_thread_spawn" => Body::Own(threads::wali_thread_spawn),
        // The engine has nothing to set up or to take down.
        "__init" | "__deinit" => Body::Own(|_, _| Ok(0)),
        // Only a guest's own code can resume one of its frames, so these return once.
        "setjmp" | "sigsetjmp" => Body::Own(|_, _| Ok(0)),
        "longjmp" => Body::Trap("it called longjmp, which a host cannot do for a wasm guest"),
        _ => return None,
    })
}
