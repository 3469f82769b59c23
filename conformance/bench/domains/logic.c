// The second tier: three queries for each page.
#include "bench.h"

static void query(const char *format, unsigned item, char *row) {
    char sql[MESSAGE];
    snprintf(sql, sizeof sql, format, item);
    ask_database(sql, row);
}

void logic(const char *request, char *answer) {
    unsigned item;
    char name[MESSAGE], sold[MESSAGE];
    SURELY(sscanf(request, "GET /buy/%u ", &item) == 1);
    query("SELECT name FROM items WHERE id = %u", item, name);
    query("UPDATE items SET sold = sold + 1 WHERE id = %u", item, sold);
    query("SELECT sold FROM items WHERE id = %u", item, sold);
    SURELY(atoi(sold) > 0);
    snprintf(answer, MESSAGE, "HTTP/1.1 200 OK\r\n\r\n<h1>%.100s</h1>%.20s sold", name, sold);
}
