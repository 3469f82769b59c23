// A library of which a program uses only some. It is never run.

#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/swap.h>
#include <unistd.h>

__attribute__((constructor)) static void at_start(void) {
    acct(0);
}

static int chosen(void) {
    return syncfs(0);
}
static void *pick(void) {
    return chosen;
}
int picked(void) __attribute__((ifunc("pick")));

int old_version(void) {
    return swapon("", 0);
}
int new_version(void) {
    return vhangup();
}
__asm__(".symver old_version, versioned@OLD; .symver new_version, versioned@@NEW");

static void hooked(void) {
    chroot("/");
}
void (*hook)(void) = hooked;

static int used(void) {
    return swapoff("");
}
static int unused(void) {
    return umount("/");
}
static int (*const used_table[])(void) = {getpid, getpid, getppid, used};
static int (*const unused_table[])(void) = {getpid, getpid, getppid, unused};
int by_table(int index) {
    return used_table[index]();
}
int by_other_table(int index) {
    return unused_table[index]();
}

int never_called(void) {
    return reboot(0);
}
