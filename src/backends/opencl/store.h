// Records kept in a file between processes: compiled programs, or tuned work-groups.
#pragma once

#include "base/log.h"
#include "base/memory.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct Record {
    struct Record *next;
    uint64_t key, size;
    unsigned char bytes[];
} Record;

typedef struct {
    const char *path;  // empty for no file
    uint64_t identity; // of the kind of record, the device and its driver
    bool writable;
    LogLevel log_level;

    Arena arena;
    Record *records;
    bool changed;
} Store;

// Continues a hash, which may start from any number.
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);

// Neither fails: a file that cannot be used or written costs only time, and a warning.
void store_load(Store *store);
void store_save(Store *store);

const Record *store_find(const Store *store, uint64_t key);
// Hides any earlier record of that key. Does nothing if out of memory.
void store_add(Store *store, uint64_t key, const void *bytes, size_t size);
