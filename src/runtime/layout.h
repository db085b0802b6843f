// Lays out blocks in one stretch of memory, so that those alive at the same time do not overlap.
#pragma once

#include "base/memory.h"

#include <stdbool.h>

typedef struct {
    size_t size;     // a multiple of BUFFER_ALIGNMENT
    int first, last; // the steps in which it is alive, inclusive
    size_t offset;   // the result
} Block;

// The blocks come in order of `first`. Fails if memory runs out or their total size overflows.
bool lay_out(Block *blocks, int count, Arena *temporary, size_t *total);
