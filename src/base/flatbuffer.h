// Reads FlatBuffers tables without a schema, checking every offset.
//
// Whatever is absent reads as its default: NULL, an empty vector, or a table without fields. So does whatever
// is out of bounds, which also marks the buffer as broken. Read what you need, then check `broken` once.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uintptr_t begin, end;
    bool broken;
} FlatBuffer;

typedef struct {
    FlatBuffer *buffer;
    const uint8_t *data; // NULL if absent
} FlatTable;

typedef struct {
    FlatBuffer *buffer;
    const uint8_t *data; // aligned to 4 bytes
    uint32_t count;
} FlatVector;

// Both set up `buffer`, which must outlive what is read from it. The second is for a table that comes with no
// length, so that its offsets can only be trusted; it accepts NULL.
FlatTable flat_root(FlatBuffer *buffer, const void *data, size_t size);
FlatTable flat_trusted(FlatBuffer *buffer, const void *table);

// The `size` bytes of a field, with any alignment.
const void *flat_field(FlatTable table, int id, size_t size);
// An integer of 1, 2, 4 or 8 bytes.
uint64_t flat_unsigned(FlatTable table, int id, size_t size, uint64_t fallback);
int64_t flat_signed(FlatTable table, int id, size_t size, int64_t fallback);
const char *flat_string(FlatTable table, int id);
FlatTable flat_table(FlatTable table, int id);
FlatVector flat_vector(FlatTable table, int id, size_t element_size);
// One of a vector of tables, whose elements have 4 bytes.
FlatTable flat_element(FlatVector tables, uint32_t index);
