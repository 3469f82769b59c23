// Times SQLite, in memory.
#include "../guests/timing.h"

// Declared here, since SQLite's source is fetched only when the benchmark runs.
typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *, sqlite3 **);
int sqlite3_exec(sqlite3 *, const char *, int (*)(void *, int, char **, char **), void *, char **);
int sqlite3_close(sqlite3 *);

static const char WORK[] =
    "CREATE TABLE t AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 20000)"
    "    SELECT n, printf('%x', n * 2654435761 % 1000003) AS name FROM c;"
    "CREATE INDEX by_name ON t(name);"
    "SELECT count(*) FROM t a JOIN t b USING (name) WHERE a.name LIKE '%a%';"
    "SELECT substr(name, 1, 2), sum(n) FROM t GROUP BY 1 ORDER BY 2;"
    "UPDATE t SET name = upper(name) WHERE n % 3 = 0;";

static void work(void) {
    sqlite3 *connection;
    MUST(sqlite3_open(":memory:", &connection) == 0);
    MUST(sqlite3_exec(connection, WORK, NULL, NULL, NULL) == 0);
    MUST(sqlite3_close(connection) == 0);
}

int main(void) {
    return report((struct operation[]){{"work", NULL, work, REPEATEDLY}, {0}}, "work");
}
