#include "graph/tensor.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} TYPES[] = {
    [TYPE_NONE] = {"unknown", 0}, [TYPE_F32] = {"float32", 4},   [TYPE_F16] = {"float16", 2},
    [TYPE_I4] = {"int4", 1},      [TYPE_I8] = {"int8", 1},       [TYPE_U8] = {"uint8", 1},
    [TYPE_I16] = {"int16", 2},    [TYPE_I32] = {"int32", 4},     [TYPE_I64] = {"int64", 8},
    [TYPE_BOOL] = {"bool", 1},    [TYPE_U16] = {"uint16", 2},    [TYPE_U32] = {"uint32", 4},
    [TYPE_U64] = {"uint64", 8},   [TYPE_C64] = {"complex64", 8}, [TYPE_I2] = {"int2", 1},
};

const char *type_name(Type type) {
    return TYPES[type].name;
}

size_t type_size(Type type) {
    return TYPES[type].size;
}

bool shape_is_valid(const Shape *shape) {
    if (shape->rank < 0 || shape->rank > MAX_RANK) return false;
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dim[i]) count *= shape->dim[i];
        if (count < 0 || count > INT32_MAX) return false;
    }
    return true;
}

ShapeText shape_text(const Shape *shape) {
    ShapeText out = {"["};
    size_t used = 1;
    for (int i = 0; i < shape->rank; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, i ? ",%d" : "%d", shape->dim[i]);
    out.text[used] = ']';
    return out;
}
