// Reads the FlexBuffers maps that custom operators keep their options in, checking every offset.
//
// Whatever is absent, of another kind or out of bounds reads as nothing: 0, "" or an empty vector.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *buffer;
    size_t size;
    size_t at;  // where the value, or the offset that leads to it, is stored
    int width;  // of what is stored there
    int packed; // the value's kind, and the width of what an offset leads to; 0 for nothing
} FlexValue;

FlexValue flex_root(const void *buffer, size_t size);
bool flex_is_map(FlexValue value);
FlexValue flex_get(FlexValue map, const char *key);
size_t flex_length(FlexValue vector);
FlexValue flex_element(FlexValue vector, size_t index);
// An integer, a float or a bool.
double flex_number(FlexValue value, double fallback);
const char *flex_string(FlexValue value);
