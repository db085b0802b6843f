#include "weights/chunk.h"

#include "base/maths.h"
#include "base/memory.h"
#include "base/system.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    WORTH_A_HUGE_PAGE = 384 << 10, // clearing one takes about as long as faulting in this much in small pages
    LARGEST_GUESS = 64 << 20,
};

struct Chunk {
    char *memory;
    size_t size, used;
    atomic_int users; // weights, and the set that is filling it
};

static void leave(Chunk *chunk) {
    if (atomic_fetch_sub(&chunk->users, 1) > 1) return;
    buffer_free(chunk->memory, chunk->size);
    free(chunk);
}

void chunk_close(Chunk *chunk) {
    if (!chunk) return;
    chunk->size = buffer_shrink(chunk->memory, chunk->size, chunk->used);
    leave(chunk);
}

static Chunk *chunk_create(size_t size) {
    Chunk *chunk = malloc(sizeof *chunk);
    char *memory = chunk ? buffer_alloc(size) : NULL;
    if (!memory) {
        free(chunk);
        return NULL;
    }
    *chunk = (Chunk){.memory = memory, .size = size, .users = 1};
    return chunk;
}

char *chunk_take(Chunk **filling, size_t room, size_t expected) {
    Chunk *chunk = *filling;
    if (!chunk || chunk->size - chunk->used < room) {
        chunk_close(chunk);
        // Mapped memory costs nothing until it is touched, so be generous, unless addresses are short.
        const size_t wanted = MAX(room, MIN(expected + expected / 2, LARGEST_GUESS));
        const size_t least = HUGE_PAGE / 2;
        chunk =
            chunk_create(wanted < WORTH_A_HUGE_PAGE ? least : (size_t)round_up((int64_t)wanted, HUGE_PAGE));
        if (!chunk) chunk = chunk_create(MAX(room, least));
        *filling = chunk;
        if (!chunk) return NULL;
    }
    chunk->users++;
    chunk->used += room;
    return chunk->memory + chunk->used - room;
}

void chunk_give_back(Chunk *chunk, char *start, size_t room) {
    if (chunk->users > 1 && room >= WORTH_A_HUGE_PAGE) drop_pages(start, room);
    leave(chunk);
}
