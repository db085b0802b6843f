// NumPy's .npy format.
#pragma once

#include "element.h"

// An array as it lies in a file.
typedef struct {
    Element element;
    bool big_endian, fortran_order;
    int rank;
    int32_t shape[ABLEGATE_MAX_RANK];
    size_t count;
    const char *data;
} Npy;

bool npy_has_magic(const char *bytes, size_t size);
// `path` is for messages.
bool npy_parse(const char *path, const char *bytes, size_t size, Npy *npy);
// The element at this position in row-major order.
Number npy_get(const Npy *npy, size_t index);

bool npy_write(const char *path, const ablegate_tensor *tensor);
