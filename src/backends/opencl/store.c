// A file is a Header, then for each record its key, its size and its bytes.
#include "backends/opencl/store.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char MAGIC[16] = "ablegate gpu 1\n";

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

// These return what went wrong, or NULL.

static const char *read_records(Store *store, FILE *file, uint64_t file_size) {
    Header header;
    if (!fread(&header, sizeof header, 1, file) || memcmp(header.magic, MAGIC, sizeof MAGIC) != 0)
        return "it is not in ablegate's format";
    if (header.identity != store->identity) return "it is for another option, version, device or driver";
    uint64_t checksum = store->identity, head[2];
    while (fread(head, sizeof head, 1, file) && head[1] <= file_size) {
        Record *record = add_record(store, head[0], head[1]);
        if (!record) return strerror(ENOMEM);
        if (!fread(record->bytes, record->size, 1, file)) break;
        checksum = hash_record(checksum, record);
    }
    return checksum == header.checksum ? NULL : "it is truncated or damaged";
}

static const char *read_file(Store *store) {
    struct stat status;
    if (stat(store->path, &status)) return errno == ENOENT && store->writable ? NULL : strerror(errno);
    if (!S_ISREG(status.st_mode)) return "it is not a regular file";
    FILE *file = fopen(store->path, "rbe");
    if (!file) return strerror(errno);
    const char *fault = read_records(store, file, (uint64_t)status.st_size);
    fclose(file);
    return fault;
}

static bool write_records(const Store *store, FILE *file) {
    Header header = {.identity = store->identity, .checksum = store->identity};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    if (fseek(file, sizeof header, SEEK_SET)) return false;
    for (const Record *record = store->records; record; record = record->next) {
        if (store_find(store, record->key) != record) continue;
        header.checksum = hash_record(header.checksum, record);
        fwrite(&record->key, RECORD_HEAD, 1, file);
        fwrite(record->bytes, record->size, 1, file);
    }
    return !fseek(file, 0, SEEK_SET) && fwrite(&header, sizeof header, 1, file) && !ferror(file);
}

// A reader sees the old file or the new one, never a part.
static const char *replace_file(const Store *store) {
    struct stat status;
    if (!stat(store->path, &status) && !S_ISREG(status.st_mode)) return "it is not a regular file";
    char *draft = NULL;
    if (asprintf(&draft, "%s.%d.%p", store->path, (int)getpid(), (const void *)store) < 0)
        return strerror(ENOMEM);
    FILE *file = fopen(draft, "wbxe");
    const bool written = file && write_records(store, file);
    const bool done = file && !fclose(file) && written && !rename(draft, store->path);
    const char *fault = done ? NULL : strerror(errno);
    if (file && !done) unlink(draft);
    free(draft);
    return fault;
}

void store_load(Store *store) {
    const char *fault = *store->path ? read_file(store) : NULL;
    if (!fault) return;
    store->records = NULL;
    log_message(store->log_level, LOG_WARNING, "ignored '%s': %s", store->path, fault);
}

void store_save(Store *store) {
    const char *fault = *store->path && store->writable && store->changed ? replace_file(store) : NULL;
    store->changed = false;
    if (fault) log_message(store->log_level, LOG_WARNING, "cannot write '%s': %s", store->path, fault);
}
