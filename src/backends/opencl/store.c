// The records' part of a cache file is a Header, then for each record its key, its size and its bytes.
#include "backends/opencl/store.h"

#include "base/cache_file.h"

#include <errno.h>
#include <string.h>

static const char MAGIC[16] = RECORDS_FAMILY "1\n";

typedef struct {
    char magic[sizeof MAGIC];
    uint64_t identity;
    uint64_t checksum; // of the records: a driver may crash on a damaged binary
} Header;

enum { RECORD_HEAD = 2 * sizeof(uint64_t) };

// FNV-1a.
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

static uint64_t hash_record(uint64_t hash, const Record *record) {
    return hash_bytes(hash_bytes(hash, &record->key, RECORD_HEAD), record->bytes, record->size);
}

const Record *store_find(const Store *store, uint64_t key) {
    const Record *record = store->records;
    while (record && record->key != key) record = record->next;
    return record;
}

static Record *add_record(Store *store, uint64_t key, size_t size) {
    Record *record = arena_alloc(&store->arena, 1, sizeof *record + size);
    if (!record) return NULL;
    *record = (Record){store->records, key, size};
    return store->records = record;
}

void store_add(Store *store, uint64_t key, const void *bytes, size_t size) {
    Record *record = add_record(store, key, size);
    if (record) memcpy(record->bytes, bytes, size);
    store->changed = true;
}

// Returns what went wrong, or NULL.
static const char *read_records(Store *store, Span part) {
    Header header;
    if (part.size < sizeof header || memcmp(part.start, MAGIC, sizeof MAGIC) != 0)
        return "it is not in ablegate's format";
    memcpy(&header, part.start, sizeof header);
    if (header.identity != store->identity) return "it is for another option, device or driver";
    uint64_t checksum = store->identity, head[2];
    for (size_t at = sizeof header; part.size - at >= sizeof head; at += sizeof head + head[1]) {
        memcpy(head, part.start + at, sizeof head);
        if (head[1] > part.size - at - sizeof head) break;
        Record *record = add_record(store, head[0], head[1]);
        if (!record) return strerror(ENOMEM);
        memcpy(record->bytes, part.start + at + sizeof head, record->size);
        checksum = hash_record(checksum, record);
    }
    return checksum == header.checksum ? NULL : "it is truncated or damaged";
}

void store_load(Store *store) {
    if (!*store->path) return;
    CacheFile file;
    const char *fault = cache_file_map(&file, store->path, store->writable);
    if (file.parts[CACHE_RECORDS].size) fault = read_records(store, file.parts[CACHE_RECORDS]);
    cache_file_unmap(&file);
    if (!fault) return;
    store->records = NULL;
    log_message(store->log_level, LOG_WARNING, "ignored '%s': %s", store->path, fault);
}

static bool is_hidden(const Store *store, const Record *record) {
    return store_find(store, record->key) != record;
}

static void write_records(const void *context, FILE *file) {
    const Store *store = context;
    Header header = {.identity = store->identity, .checksum = store->identity};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    for (const Record *record = store->records; record; record = record->next)
        if (!is_hidden(store, record)) header.checksum = hash_record(header.checksum, record);
    fwrite(&header, sizeof header, 1, file);
    for (const Record *record = store->records; record; record = record->next) {
        if (is_hidden(store, record)) continue;
        fwrite(&record->key, RECORD_HEAD, 1, file);
        fwrite(record->bytes, record->size, 1, file);
    }
}

void store_save(Store *store) {
    if (!*store->path || !store->writable || !store->changed) return;
    store->changed = false;
    size_t size = sizeof(Header);
    for (const Record *record = store->records; record; record = record->next)
        if (!is_hidden(store, record)) size += RECORD_HEAD + record->size;
    const char *fault = cache_file_replace(store->path, CACHE_RECORDS, size, write_records, store);
    if (fault) log_message(store->log_level, LOG_WARNING, "cannot write '%s': %s", store->path, fault);
}
