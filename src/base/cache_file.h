// The files that save time at the next start. One holds CpuAcc's packed weights, GpuAcc's records, or the
// first followed by the second, and whoever writes one part keeps the other. docs/weights.md has the format.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef enum { CACHE_WEIGHTS, CACHE_RECORDS, CACHE_PARTS } CachePart;

// Every version of the weights' part starts so.
#define WEIGHTS_FAMILY "ablegate cpu "
#define RECORDS_FAMILY "ablegate gpu "
typedef struct {
    char magic[16]; // the family, the version and a newline
    uint64_t size;  // of the part
} WeightsStart;

typedef struct {
    const char *start;
    size_t size; // 0 if the file lacks the part
} Span;

typedef struct {
    Span whole, parts[CACHE_PARTS];
} CacheFile;

// Those that return text return what went wrong, or NULL.

// Maps the file read-only. If it `may_be_absent` and is, it has no parts. Unmap it even after a fault.
const char *cache_file_map(CacheFile *file, const char *path, bool may_be_absent);
void cache_file_unmap(CacheFile *file);

// Replaces one part with the `size` bytes that `write` gives. A reader sees the old file or the new one, and
// after a fault the old one is as it was.
const char *cache_file_replace(const char *path, CachePart part, size_t size,
                               void (*write)(const void *context, FILE *file), const void *context);
