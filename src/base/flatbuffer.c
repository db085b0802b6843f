// A table starts with the signed distance back to its vtable: two sizes, then a 16-bit position for each
// field. Tables, vectors and strings are reached by forward 32-bit offsets. All is little-endian, as are our
// targets.
#include "base/flatbuffer.h"

#include <string.h>

enum { OFFSET_SIZE = 4, SLOT_SIZE = 2, VTABLE_HEADER = 2 * SLOT_SIZE };

static const uint8_t *refuse(FlatBuffer *buffer) {
    buffer->broken = true;
    return NULL;
}

// `from + distance`, if `size` bytes there lie in the buffer. `from` lies in it, or is NULL and stays so.
static const uint8_t *reach(FlatBuffer *buffer, const uint8_t *from, int64_t distance, uint64_t size) {
    if (!from) return NULL;
    const uint64_t before = (uintptr_t)from - buffer->begin, after = buffer->end - (uintptr_t)from;
    if (distance < 0 ? (uint64_t)-distance > before : (uint64_t)distance > after) return refuse(buffer);
    return size > after - (uint64_t)distance ? refuse(buffer) : from + distance;
}

static uint64_t load(const uint8_t *bytes, size_t size) {
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

// The table, vector or string that an offset names. Each begins with an aligned 32-bit word.
static const uint8_t *follow(FlatBuffer *buffer, const uint8_t *offset) {
    if (!offset) return NULL;
    const uint8_t *target = reach(buffer, offset, (int64_t)load(offset, OFFSET_SIZE), OFFSET_SIZE);
    return (uintptr_t)target % OFFSET_SIZE ? refuse(buffer) : target;
}

FlatTable flat_root(FlatBuffer *buffer, const void *data, size_t size) {
    *buffer = (FlatBuffer){.begin = (uintptr_t)data, .end = (uintptr_t)data + size, .broken = !data};
    return (FlatTable){buffer, follow(buffer, reach(buffer, data, 0, OFFSET_SIZE))};
}

FlatTable flat_trusted(FlatBuffer *buffer, const void *table) {
    *buffer = (FlatBuffer){.end = UINTPTR_MAX};
    return (FlatTable){buffer, table};
}

const void *flat_field(FlatTable table, int id, size_t size) {
    if (!table.data) return NULL;
    const int64_t back = (int32_t)load(table.data, OFFSET_SIZE),
                  slot = VTABLE_HEADER + (int64_t)SLOT_SIZE * id;
    const uint8_t *vtable = reach(table.buffer, table.data, -back, VTABLE_HEADER);
    if (!vtable || slot + SLOT_SIZE > (int64_t)load(vtable, SLOT_SIZE)) return NULL;
    const uint8_t *entry = reach(table.buffer, vtable, slot, SLOT_SIZE);
    const int64_t position = entry ? (int64_t)load(entry, SLOT_SIZE) : 0;
    return position ? reach(table.buffer, table.data, position, size) : NULL;
}

uint64_t flat_unsigned(FlatTable table, int id, size_t size, uint64_t fallback) {
    const uint8_t *field = flat_field(table, id, size);
    return field ? load(field, size) : fallback;
}

int64_t flat_signed(FlatTable table, int id, size_t size, int64_t fallback) {
    const uint8_t *field = flat_field(table, id, size);
    const uint64_t sign = UINT64_C(1) << (8 * size - 1);
    return field ? (int64_t)((load(field, size) ^ sign) - sign) : fallback;
}

FlatTable flat_table(FlatTable table, int id) {
    return (FlatTable){table.buffer, follow(table.buffer, flat_field(table, id, OFFSET_SIZE))};
}

FlatVector flat_vector(FlatTable table, int id, size_t element_size) {
    const uint8_t *length = follow(table.buffer, flat_field(table, id, OFFSET_SIZE));
    const uint64_t count = length ? load(length, OFFSET_SIZE) : 0;
    const uint8_t *data = reach(table.buffer, length, OFFSET_SIZE, count * element_size);
    return (FlatVector){table.buffer, data, data ? (uint32_t)count : 0};
}

const char *flat_string(FlatTable table, int id) {
    const FlatVector text = flat_vector(table, id, 1);
    const uint8_t *terminator = reach(table.buffer, text.data, text.count, 1);
    if (!terminator) return NULL;
    return (const char *)(*terminator ? refuse(table.buffer) : text.data);
}

FlatTable flat_element(FlatVector tables, uint32_t index) {
    if (index >= tables.count) return (FlatTable){tables.buffer, refuse(tables.buffer)};
    return (FlatTable){tables.buffer, follow(tables.buffer, tables.data + (size_t)index * OFFSET_SIZE)};
}
