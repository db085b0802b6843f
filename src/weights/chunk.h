// Memory for weights. Packing is mostly page faults, so a set's new weights lie end to end in a chunk, on
// huge pages if there are enough of them. Its size is a guess: the unused end is given back, and a full chunk
// is followed by another.
#pragma once

#include <stddef.h>

typedef struct Chunk Chunk;

// Zeroed room at the end of `*filling`, which is replaced if it is full or NULL. NULL if out of memory.
char *chunk_take(Chunk **filling, size_t room, size_t expected);
// No more will be taken. Accepts NULL.
void chunk_close(Chunk *chunk);
// Any thread may call it, once for each taking. The chunk is freed when it is closed and all is given back.
void chunk_give_back(Chunk *chunk, char *start, size_t room);
