// Packing is mostly page faults, so a plan's new packs lie end to end in one chunk, on huge pages if there
// are enough of them. Its size is a guess: the unused end is given back, and a full chunk is followed by
// another.
#include "backends/packs.h"

#include "backends/backend.h"
#include "base/maths.h"
#include "base/system.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    BUCKETS = 1024,
    WORTH_RELEASING = 512 << 10,
    WORTH_A_HUGE_PAGE = 384 << 10, // clearing one takes about as long as faulting in this much in small pages
};

typedef struct PackChunk {
    char *memory;
    size_t size, used;
    int users; // packs, and the set that is filling it
} PackChunk;

typedef struct {
    const Constant *constant;
    Shape shape; // views of a constant share it
    uint64_t layout;
    size_t bytes;
    PackFill fill;
} PackKey;

typedef struct Pack {
    struct Pack *next;
    PackKey key;
    PackChunk *chunk;
    void *data;
    int holders;
} Pack;

typedef struct PackHold {
    struct PackHold *next;
    Pack *pack;
} PackHold;

struct PackCache {
    pthread_mutex_t mutex;
    Pack *buckets[BUCKETS];
};

PackCache *pack_cache_create(void) {
    PackCache *cache = calloc(1, sizeof *cache);
    if (cache) pthread_mutex_init(&cache->mutex, NULL);
    return cache;
}

void pack_cache_destroy(PackCache *cache) {
    if (cache) pthread_mutex_destroy(&cache->mutex);
    free(cache);
}

static bool same_key(const PackKey *a, const PackKey *b) {
    return a->constant == b->constant && a->layout == b->layout && a->bytes == b->bytes &&
           a->fill == b->fill && shape_equal(&a->shape, &b->shape);
}

// The link that points to the pack, or the null one where it belongs.
static Pack **find(PackCache *cache, const PackKey *key) {
    const uint64_t hash = ((uintptr_t)key->constant + key->layout) * UINT64_C(0x9e3779b97f4a7c15);
    Pack **link = &cache->buckets[(hash >> 32) % BUCKETS];
    while (*link && !same_key(&(*link)->key, key)) link = &(*link)->next;
    return link;
}

static void leave_chunk(PackChunk *chunk) {
    if (--chunk->users) return;
    buffer_free(chunk->memory, chunk->size);
    free(chunk);
}

static void stop_filling(PackSet *set) {
    PackChunk *chunk = set->filling;
    if (!chunk) return;
    chunk->size = buffer_shrink(chunk->memory, chunk->size, chunk->used + SCRATCH_SLACK);
    leave_chunk(chunk);
    set->filling = NULL;
}

static bool make_room(PackSet *set, size_t bytes) {
    if (set->filling && set->filling->size - set->filling->used >= bytes) return true;
    stop_filling(set);
    const size_t wanted = MAX(bytes, set->expected);
    // Mapped memory costs nothing until it is touched, so be generous.
    const size_t size = wanted < WORTH_A_HUGE_PAGE
                            ? HUGE_PAGE / 2
                            : (size_t)round_up((int64_t)(wanted + wanted / 2), HUGE_PAGE);
    PackChunk *chunk = malloc(sizeof *chunk);
    char *memory = chunk ? buffer_alloc(size) : NULL;
    if (!memory) {
        free(chunk);
        return false;
    }
    *chunk = (PackChunk){.memory = memory, .size = size, .users = 1};
    set->filling = chunk;
    return true;
}

static size_t pack_size(size_t bytes) {
    return (size_t)round_up((int64_t)bytes + SCRATCH_SLACK, BUFFER_ALIGNMENT);
}

static Pack *make_pack(PackSet *set, const PackKey *key, const void *context) {
    if (key->bytes > PTRDIFF_MAX / 4 || !make_room(set, pack_size(key->bytes))) return NULL;
    Pack *pack = malloc(sizeof *pack);
    if (!pack) return NULL;
    PackChunk *chunk = set->filling;
    *pack = (Pack){.key = *key, .chunk = chunk, .data = chunk->memory + chunk->used};
    chunk->used += pack_size(key->bytes);
    chunk->users++;
    key->fill(context, pack->data);
    set->packed += key->bytes;
    if (!set->largest || key->constant->count > set->largest->count) set->largest = key->constant;
    return pack;
}

const void *planner_pack(Planner *planner, const Tensor *weights, uint64_t layout, size_t bytes,
                         PackFill fill, const void *context) {
    PackSet *set = planner->packs;
    const PackKey key = {weights->constant, weights->shape, layout, bytes, fill};
    PackHold *hold = ARENA_NEW(planner->arena, PackHold, 1);
    Pack *pack = NULL;
    if (hold && budget_charge(planner->arena->budget, bytes)) {
        pthread_mutex_lock(&set->cache->mutex);
        Pack **link = find(set->cache, &key);
        if (!*link) *link = make_pack(set, &key, context);
        pack = *link;
        if (pack) pack->holders++;
        pthread_mutex_unlock(&set->cache->mutex);
    }
    if (!pack) {
        error_out_of_memory(planner->error);
        return NULL;
    }
    *hold = (PackHold){set->holds, pack};
    set->holds = hold;
    return pack->data;
}

void pack_set_finish(PackSet *set) {
    pthread_mutex_lock(&set->cache->mutex);
    stop_filling(set);
    pthread_mutex_unlock(&set->cache->mutex);
    if (set->packed >= WORTH_RELEASING) release_file_pages(set->largest->stored);
}

void pack_set_release(PackSet *set) {
    pthread_mutex_lock(&set->cache->mutex);
    stop_filling(set);
    for (const PackHold *hold = set->holds; hold; hold = hold->next) {
        Pack *pack = hold->pack;
        if (--pack->holders) continue;
        *find(set->cache, &pack->key) = pack->next;
        leave_chunk(pack->chunk);
        free(pack);
    }
    set->holds = NULL;
    pthread_mutex_unlock(&set->cache->mutex);
}

bool planner_keep(Planner *planner, Tensor *tensor) {
    if (!tensor || !tensor->constant) return true;
    const bool expands = !tensor->data && !constant_is_plain(tensor);
    if (expands && !budget_charge(planner->arena->budget, tensor_bytes(tensor)))
        return OUT_OF_MEMORY(planner->error);
    tensor->data = (void *)constant_data(tensor);
    return tensor->data || OUT_OF_MEMORY(planner->error);
}
