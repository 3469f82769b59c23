// Work that is all loads, stores and short loops: a Shell sort of the same 10,000 numbers each
// time.
#include "bench.h"

enum { COUNT = 10000 };

CLATHRA_EXPORT("sort") int sort(void) {
    static unsigned numbers[COUNT];
    for (unsigned i = 0; i < COUNT; i++)
        numbers[i] = i * 7919 % COUNT;
    for (int gap = COUNT / 2; gap > 0; gap /= 2) {
        for (int i = gap; i < COUNT; i++) {
            unsigned number = numbers[i];
            int place = i;
            for (; place >= gap && numbers[place - gap] > number; place -= gap)
                numbers[place] = numbers[place - gap];
            numbers[place] = number;
        }
    }
    return numbers[COUNT / 2];
}
