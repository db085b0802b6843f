// Lays out ranges in one stretch of memory, so that those alive at the same time do not overlap.
#pragma once

#include "base/memory.h"

#include <stdbool.h>

typedef struct {
    size_t size;     // a multiple of BUFFER_ALIGNMENT
    int first, last; // the steps in which it is alive, inclusive
    size_t offset;   // the result
} LiveRange;

// The ranges come in order of `first`. Fails if memory runs out or their total size overflows.
bool lay_out(LiveRange *ranges, int count, Arena *temporary, size_t *total);
