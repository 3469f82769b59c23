/* Keeps files for its users. A worker checks a password, and then moves to a sandbox that has only
 * that user's directory. So the commands need not check a path at all. */

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE 256

static int next_line(FILE *input, char line[LINE]) {
    if (!fgets(line, LINE, input))
        return 0;
    line[strcspn(line, "\r\n")] = 0;
    return 1;
}

/* The worker's memory moves with it, so it must keep no other user's password. */
static int is_known(const char *login) {
    FILE *passwords = fopen("/etc/lockers/passwords", "r");
    char line[LINE];
    int found = 0;
    if (!passwords || setvbuf(passwords, NULL, _IONBF, 0))
        return 0;
    while (!found && next_line(passwords, line)) {
        found = strcmp(line, login) == 0;
        explicit_bzero(line, sizeof line);
    }
    fclose(passwords);
    return found;
}

/* The name is made of plain letters, or it could add words to the request. */
static int confine(const char *user, int client) {
    char request[LINE + 32];
    int length = snprintf(request, sizeof request, "rw=/users/%s keep=%d\n", user, client);
    int portal = open("/dev/clathra/move", O_WRONLY);
    close(STDIN_FILENO), close(STDOUT_FILENO), close(STDERR_FILENO);
    return write(portal, request, length) == length && close(portal) == 0;
}

static void obey(char *command, int client) {
    char *verb = strsep(&command, " "), *name = strsep(&command, " "), line[LINE];
    int is_put = strcmp(verb, "put") == 0 && command;
    errno = EINVAL;
    FILE *file = name && (is_put || !strcmp(verb, "get")) ? fopen(name, is_put ? "w" : "r") : NULL;
    if (file && is_put)
        fprintf(file, "%s\n", command);
    while (file && !is_put && fgets(line, sizeof line, file))
        dprintf(client, "%s", line);
    if (!file || fclose(file))
        dprintf(client, "error: %s\n", strerror(errno));
    else if (is_put)
        dprintf(client, "stored\n");
}

static int work(int client) {
    FILE *input = fdopen(client, "r");
    char line[LINE], user[LINE];
    int is_welcome = next_line(input, line) && sscanf(line, "%[a-z]", user) == 1 &&
                     line[strlen(user)] == ' ' && is_known(line) && confine(user, client) &&
                     chdir("/users") == 0 && chdir(user) == 0;
    dprintf(client, is_welcome ? "welcome\n" : "refused\n");
    while (is_welcome && next_line(input, line))
        obey(line, client);
    return !is_welcome;
}

int main(int count, char **words) {
    struct sockaddr_in address = {
        AF_INET, htons(atoi(words[count - 1])), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) {
        perror("cannot listen");
        return 1;
    }
    signal(SIGCHLD, SIG_IGN);
    dprintf(STDOUT_FILENO, "listening on port %s\n", words[count - 1]);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (client >= 0 && fork() == 0)
            return work(client);
        close(client);
    }
}
