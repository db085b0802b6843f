// A Header, an entry for each weight, and then the weights.
#include "weights/file.h"

#include "base/digest.h"
#include "base/maths.h"
#include "base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[16] = WEIGHTS_FAMILY "1\n";

typedef struct {
    WeightsStart start;
    char kernels[24];
    uint64_t count;
    uint64_t checksum; // of the rest of the header, and the entries
} Header;

typedef struct FileEntry {
    uint64_t key, offset, size, checksum;
} FileEntry;

size_t weight_room(size_t size) {
    return (size_t)round_up((int64_t)size + WEIGHT_SLACK, BUFFER_ALIGNMENT);
}

static uint64_t directory_checksum(const Header *header, const FileEntry *entries) {
    return digest_bytes(digest_bytes(0, header, offsetof(Header, checksum)), entries,
                        header->count * sizeof *entries);
}

static bool read_directory(WeightFile *file, const char *kernels, Error *error) {
    const Span part = file->cache.parts[CACHE_WEIGHTS];
    if (!part.size) return true;
    const Header *header = (const Header *)part.start;
    if (memcmp(header->start.magic, MAGIC, sizeof MAGIC) != 0)
        return FAIL(error, "it is damaged, or in the format of a later version");
    const FileEntry *entries = (const FileEntry *)(header + 1);
    if (part.size < sizeof *header || header->count > (part.size - sizeof *header) / sizeof *entries ||
        header->checksum != directory_checksum(header, entries))
        return FAIL(error, "it is truncated or damaged");
    if (strncmp(header->kernels, kernels, sizeof header->kernels) != 0)
        return FAIL(error, "it is for another processor or instruction set: %.*s, not %s",
                    (int)sizeof header->kernels, header->kernels, kernels);
    file->entries = entries;
    file->count = header->count;
    return true;
}

bool weight_file_open(WeightFile *file, const char *path, const char *kernels, bool may_be_absent,
                      Error *error) {
    const char *fault = cache_file_map(&file->cache, path, may_be_absent);
    const bool opened = fault ? FAIL(error, "%s", fault) : read_directory(file, kernels, error);
    if (!file->count) weight_file_close(file);
    return opened;
}

void weight_file_close(WeightFile *file) {
    cache_file_unmap(&file->cache);
    *file = (WeightFile){0};
}

// Both a Weight and a FileEntry start with their key.
static int compare_keys(const void *first, const void *second) {
    const uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

const void *weight_file_find(const WeightFile *file, uint64_t key, size_t size, const char **fault) {
    const Span part = file->cache.parts[CACHE_WEIGHTS];
    const FileEntry *entry = bsearch(&key, file->entries, file->count, sizeof *entry, compare_keys);
    *fault = "it is stale, or for another model, other shapes or other options";
    if (!entry) return NULL;
    *fault = "it is damaged";
    if (entry->size != size || entry->offset % BUFFER_ALIGNMENT || entry->offset > part.size ||
        weight_room(size) > part.size - entry->offset)
        return NULL;
    const char *data = part.start + entry->offset;
    return digest_bytes(key, data, weight_room(size)) == entry->checksum ? data : NULL;
}

typedef struct {
    Header header;
    FileEntry *entries; // and zeros up to the first weight
    size_t entries_size;
    const Weight *weights;
} Draft;

static void write_draft(const void *context, FILE *file) {
    const Draft *draft = context;
    fwrite(&draft->header, sizeof draft->header, 1, file);
    fwrite(draft->entries, draft->entries_size, 1, file);
    for (const Weight *weight = draft->weights; weight < draft->weights + draft->header.count; weight++)
        fwrite(weight->data, weight_room(weight->size), 1, file);
}

const char *weight_file_save(const char *path, const char *kernels, Weight *weights, size_t count) {
    Draft draft = {
        .header.count = count, .entries_size = weight_room(count * sizeof(FileEntry)), .weights = weights};
    draft.entries = calloc(1, draft.entries_size);
    if (!draft.entries) return strerror(ENOMEM);
    qsort(weights, count, sizeof *weights, compare_keys);
    Header *header = &draft.header;
    memcpy(header->start.magic, MAGIC, sizeof MAGIC);
    snprintf(header->kernels, sizeof header->kernels, "%s", kernels);
    header->start.size = sizeof *header + draft.entries_size;
    for (size_t i = 0; i < count; i++) {
        const size_t room = weight_room(weights[i].size);
        draft.entries[i] = (FileEntry){weights[i].key, header->start.size, weights[i].size,
                                       digest_bytes(weights[i].key, weights[i].data, room)};
        header->start.size += room;
    }
    header->checksum = directory_checksum(header, draft.entries);
    const char *fault = cache_file_replace(path, CACHE_WEIGHTS, header->start.size, write_draft, &draft);
    free(draft.entries);
    return fault;
}

_Static_assert(sizeof(Header) == BUFFER_ALIGNMENT, "what follows the header is aligned");
