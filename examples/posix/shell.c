// A little shell. Each argument is a pipeline: words with spaces between, and `|` between commands.
// A command is a path, or a name in /usr/bin. `+x FILE` makes a file executable.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 64 };

extern char **environ;

static _Noreturn void fail(const char *what) {
    perror(what);
    _exit(127);
}

static _Noreturn void become(char *command) {
    char *words[MAX_WORDS + 1] = {strtok(command, " ")};
    for (int count = 1; count < MAX_WORDS && words[count - 1]; count++)
        words[count] = strtok(NULL, " ");
    if (!words[0])
        _exit(0);
    if (strcmp(words[0], "+x") == 0 && words[1]) {
        if (chmod(words[1], 0755) < 0)
            fail(words[1]);
        _exit(0);
    }
    char path[4096];
    snprintf(path, sizeof path, "%s%s", strchr(words[0], '/') ? "" : "/usr/bin/", words[0]);
    execve(path, words, environ);
    fail(words[0]);
}

static void move(int from, int to) {
    if (from != to && (dup2(from, to) < 0 || close(from) < 0))
        fail("dup2");
}

// Returns the status of the last command.
static int run(char *pipeline) {
    int input = STDIN_FILENO;
    pid_t last = 0;
    while (pipeline) {
        char *command = strsep(&pipeline, "|");
        int ends[2] = {-1, STDOUT_FILENO};
        if ((pipeline && pipe(ends) < 0) || (last = fork()) < 0)
            fail("shell");
        if (last == 0) {
            close(ends[0]);
            move(input, STDIN_FILENO);
            move(ends[1], STDOUT_FILENO);
            become(command);
        }
        if (input != STDIN_FILENO)
            close(input);
        if (pipeline)
            close(ends[1]);
        input = ends[0];
    }

    int result = 0, status;
    for (pid_t child; (child = waitpid(-1, &status, 0)) > 0;)
        if (child == last)
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return result;
}

int main(int count, char **arguments) {
    int status = 0;
    for (int index = 1; index < count && status == 0; index++)
        status = run(arguments[index]);
    return status;
}
