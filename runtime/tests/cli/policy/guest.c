// Tries one act, and exits with 0, or with 100 and the error's number.
//
//     guest read|write PATH
//     guest listen|connect PORT
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int ok(long result) {
    if (result == -1)
        exit(100 + errno);
    return result;
}

int main(int count, char **arguments) {
    if (count != 3)
        return 1;
    const char *act = arguments[1], *object = arguments[2];
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(atoi(object)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    char byte = 0;
    if (strcmp(act, "read") == 0) {
        ok(read(ok(open(object, O_RDONLY)), &byte, 1));
    } else if (strcmp(act, "write") == 0) {
        ok(write(ok(open(object, O_WRONLY | O_CREAT, 0644)), &byte, 1));
    } else if (strcmp(act, "listen") == 0) {
        int fd = ok(socket(AF_INET, SOCK_STREAM, 0));
        ok(bind(fd, (void *)&address, sizeof address));
        ok(listen(fd, 1));
    } else {
        ok(connect(ok(socket(AF_INET, SOCK_STREAM, 0)), (void *)&address, sizeof address));
    }
    return 0;
}
