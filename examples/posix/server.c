// A server on loopback that forks for each client, and echoes in capitals. SIGTERM stops it.
//
// With a port as its argument it serves until then. With none it is its own client, twice.

#include <ctype.h>
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int must(int result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static void stop(int signal) {
    (void)signal;
    static const char farewell[] = "stopped\n";
    write(STDOUT_FILENO, farewell, sizeof farewell - 1);
    _exit(0);
}

static void reap(int signal) {
    (void)signal;
    int saved = errno;
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    errno = saved;
}

static _Noreturn void serve(int listener) {
    must(sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop}, NULL), "sigaction");
    must(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap}, NULL), "sigaction");
    for (;;) {
        struct sockaddr_in peer;
        int client = accept(listener, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
        if (client < 0 && errno == EINTR)
            continue;
        must(client, "accept");
        if (must(fork(), "fork") == 0) {
            char text[256];
            for (ssize_t length; (length = read(client, text, sizeof text)) > 0;) {
                for (ssize_t index = 0; index < length; index++)
                    text[index] = toupper((unsigned char)text[index]);
                must(write(client, text, length), "write");
            }
            _exit(0);
        }
        close(client);
    }
}

static void ask(const struct sockaddr_in *address, const char *line) {
    int server = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(connect(server, (const struct sockaddr *)address, sizeof *address), "connect");
    must(write(server, line, strlen(line)), "write");
    must(shutdown(server, SHUT_WR), "shutdown");
    char text[256];
    for (ssize_t length; (length = read(server, text, sizeof text)) > 0;)
        must(write(STDOUT_FILENO, text, length), "write");
    close(server);
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(count > 1 ? atoi(arguments[1]) : 0),
        .sin_addr = {htonl(INADDR_LOOPBACK)},
    };
    int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(listener, 16), "listen");
    if (count > 1)
        serve(listener);

    socklen_t length = sizeof address;
    must(getsockname(listener, (struct sockaddr *)&address, &length), "getsockname");
    pid_t server = must(fork(), "fork");
    if (server == 0)
        serve(listener);
    ask(&address, "first client\n");
    ask(&address, "second client\n");

    int status;
    must(kill(server, SIGTERM), "kill");
    must(waitpid(server, &status, 0), "waitpid");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
