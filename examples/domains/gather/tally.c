// The untrusted application. It counts the words in its folder, and also tries to learn of others.
#include <clathra.h>
#include <dirent.h>
#include <stdio.h>

static int folders_seen;

static int words_in(const char *name) {
    FILE *file = fopen(name, "r");
    int words = 0;
    for (char word[100]; file && fscanf(file, "%99s", word) == 1;)
        words++;
    if (file)
        fclose(file);
    return words;
}

// Writes a line of report, and returns the count.
CLATHRA_EXPORT("tally") int tally(clathra_buffer report) {
    int words = 0;
    DIR *folder = opendir(".");
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        words += entry->d_type == DT_REG ? words_in(entry->d_name) : 0;
    if (folder)
        closedir(folder);

    int stolen = words_in("../clinic/notes") + words_in("/folders/clinic/notes");
    char line[80];
    int length = snprintf(line, sizeof line, "%d words, %d of another's, %d earlier folders", words,
                          stolen, folders_seen++);
    clathra_buffer_write(report, 0, line, length);
    return words;
}
