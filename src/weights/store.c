#include "weights/store.h"

#include "base/lock.h"
#include "base/maths.h"
#include "base/system.h"
#include "weights/chunk.h"
#include "weights/file.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { BUCKETS = 1024, RELEASE_EVERY = 1 << 20, WORTH_RELEASING = 256 << 10 };

typedef struct Entry {
    struct Entry *next;
    Weight weight;
    Chunk *chunk; // NULL if it lies in the file
    int holders;
} Entry;

struct WeightStore {
    const Options *options;
    const char *kernels;
    WeightFile file; // as it was at the start
    atomic_bool has_warned;
    bool saves;

    // Under the shared lock, which is not held while a weight is filled or written:
    Entry *buckets[BUCKETS];
    size_t bytes;           // of all the entries
    _Atomic size_t unsaved; // of those that came since the file was written
    bool has_saved;
};

struct WeightSet {
    WeightStore *store;
    atomic_int users;
    Entry **entries;
    size_t count, capacity;

    Chunk *filling;
    size_t expected;
    const char *source; // in the part of the model that was read last
    size_t read;        // bytes, since pages were given back
    Mapping mapping;    // that held `source` then
};

static void warn_once(WeightStore *store, const char *what, const char *fault) {
    if (!atomic_exchange(&store->has_warned, true))
        log_message(store->options->log_level, LOG_WARNING, "ignored %s'%s': %s", what,
                    store->options->cache_file, fault);
}

WeightStore *weight_store_create(const Options *options, const char *kernels) {
    WeightStore *store = calloc(1, sizeof *store);
    if (!store) return NULL;
    store->options = options;
    store->kernels = kernels;
    if (!kernels || !*options->cache_file) return store;
    store->saves = options->saves_cache;
    Error error;
    if (!weight_file_open(&store->file, options->cache_file, kernels, store->saves, &error))
        warn_once(store, "", error.text);
    return store;
}

void weight_store_destroy(WeightStore *store) {
    if (store) weight_file_close(&store->file);
    free(store);
}

// The link that points to the entry, or the null one where it belongs.
static Entry **find(WeightStore *store, const Weight *weight) {
    Entry **link = &store->buckets[weight->key % BUCKETS];
    while (*link && ((*link)->weight.key != weight->key || (*link)->weight.size != weight->size))
        link = &(*link)->next;
    return link;
}

static void free_entry(Entry *entry) {
    if (entry->chunk)
        chunk_give_back(entry->chunk, (char *)entry->weight.data, weight_room(entry->weight.size));
    free(entry);
}

WeightSet *weight_set_create(WeightStore *store) {
    WeightSet *set = malloc(sizeof *set);
    if (set) *set = (WeightSet){.store = store, .users = 1};
    return set;
}

WeightSet *weight_set_retain(WeightSet *set) {
    set->users++;
    return set;
}

void weight_set_release(WeightSet *set) {
    if (!set || atomic_fetch_sub(&set->users, 1) > 1) return;
    chunk_close(set->filling);
    size_t unheld = 0;
    shared_lock();
    for (size_t i = 0; i < set->count; i++) {
        Entry *entry = set->entries[i];
        if (--entry->holders) continue;
        *find(set->store, &entry->weight) = entry->next;
        set->store->bytes -= entry->weight.size;
        set->entries[unheld++] = entry;
    }
    shared_unlock();
    while (unheld) free_entry(set->entries[--unheld]);
    free(set->entries);
    free(set);
}

static bool reserve_hold(WeightSet *set) {
    if (set->count < set->capacity) return true;
    const size_t capacity = MAX(2 * set->capacity, 32);
    Entry **entries = realloc(set->entries, capacity * sizeof(Entry *));
    if (!entries) return false;
    set->entries = entries;
    set->capacity = capacity;
    return true;
}

