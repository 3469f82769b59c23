// Seeded randomness for the guests of these tests.
#pragma once

#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(state, array) ((array)[below(state, COUNT(array))])

// SplitMix64, for which any seed is as good as another.
static inline uint64_t next(uint64_t *state) {
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static inline uint64_t below(uint64_t *state, uint64_t bound) {
    return next(state) % bound;
}
