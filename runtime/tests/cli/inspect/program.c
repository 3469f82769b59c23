// Reaches each system call and code in a different way. It is never run.

#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/swap.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

__attribute__((constructor)) static void at_start(void) {
    acct(0);
}

static int from_table(int fd) {
    return syncfs(fd);
}
int (*table[])(int) = {close, from_table};

__attribute__((cold, noinline)) static void rarely(void) {
    chroot("/system");
}

__attribute__((noipa)) static long inner(long a, long b, long c, long d, long e, long f,
                                         long number) {
    return syscall(number, a, b, c);
}

__attribute__((noipa)) static long outer(long number, long code) {
    return inner(0, code, 0, 0, 0, 0, number) + 1;
}

__attribute__((noipa)) static int lock(int waits) {
    return fcntl(0, waits ? F_SETLKW : F_SETLK, 0);
}

int main(int count, char **words) {
    switch (count) {
    case 1:
        return swapoff("/none");
    case 2:
        return table[*words[1]](0);
    case 3:
        rarely();
        return vhangup();
    case 4:
        return syscall(words[1] ? SYS_kcmp : SYS_bpf);
    case 5:
        return outer(SYS_userfaultfd, 0x4321) + outer(SYS_ioctl, 0x1234);
    case 6:
        return ioctl(0, TIOCSTI) + ioctl(0, TIOCGPTN) + tcsetattr(0, TCSAFLUSH, 0);
    case 7:
        return lock(*words[1]) + prctl(PR_SET_NAME, "name");
    default:
        printf("/proc/%d/status", count);
        return open("/dev/kvm", O_RDWR) + puts("/dev/kvm: no such device");
    }
}
