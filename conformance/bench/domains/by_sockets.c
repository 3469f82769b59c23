// Joins the tiers as Linux processes. With UNISOLATED they are only functions.
#include "bench.h"

#include <sys/socket.h>
#include <unistd.h>

static int start(tier *serve) {
    int pair[2];
    SURELY(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    pid_t child = fork();
    SURELY(child >= 0);
    close(pair[child != 0]);
    if (child != 0)
        return pair[0];
    for (char request[MESSAGE], answer[MESSAGE]; read(pair[1], request, MESSAGE) > 0;) {
        serve(request, answer);
        SURELY(write(pair[1], answer, strlen(answer) + 1) > 0);
    }
    _exit(0);
}

static void ask(tier *serve, int *peer, const char *request, char *answer) {
#ifdef UNISOLATED
    return serve(request, answer);
#endif
    if (!*peer)
        *peer = start(serve);
    SURELY(write(*peer, request, strlen(request) + 1) > 0 && read(*peer, answer, MESSAGE) > 0);
}

void ask_logic(const char *request, char *answer) {
    static int peer;
    ask(logic, &peer, request, answer);
}

void ask_database(const char *request, char *answer) {
    static int peer;
    ask(database, &peer, request, answer);
}
