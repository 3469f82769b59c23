//! WALI's system call table.
//!
//! Its `long` has 64 bits, so a structure without pointers is laid out as on x86-64, and the kernel
//! can use it in place. A Linux call that has no row is `ENOSYS`.

use libos_base::abi::{Result, nr};

use super::arguments::Kind::{self, *};
use super::{
    Context, Words, ipc, jumps, mappings, messages, process, requests, signal_frame, signals,
    threads,
};

/// What a function does.
#[derive(Clone, Copy)]
pub enum Body {
    /// Makes this system call, with arguments of these kinds.
    Pass(u32, &'static [Kind]),
    Own(fn(&mut Context, Words) -> Result<u64>),
    /// Takes a flag for cancellation, which may be null, and a system call's number and arguments.
    Numbered,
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
const OFFSET: Kind = Struct(8);
const MQ_ATTR: Kind = Struct(64);
const TIMEX: Kind = Struct(208);
const SEM_OPERATIONS: Kind = Array(6);
const CAP_HEADER: Kind = Struct(8);
/// Room for the largest version, since the header could change after it was read.
const CAP_DATA: Kind = Struct(24);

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

        pub fn numbered(number: u32) -> Option<Body> {
            Some(match number {
                $(nr::$name => Body::Pass(nr::$name, &[$($kind),*]),)*
                $($(nr::$own => Body::Own($file::$own),)*)*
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
        preadv2(Int, Buffers, Size, Long, Long, Int);
        pwritev2(Int, Buffers, Size, Long, Long, Int);
        sendfile(Int, Int, OFFSET, Size);
        copy_file_range(Int, OFFSET, Int, OFFSET, Size, Int);
        splice(Int, OFFSET, Int, OFFSET, Size, Int);
        tee(Int, Int, Size, Int);
        vmsplice(Int, Buffers, Size, Int);
        lseek(Int, Long, Int);
        getdents(Int, BYTES, Size);
        getdents64(Int, BYTES, Size);

        open(Path, Int, Int);
        openat(Int, Path, Int, Int);
        openat2(Int, Path, BYTES, Size);
        creat(Path, Int);
        memfd_create(Path, Int);
        close(Int);
        close_range(Size, Size, Int);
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
        sync();
        syncfs(Int);
        sync_file_range(Int, Long, Long, Int);
        truncate(Path, Long);
        ftruncate(Int, Long);
        fallocate(Int, Int, Long, Long);
        fadvise64(Int, Long, Long, Int);
        readahead(Int, Long, Size);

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
        fchmodat2(Int, Path, Int, Int);
        chown(Path, Int, Int);
        lchown(Path, Int, Int);
        fchown(Int, Int, Int);
        fchownat(Int, Path, Int, Int, Int);
        utime(Path, TIME);
        utimes(Path, TWO_TIMES);
        futimesat(Int, Path, TWO_TIMES);
        utimensat(Int, Path, TWO_TIMES, Int);
        umask(Int);

        getxattr(Path, Path, BYTES, Size);
        lgetxattr(Path, Path, BYTES, Size);
        fgetxattr(Int, Path, BYTES, Size);
        setxattr(Path, Path, BYTES, Size, Int);
        lsetxattr(Path, Path, BYTES, Size, Int);
        fsetxattr(Int, Path, BYTES, Size, Int);
        listxattr(Path, BYTES, Size);
        llistxattr(Path, BYTES, Size);
        flistxattr(Int, BYTES, Size);
        removexattr(Path, Path);
        lremovexattr(Path, Path);
        fremovexattr(Int, Path);
        inotify_init();
        inotify_init1(Int);
        inotify_add_watch(Int, Path, Size);
        inotify_rm_watch(Int, Int);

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
        epoll_pwait2(Int, EPOLL_EVENTS, Size, TIME, Mask, Size);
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

        mq_open(Path, Int, Int, Chosen(requests::queue_attributes));
        mq_unlink(Path);
        mq_timedsend(Int, BYTES, Size, Size, TIME);
        mq_timedreceive(Int, BYTES, Size, INT, TIME);
        mq_notify(Int, QueueEvent);
        mq_getsetattr(Int, MQ_ATTR, MQ_ATTR);
        msgget(Int, Int);
        msgsnd(Int, Chosen(requests::message), Size, Int);
        msgrcv(Int, Chosen(requests::message), Size, Long, Int);
        msgctl(Int, Int, Chosen(requests::msgctl));
        semget(Int, Int, Int);
        semop(Int, SEM_OPERATIONS, Size);
        semtimedop(Int, SEM_OPERATIONS, Size, TIME);
        shmget(Int, Size, Int);
        shmctl(Int, Int, Chosen(requests::shmctl));

        execve(Path, Strings, Strings);
        execveat(Int, Path, Strings, Strings, Int);
        exit_group(Int);
        wait4(Int, INT, Int, RUSAGE);
        waitid(Int, Int, SIGINFO, Int, RUSAGE);
        getpid();
        getppid();
        gettid();
        getpgrp();
        getpgid(Int);
        setpgid(Int, Int);
        getsid(Int);
        setsid();
        pidfd_open(Int, Int);
        pidfd_getfd(Int, Int, Int);
        personality(Size);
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
        sched_setaffinity(Int, Size, Chosen(requests::cpu_set));
        sched_getparam(Int, INT);
        sched_setparam(Int, INT);
        sched_getscheduler(Int);
        sched_setscheduler(Int, Int, INT);
        sched_get_priority_max(Int);
        sched_get_priority_min(Int);
        sched_rr_get_interval(Int, TIME);
        ioprio_get(Int, Int);
        ioprio_set(Int, Int, Int);
        getcpu(INT, INT);
        membarrier(Int, Int, Int);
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
        setfsuid(Int);
        setfsgid(Int);
        capget(CAP_HEADER, CAP_DATA);
        capset(CAP_HEADER, CAP_DATA);

        kill(Int, Int);
        tkill(Int, Int);
        tgkill(Int, Int, Int);
        rt_sigqueueinfo(Int, Int, SentInfo);
        rt_tgsigqueueinfo(Int, Int, Int, SentInfo);
        pidfd_send_signal(Int, Int, SentInfo, Int);
        rt_sigprocmask(Int, Mask, Struct(8), Size);
        rt_sigpending(BYTES, Size);
        rt_sigsuspend(Mask, Size);
        rt_sigtimedwait(Mask, SIGINFO, TIME, Size);
        pause();
        alarm(Int);
        getitimer(Int, TWO_TIMES);
        setitimer(Int, TWO_TIMES, TWO_TIMES);
        timer_create(Int, Event, INT);
        timer_settime(Int, Int, TWO_TIMES, TWO_TIMES);
        timer_gettime(Int, TWO_TIMES);
        timer_getoverrun(Int);
        timer_delete(Int);

        clock_gettime(Int, TIME);
        clock_getres(Int, TIME);
        gettimeofday(TIME, TWO_INTS);
        time(Struct(8));
        clock_settime(Int, TIME);
        settimeofday(TIME, TWO_INTS);
        adjtimex(TIMEX);
        clock_adjtime(Int, TIMEX);
        nanosleep(TIME, TIME);
        clock_nanosleep(Int, Int, TIME, TIME);
        uname(UTSNAME);
        sethostname(BYTES, Size);
        setdomainname(BYTES, Size);
        sysinfo(SYSINFO);
        getrandom(BYTES, Size, Int);

        msync(BYTES, Size, Int);
        mlock(BYTES, Size);
        mlock2(BYTES, Size, Int);
        munlock(BYTES, Size);
        mincore(BYTES, Size, Chosen(requests::page_vector));
    }
    own {
        ipc::{semctl, shmat, shmdt}
        mappings::{brk, mmap, munmap, mremap, mprotect, madvise}
        messages::{sendmsg, recvmsg, sendmmsg, recvmmsg}
        process::{fork, vfork}
        signal_frame::{sigaltstack}
        signals::{rt_sigaction}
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
        "__syscall_cp_asm" => Body::Numbered,
        "setjmp" | "_setjmp" => Body::Own(|_, _| Ok(0)),
        "sigsetjmp" => Body::Own(jumps::sigsetjmp),
        "longjmp" | "_longjmp" => Body::Own(jumps::longjmp),
        _ => return None,
    })
}
