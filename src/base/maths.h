// Small integer helpers.
#pragma once

#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
// These evaluate their arguments twice.
#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((a) < (b) ? (b) : (a))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)

// For a >= 0 and b > 0.
static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return divide_up(a, b) * b;
}
