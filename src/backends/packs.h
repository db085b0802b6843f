// The runtime's side of planner_pack: a cache that a program owns, and the set of packs that one plan holds.
#pragma once

#include "base/memory.h"

#include <stddef.h>

typedef struct PackCache PackCache;

typedef struct PackSet {
    PackCache *cache;
    size_t expected;                // a guess at the bytes that the plan will pack
    struct PackHold *holds;         // in the planner's arena
    struct PackChunk *filling;      // where its next new pack goes
    size_t packed;                  // bytes of new packs
    const struct Constant *largest; // that they were made from
} PackSet;

PackCache *pack_cache_create(void);
// Every set must have been released.
void pack_cache_destroy(PackCache *cache);

// Gives back the room that was reserved for more packs, and the pages of the model that were read to make
// them.
void pack_set_finish(PackSet *set);
// Frees the packs that no other plan holds.
void pack_set_release(PackSet *set);
