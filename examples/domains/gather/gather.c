// The trusted caller. Each folder gets a fresh instance of the application, which sees only that.
#include <clathra.h>
#include <ctype.h>
#include <glob.h>
#include <stdio.h>

int main(void) {
    clathra_function tally = clathra_find("app", "tally", "l:i");
    glob_t folders;
    if (tally < 0 || glob("/folders/*", 0, NULL, &folders) != 0)
        return 1;
    long total = 0;
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        const char *folder = folders.gl_pathv[i];
        if (clathra_renew("app", folder) != 0)
            return 1;
        char report[80] = "";
        clathra_value value = {.i64 = clathra_buffer_new(report, sizeof report - 1, CLATHRA_WRITE)};
        int status = clathra_call(tally, &value);
        for (char *letter = report; *letter; letter++)
            *letter = isprint((unsigned char)*letter) ? *letter : '?';
        printf("%s: %s\n", folder, status == 0 ? report : "failed");
        total += value.i32;
    }
    printf("%ld words in all\n", total);
    return 0;
}
