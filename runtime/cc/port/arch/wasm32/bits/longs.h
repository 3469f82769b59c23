/* An array of a call's arguments, each converted to long. A cast of each would split an argument
   that has a comma between braces. */
#pragma once

/* clang-format off */
#define __AS_LONGS(...) \
    _Pragma("clang diagnostic push") \
    _Pragma("clang diagnostic ignored \"-Wint-conversion\"") \
    (__extension__ (long[7]){__VA_ARGS__}) \
    _Pragma("clang diagnostic pop")
