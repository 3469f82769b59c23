/* Waits on one connection, says how that has ended, and then copies a second to its output. */

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    struct sockaddr_in address = {AF_INET, htons(atoi(words[count - 1])), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    char line[16] = "";
    setlinebuf(stdout);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1))
        return 1;
    puts("ready");
    int first = accept(listener, NULL, NULL);
    puts("accepted");
    puts(read(first, line, 1) < 0 ? strerror(errno) : "no error");
    return read(accept(listener, NULL, NULL), line, sizeof line - 1) < 0 || fputs(line, stdout) < 0;
}
