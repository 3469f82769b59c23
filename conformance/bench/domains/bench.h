// What every guest here includes.
#include "../../../runtime/include/clathra.h"

#include <stdio.h>
#include <stdlib.h>

// A call that fails is fast, and must not be timed.
#define SURELY(condition) ((condition) ? (void)0 : (fputs(#condition "\n", stderr), abort()))

// The room for a request or an answer between tiers, with its terminator.
#define MESSAGE 1024

// A tier answers text with text.
typedef void tier(const char *request, char *answer);
tier logic, database, ask_logic, ask_database;

int tally(const char *folder);
