// Watching files.
#include "file_system.h"

#include <poll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>

static int watching(const char *path, uint32_t mask) {
    int fd = CHECK_OK(inotify_init1(IN_NONBLOCK));
    CHECK_EQ(inotify_add_watch(fd, path, mask), 1);
    return fd;
}

// The waiting records, as `what:name` with a space after each, and a slash after a directory.
static char *news(int fd) {
    static const char *const KINDS[16] = {
        "access", "modify", "attrib", "close-write", "close",   "open",    "from",     "to",
        "create", "delete", "gone",   "moved",       "unknown", "unmount", "overflow", "ignored",
    };
    _Alignas(struct inotify_event) char bytes[PAGE];
    char *text = calloc(2, PAGE), *end = text;
    ssize_t length = read(fd, bytes, sizeof bytes);
    for (char *next = bytes; next < bytes + length;) {
        struct inotify_event *record = (void *)next;
        end += sprintf(end, "%s:%s%s ", KINDS[__builtin_ctz(record->mask)],
                       record->len ? record->name : "", record->mask & IN_ISDIR ? "/" : "");
        next += sizeof *record + record->len;
    }
    return text;
}

TEST(a_directory_hears_of_its_files) {
    int fd = watching(".", IN_ALL_EVENTS);
    write_file("a", "text");
    CHECK_STR(news(fd), "create:a open:a modify:a close-write:a ");
    read_file("a");
    CHECK_STR(news(fd), "open:a access:a close:a ");
    CHECK_OK(chmod("a", 0600));
    CHECK_OK(truncate("a", 0));
    CHECK_OK(link("a", "b"));
    CHECK_OK(unlink("a"));
    CHECK_STR(news(fd), "attrib:a modify:a create:b delete:a ");
    CHECK_OK(mkdir("d", 0755));
    CHECK_OK(mkdir("d/inner", 0755));
    CHECK_OK(rmdir("d/inner"));
    CHECK_OK(rmdir("d"));
    CHECK_STR(news(fd), "create:d/ delete:d/ ");
}

TEST(a_file_is_watched_under_any_name) {
    write_file("a", "");
    int fd = watching("a", IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF);
    CHECK_OK(rename("a", "b"));
    CHECK_OK(link("b", "c"));
    CHECK_OK(truncate("c", 1));
    CHECK_OK(unlink("c"));
    CHECK_STR(news(fd), "moved: attrib: modify: attrib: ");
    CHECK_OK(unlink("b"));
    CHECK_STR(news(fd), "attrib: gone: ignored: ");
    CHECK_ERRNO(inotify_rm_watch(fd, 1), EINVAL);
}

TEST(an_open_file_is_gone_only_once_it_is_closed) {
    int file = CHECK_OK(creat("a", 0644)), fd = watching("a", IN_DELETE_SELF);
    CHECK_OK(unlink("a"));
    CHECK_STR(news(fd), "");
    CHECK_OK(close(file));
    CHECK_STR(news(fd), "gone: ignored: ");
}

TEST(a_file_that_is_replaced_is_gone) {
    write_file("a", "");
    write_file("new", "");
    int fd = watching("a", IN_DELETE_SELF);
    CHECK_OK(rename("new", "a"));
    CHECK_STR(news(fd), "gone: ignored: ");
}

TEST(the_halves_of_a_move_share_a_cookie) {
    CHECK_OK(mkdir("d", 0755));
    write_file("a", "");
    int fd = watching(".", IN_MOVE);
    CHECK_EQ(inotify_add_watch(fd, "d", IN_MOVE), 2);
    CHECK_OK(rename("a", "d/b"));

    int unread;
    CHECK_OK(ioctl(fd, FIONREAD, &unread));
    CHECK_EQ(unread, 64);
    _Alignas(struct inotify_event) char bytes[64];
    CHECK_ERRNO(read(fd, bytes, 16), EINVAL);
    CHECK_EQ(read(fd, bytes, sizeof bytes), 64);
    struct inotify_event *from = (void *)bytes, *to = (void *)(bytes + 32);
    CHECK(from->wd == 1 && from->mask == IN_MOVED_FROM && to->wd == 2 && to->mask == IN_MOVED_TO);
    CHECK(from->cookie != 0 && from->cookie == to->cookie);
}

TEST(a_mask_is_replaced_or_added_to) {
    int fd = watching(".", IN_OPEN);
    CHECK_EQ(inotify_add_watch(fd, ".", IN_CREATE), 1);
    CHECK_EQ(inotify_add_watch(fd, ".", IN_CLOSE | IN_MASK_ADD), 1);
    CHECK_ERRNO(inotify_add_watch(fd, ".", IN_OPEN | IN_MASK_CREATE), EEXIST);
    write_file("a", "");
    CHECK_OK(inotify_rm_watch(fd, 1));
    write_file("b", "");
    CHECK_STR(news(fd), "create:a close-write:a ignored: ");
}

TEST(a_one_shot_watch_ends_itself) {
    int fd = watching(".", IN_CREATE | IN_ONESHOT);
    write_file("a", "");
    write_file("b", "");
    CHECK_STR(news(fd), "create:a ignored: ");
}

TEST(repeated_news_is_told_once) {
    int file = CHECK_OK(creat("a", 0644));
    int all = watching(".", IN_MODIFY), linked = watching(".", IN_MODIFY | IN_EXCL_UNLINK);
    CHECK_OK(unlink("a"));
    for (int i = 0; i < 3; i++)
        CHECK_EQ(write(file, "x", 1), 1);
    CHECK_STR(news(all), "modify:a ");
    CHECK_STR(news(linked), "");
}

TEST(a_reader_is_woken_by_another_process) {
    int fd = CHECK_OK(inotify_init());
    CHECK_OK(inotify_add_watch(fd, ".", IN_CREATE));
    CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0), 0);
    pid_t reader = SPAWN(CHECK_STR(news(fd), "create:a "));
    wait_until_blocked(reader);
    write_file("a", "");
    CHECK_EXITS(reader, 0);
}

CLATHRA_TEST(a_full_queue_ends_with_one_overflow) {
    enum { LIMIT = 16384 };
    write_file("a", "");
    int fd = watching("a", IN_OPEN | IN_CLOSE);
    for (int i = 0; i < LIMIT / 2 + 10; i++)
        CHECK_OK(close(CHECK_OK(open("a", O_RDONLY))));
    size_t size = LIMIT * sizeof(struct inotify_event);
    CHECK_EQ(read(fd, malloc(size), size), size);
    CHECK_STR(news(fd), "overflow: ");
}

TEST(bad_arguments_are_refused) {
    write_file("a", "");
    int fd = CHECK_OK(inotify_init());
    CHECK_ERRNO(inotify_init1(1), EINVAL);
    CHECK_ERRNO(inotify_add_watch(fd, ".", 0), EINVAL);
    CHECK_ERRNO(inotify_add_watch(fd, "missing", IN_OPEN), ENOENT);
    CHECK_ERRNO(inotify_add_watch(fd, "a", IN_OPEN | IN_ONLYDIR), ENOTDIR);
    CHECK_ERRNO(inotify_add_watch(file_with(""), ".", IN_OPEN), EINVAL);
    CHECK_ERRNO(inotify_add_watch(-1, ".", IN_OPEN), EBADF);
}