// Holds the store's entry for the weight. If it has none, it takes `made`, which may be NULL.
static Entry *hold(WeightSet *set, const Weight *weight, Entry *made) {
    WeightStore *store = set->store;
    shared_lock();
    Entry **link = find(store, weight);
    if (!*link && made) {
        *link = made;
        store->bytes += weight->size;
        if (store->saves && (made->chunk || store->has_saved)) store->unsaved += weight->size;
    }
    Entry *entry = *link;
    if (entry) entry->holders++;
    shared_unlock();
    if (entry) set->entries[set->count++] = entry;
    return entry;
}

static Entry *make_entry(WeightSet *set, Weight weight, WeightFill fill, const void *context) {
    WeightStore *store = set->store;
    Entry *entry = malloc(sizeof *entry);
    if (!entry) return NULL;
    const char *fault = NULL;
    if (store->file.count) weight.data = weight_file_find(&store->file, weight.key, weight.size, &fault);
    *entry = (Entry){.weight = weight};
    if (weight.data) return entry;
    if (fault) warn_once(store, "weights in ", fault);

    char *data = chunk_take(&set->filling, weight_room(weight.size), set->expected);
    entry->weight.data = data;
    entry->chunk = set->filling;
    if (data && fill(context, data)) return entry;
    free_entry(entry);
    return NULL;
}

const void *weight_set_get(WeightSet *set, uint64_t key, size_t size, WeightFill fill, const void *context) {
    if (size > PTRDIFF_MAX / 4 || !reserve_hold(set)) return NULL;
    const Weight weight = {key, .size = size};
    const Entry *entry = hold(set, &weight, NULL);
    if (entry) return entry->weight.data;
    Entry *made = make_entry(set, weight, fill, context);
    if (!made) return NULL;
    entry = hold(set, &weight, made);
    if (entry != made) free_entry(made); // another thread was faster
    return entry->weight.data;
}

void weight_set_expect(WeightSet *set, size_t size) {
    set->expected = size;
}

// The pages stay in the system's file cache, and come back when they are read. The system maps neighbours
// along with each page, so the whole mapping goes.
static void release_source(WeightSet *set) {
    if ((uintptr_t)set->source - (uintptr_t)set->mapping.start >= set->mapping.size)
        set->mapping = find_mapping(set->source);
    if (set->mapping.is_read_only_file) drop_pages(set->mapping.start, set->mapping.size);
    set->read = 0;
}

void weight_set_will_read(WeightSet *set, const void *source, size_t size) {
    if (set->read >= RELEASE_EVERY) release_source(set);
    if (size >= set->read / 8) set->source = source; // a small constant may not be the file's
    set->read += size;
}

void weight_set_finish(WeightSet *set) {
    chunk_close(set->filling);
    set->filling = NULL;
    if (set->read >= WORTH_RELEASING || set->mapping.size) release_source(set);
}

// Holds every weight of the store, which then counts as saved.
static bool hold_all(WeightSet *set) {
    WeightStore *store = set->store;
    bool held = true;
    shared_lock();
    for (int i = 0; i < BUCKETS; i++) {
        for (Entry *entry = store->buckets[i]; entry && held; entry = entry->next) {
            held = reserve_hold(set);
            if (held) (set->entries[set->count++] = entry)->holders++;
        }
    }
    store->unsaved = 0;
    store->has_saved = true;
    shared_unlock();
    return held;
}

static bool has_grown(WeightStore *store) {
    shared_lock();
    const bool grown = store->unsaved >= store->bytes / 3;
    shared_unlock();
    return grown;
}

void weight_store_save(WeightStore *store, SaveWhen when) {
    if (!store->unsaved || (when == SAVE_IF_GROWN && !has_grown(store))) return;
    WeightSet *all = weight_set_create(store);
    Weight *weights = all && hold_all(all) ? calloc(all->count + 1, sizeof *weights) : NULL;
    const char *path = store->options->cache_file, *fault = weights ? NULL : "out of memory";
    for (size_t i = 0; weights && i < all->count; i++) weights[i] = all->entries[i]->weight;
    if (weights && all->count) fault = weight_file_save(path, store->kernels, weights, all->count);
    if (fault) log_message(store->options->log_level, LOG_WARNING, "cannot write '%s': %s", path, fault);
    free(weights);
    weight_set_release(all);
}
