// Prints those of some codes that the kernel serves: `codes ioctl|fcntl|prctl CODE...`.

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static char zeros[4096];

// These errors are how an unknown code, or one that is refused to everybody, is turned away.
static int is_served(long result) {
    return result != -1 || (errno != ENOTTY && errno != EINVAL && errno != EPERM && errno != EIO);
}

static int on_some_file(long call, unsigned code) {
    int ends[2], master = posix_openpt(O_RDWR | O_NOCTTY), served = 0;
    if (unlockpt(master) || pipe(ends)) {
        abort();
    }
    int files[] = {open(ptsname(master), O_RDWR),
                   master,
                   ends[0],
                   socket(AF_INET, SOCK_STREAM, 0),
                   open("/dev/urandom", O_RDONLY),
                   open("/tmp", O_RDONLY),
                   memfd_create("file", MFD_ALLOW_SEALING)};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        long arguments[] = {(long)memset(zeros, 0, sizeof zeros), 0, SIGINT};
        for (size_t j = 0; j < 3; j++) {
            served |= is_served(syscall(call, files[i], code, arguments[j]));
        }
    }
    return served;
}

static int as_option(unsigned code) {
    long arguments[] = {0, 2, 1};
    for (size_t i = 0; i < 3; i++) {
        if (syscall(SYS_prctl, code, arguments[i], 0L, 0L, 0L) != -1 || errno != EINVAL) {
            return 1;
        }
    }
    return 0;
}

int main(int count, char **words) {
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    // Each terminal that is opened then becomes the controlling one.
    setsid();
    long call = strcmp(words[1], "ioctl") ? SYS_fcntl : SYS_ioctl;
    for (int i = 2; i < count; i++) {
        unsigned code = strtoul(words[i], NULL, 10);
        if (strcmp(words[1], "prctl") ? on_some_file(call, code) : as_option(code)) {
            printf("%u\n", code);
        }
        close_range(3, ~0U, 0);
    }
}
