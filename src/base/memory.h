// Arenas, for things that die together, and buffers, for bulk data.
#pragma once

#include "base/error.h"

#include <stddef.h>

enum { BUFFER_ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

// An account of the memory that a model asks for. It is charged before anything is allocated.
typedef struct {
    size_t limit, used;
    bool exceeded;
} Budget;

Budget budget_of(int megabytes);
// A NULL budget allows anything.
bool budget_charge(Budget *budget, size_t bytes);
// Names the limit as the cause of a failure, if it was, and returns false.
bool budget_explain(Budget *budget, Error *error);

// Zero-initialise one to start.
typedef struct {
    struct ArenaBlock *blocks;
    Budget *budget; // pays for the blocks until they are freed; may be NULL
} Arena;

// Zeroed memory, aligned to BUFFER_ALIGNMENT from that size up. NULL if there is none or the size overflows.
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *data, size_t size);
size_t arena_size(const Arena *arena);
void arena_free(Arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))

// Zeroed and aligned. A large buffer is mapped, on huge pages where the system has them: they are several
// times cheaper to fault in, and go back to the system when freed. Pass the same size to both calls.
void *buffer_alloc(size_t size);
void buffer_free(void *buffer, size_t size);
// Gives back what it can beyond the first `needed` bytes, and returns the buffer's new size.
size_t buffer_shrink(void *buffer, size_t size, size_t needed);
