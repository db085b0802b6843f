#include "tflite/flexbuffer.h"

#include <string.h>

enum {
    FLEX_INT = 1,
    FLEX_UINT,
    FLEX_FLOAT,
    FLEX_KEY,
    FLEX_STRING,
    FLEX_MAP = 9,
    FLEX_VECTOR,
    FLEX_VECTOR_INT, // the typed vectors are in the order of their elements' kinds
    FLEX_VECTOR_KEY = 14,
    FLEX_BOOL = 26,
};

static int kind_of(FlexValue value) {
    return value.packed >> 2;
}

static size_t inner_width(FlexValue value) {
    return (size_t)1 << (value.packed & 3);
}

// Positions are unsigned, so that one before the start is out of bounds too.
static uint64_t read_bits(FlexValue value, size_t at, size_t width) {
    uint64_t bits = 0; // little-endian, as the buffer is
    if (width <= sizeof bits && at <= value.size && width <= value.size - at)
        memcpy(&bits, value.buffer + at, width);
    return bits;
}

static size_t target(FlexValue value) {
    return value.at - (size_t)read_bits(value, value.at, (size_t)value.width);
}

FlexValue flex_root(const void *buffer, size_t size) {
    FlexValue root = {.buffer = buffer, .size = buffer ? size : 0};
    root.width = (int)read_bits(root, size - 1, 1);
    root.packed = (int)read_bits(root, size - 2, 1);
    root.at = size - 2 - (size_t)root.width;
    return root;
}

bool flex_is_map(FlexValue value) {
    return kind_of(value) == FLEX_MAP && flex_length(value) > 0;
}

size_t flex_length(FlexValue vector) {
    if (kind_of(vector) < FLEX_MAP || kind_of(vector) > FLEX_VECTOR_KEY) return 0;
    const size_t start = target(vector), width = inner_width(vector);
    const uint64_t length = read_bits(vector, start - width, width);
    return start <= vector.size && length <= (vector.size - start) / width ? (size_t)length : 0;
}

FlexValue flex_element(FlexValue vector, size_t index) {
    const size_t start = target(vector), width = inner_width(vector), length = flex_length(vector);
    FlexValue element = {vector.buffer, vector.size, start + index * width, (int)width, 0};
    if (index >= length) return element;
    // Unless the vector is typed, a byte for each element follows the elements.
    element.packed = kind_of(vector) >= FLEX_VECTOR_INT
                         ? (kind_of(vector) - FLEX_VECTOR_INT + FLEX_INT) << 2
                         : (int)read_bits(vector, start + length * width + index, 1);
    return element;
}

FlexValue flex_get(FlexValue map, const char *key) {
    // Before a map's length come the offset of its keys and their width.
    const size_t start = target(map), width = inner_width(map), length = flex_length(map);
    const uint64_t key_width = read_bits(map, start - 2 * width, width);
    const int packed = FLEX_VECTOR_KEY << 2 | (key_width == 8 ? 3 : (int)(key_width / 2 & 3));
    const FlexValue keys = {map.buffer, map.size, start - 3 * width, (int)width, packed};
    size_t index = 0;
    while (index < length && strcmp(flex_string(flex_element(keys, index)), key) != 0) index++;
    return flex_element(map, index);
}

double flex_number(FlexValue value, double fallback) {
    const uint64_t bits = read_bits(value, value.at, (size_t)value.width);
    const union {
        uint64_t bits;
        float single;
        double twice;
    } real = {bits};
    const int unused = value.width >= 1 && value.width < 8 ? 64 - 8 * value.width : 0;
    switch (kind_of(value)) {
    case FLEX_INT: return (double)((int64_t)(bits << unused) >> unused);
    case FLEX_UINT:
    case FLEX_BOOL: return (double)bits;
    case FLEX_FLOAT: return value.width == 4 ? real.single : real.twice;
    default: return fallback;
    }
}

const char *flex_string(FlexValue value) {
    const size_t start = target(value);
    const bool is_text = kind_of(value) == FLEX_KEY || kind_of(value) == FLEX_STRING;
    if (!is_text || start >= value.size || !memchr(value.buffer + start, 0, value.size - start)) return "";
    return (const char *)value.buffer + start;
}
