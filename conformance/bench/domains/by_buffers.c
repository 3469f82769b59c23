// Joins the tiers as domains. SERVES is the tier that this module holds, and ASKS the next one.
#include "bench.h"

#ifdef SERVES
CLATHRA_EXPORT("serve") void serve(clathra_buffer from, clathra_buffer to) {
    char request[MESSAGE], answer[MESSAGE];
    int64_t size = clathra_buffer_size(from);
    SURELY(size > 0 && size <= MESSAGE && clathra_buffer_read(from, 0, request, size) == 0);
    SERVES(request, answer);
    SURELY(clathra_buffer_write(to, 0, answer, strlen(answer) + 1) == 0);
}
#endif

#ifdef ASKS
#define QUOTED(word) #word
#define NAME(tier) QUOTED(tier)
#define JOINED(first, second) first##second
#define ASK(tier) JOINED(ask_, tier)

CLATHRA_IMPORT(NAME(ASKS), "serve") void next_tier(clathra_buffer from, clathra_buffer to);

void ASK(ASKS)(const char *request, char *answer) {
    next_tier(clathra_buffer_new(request, strlen(request) + 1, CLATHRA_READ),
              clathra_buffer_new(answer, MESSAGE, CLATHRA_WRITE));
    SURELY(clathra_last_fault() == 0);
}
#endif
