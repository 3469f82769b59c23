// The first tier: it makes a request, and checks the page that comes back.
#include "../guests/timing.h"
#include "bench.h"

static void request(void) {
    static unsigned count;
    char text[MESSAGE], page[MESSAGE], expected[32];
    unsigned item = count++ * 7919 % 1000 + 1;
    snprintf(text, sizeof text, "GET /buy/%u HTTP/1.1\r\n\r\n", item);
    ask_logic(text, page);
    snprintf(expected, sizeof expected, "<h1>item %u</h1>", item);
    SURELY(strstr(page, expected));
}

// The first request starts the other tiers.
static const struct operation operations[] = {{"request", request, request, REPEATEDLY}, {0}};

int main(void) {
    return report(operations, "request");
}
