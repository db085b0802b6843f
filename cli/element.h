// Elements of any type, read and written as one kind of number.
#pragma once

#include <ablegate.h>

// Wide enough for every int64 and every double.
typedef long double Number;

// NumPy's description of a type: a kind of 'f', 'i', 'u', 'b' or 'c', and a size in bytes.
typedef struct {
    char kind;
    int size;
} Element;

typedef struct {
    char text[128];
} Label;

static inline bool element_has_fractions(Element element) {
    return element.kind == 'f' || element.kind == 'c';
}

// The kind is 0 for a type that ablegate lacks.
Element element_of(const ablegate_tensor *tensor);
size_t element_count(const ablegate_tensor *tensor);
// A complex element is read as its magnitude, and written as a real number.
Number element_get(Element element, const void *data, size_t index);
// Fails if an integer type cannot hold the value exactly, or a float type would overflow.
bool element_set(Element element, void *data, size_t index, Number value);

Label element_label(Element element);                               // "float32"
Label array_label(Element element, int rank, const int32_t *shape); // "float32 [1,8,3]"
Label tensor_label(const ablegate_tensor *tensor);
