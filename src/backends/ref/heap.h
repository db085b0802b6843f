// A binary heap of positions, for taking the best few of many without sorting them all.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// The root is the entry with the highest key, and among those the lowest index.
typedef struct {
    int64_t key;
    int32_t index;
} HeapEntry;

// An integer that orders as the float does.
static inline int64_t float_key(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

static inline bool heap_before(HeapEntry a, HeapEntry b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.index < b.index));
}

// Puts `entry` in the place of the one at `at`, or further down.
static inline void heap_replace(HeapEntry *heap, int64_t count, int64_t at, HeapEntry entry) {
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap_before(heap[child + 1], heap[child]);
        if (!heap_before(heap[child], entry)) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static inline void heap_build(HeapEntry *heap, int64_t count) {
    for (int64_t at = count / 2 - 1; at >= 0; at--) heap_replace(heap, count, at, heap[at]);
}

// Leaves count - 1 entries.
static inline HeapEntry heap_pop(HeapEntry *heap, int64_t count) {
    const HeapEntry root = heap[0];
    heap_replace(heap, count - 1, 0, heap[count - 1]);
    return root;
}
