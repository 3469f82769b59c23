// The third tier: SQLite, with a thousand rows in memory. It answers with one value.
#include "bench.h"

// Declared here, since SQLite's source is fetched only when the benchmark runs.
typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *, sqlite3 **);
int sqlite3_exec(sqlite3 *, const char *, int (*)(void *, int, char **, char **), void *, char **);

#define ITEMS                                                                                      \
    "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT, sold INTEGER);"                        \
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)"               \
    "INSERT INTO items SELECT i, 'item ' || i, 0 FROM n"

static int keep(void *answer, int count, char **values, char **names) {
    (void)names;
    return count != 1 || snprintf(answer, MESSAGE, "%s", values[0]) < 0;
}

void database(const char *request, char *answer) {
    static sqlite3 *connection;
    if (!connection) {
        SURELY(sqlite3_open(":memory:", &connection) == 0);
        SURELY(sqlite3_exec(connection, ITEMS, NULL, NULL, NULL) == 0);
    }
    *answer = 0;
    SURELY(sqlite3_exec(connection, request, keep, answer, NULL) == 0);
}
