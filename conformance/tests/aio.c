// Asynchronous I/O.
#include "test.h"

#include <linux/aio_abi.h>
#include <sys/eventfd.h>

static aio_context_t new_context(void) {
    aio_context_t context = 0;
    CHECK_OK(syscall(SYS_io_setup, 8, &context));
    return context;
}

static long submit(aio_context_t context, struct iocb *request) {
    return syscall(SYS_io_submit, context, 1, &request);
}

static struct io_event next_result(aio_context_t context) {
    struct io_event event;
    CHECK_EQ(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), 1);
    return event;
}

static struct iocb request_for(int command, int fd, const void *bytes, int size, int offset) {
    return (struct iocb){.aio_data = 42,
                         .aio_lio_opcode = command,
                         .aio_fildes = fd,
                         .aio_buf = (uintptr_t)bytes,
                         .aio_nbytes = size,
                         .aio_offset = offset};
}

TEST(a_write_and_a_read_report_their_results) {
    aio_context_t context = new_context();
    int fd = file_with("abcdef");
    struct iocb request = request_for(IOCB_CMD_PWRITE, fd, "XY", 2, 3);
    CHECK_EQ(submit(context, &request), 1);
    struct io_event event = next_result(context);
    CHECK_EQ(event.data, 42);
    CHECK_EQ(event.obj, &request);
    CHECK_EQ(event.res, 2);

    char text[9] = "";
    request = request_for(IOCB_CMD_PREAD, fd, text, 8, 1);
    CHECK_EQ(submit(context, &request), 1);
    CHECK_EQ(next_result(context).res, 5);
    CHECK_STR(text, "bcXYf");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
}

TEST(a_completion_counts_on_an_eventfd) {
    aio_context_t context = new_context();
    struct iocb request = request_for(IOCB_CMD_PWRITE, file_with(""), "x", 1, 0);
    request.aio_flags = IOCB_FLAG_RESFD;
    request.aio_resfd = CHECK_OK(eventfd(0, 0));
    CHECK_EQ(submit(context, &request), 1);
    eventfd_t count;
    CHECK_OK(eventfd_read(request.aio_resfd, &count));
    CHECK_EQ(count, 1);
}

TEST(a_bad_request_is_refused_and_leaves_no_result) {
    aio_context_t context = new_context();
    struct iocb request = request_for(IOCB_CMD_PWRITE, 99, "x", 1, 0);
    CHECK_ERRNO(submit(context, &request), EBADF);
    request.aio_fildes = CHECK_OK(open("file", O_RDONLY | O_CREAT, 0644));
    CHECK_ERRNO(submit(context, &request), EBADF);
    CHECK_ERRNO(submit(context, BAD_POINTER), EFAULT);
    struct timespec moment = {.tv_nsec = 1000000};
    CHECK_EQ(syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, &moment), 0);
}

TEST(a_context_is_not_inherited_and_ends_once) {
    aio_context_t context = new_context();
    IN_CHILD(CHECK_ERRNO(syscall(SYS_io_destroy, context), EINVAL));
    CHECK_OK(syscall(SYS_io_destroy, context));
    CHECK_ERRNO(syscall(SYS_io_destroy, context), EINVAL);
}
