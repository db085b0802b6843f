// The packed weights in a cache file. docs/weights.md has the format.
#pragma once

#include "base/cache_file.h"
#include "base/error.h"

// Zeros that follow each weight, since a kernel may read whole vectors.
enum { WEIGHT_SLACK = 256 };

typedef struct {
    uint64_t key;
    size_t size;
    const void *data;
} Weight;

typedef struct {
    CacheFile cache;
    const struct FileEntry *entries; // in the order of their keys
    size_t count;
} WeightFile;

// The room that a weight takes among others, each of which is aligned.
size_t weight_room(size_t size);

// `kernels` names the set that the weights are packed for. After a failure the file has no weights.
bool weight_file_open(WeightFile *file, const char *path, const char *kernels, bool may_be_absent,
                      Error *error);
void weight_file_close(WeightFile *file);
// Checks the weight's bytes, and returns them. Otherwise NULL, and then `fault` says why.
const void *weight_file_find(const WeightFile *file, uint64_t key, size_t size, const char **fault);

// Sorts the weights, and writes them. Returns what went wrong, or NULL.
const char *weight_file_save(const char *path, const char *kernels, Weight *weights, size_t count);
