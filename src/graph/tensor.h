// Tensors: a type, a shape, quantisation and a place in memory.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANK = 8 };

typedef enum {
    TYPE_NONE,
    TYPE_F32,
    TYPE_F16,
    TYPE_I2, // only as the stored type of an int4 constant; four to a byte, lowest bits first
    TYPE_I4, // constants and inputs only; two to a byte, low half first
    TYPE_I8,
    TYPE_U8,
    TYPE_I16,
    TYPE_I32,
    TYPE_I64,
    TYPE_U16,
    TYPE_U32,
    TYPE_U64, // only ever moved
    TYPE_C64, // two float32: the real part, then the imaginary one
    TYPE_BOOL,
} Type;

typedef struct {
    int rank;
    int32_t dim[MAX_RANK];
} Shape;

// real = scale * (value - zero_point). A scale of 0 means plain numbers.
typedef struct {
    float scale; // per channel: the first channel's
    int32_t zero_point;
    int channels, axis; // per channel if channels > 1
    const float *scales;
    const int32_t *zero_points; // one for each channel
    // If not 0, each run of this many values along a row is a block, whose own float16 scale multiplies the
    // one above. Only the constant weights of a hybrid OP_FULLY_CONNECTED, and stored tables, have blocks.
    int block;
    const uint16_t *block_scales;
} Quantisation;

typedef struct Tensor Tensor;
struct Tensor {
    const char *name; // never NULL
    int id;           // position in the graph's list
    int source;       // the model's index for it, or -1
    Type type;
    Shape shape; // of a constant, always; otherwise once shapes are inferred
    Quantisation quant;
    struct Constant *constant; // set if the values are known before running
    bool is_known; // its values follow from constants and shapes alone, so planning can compute them
    bool is_input, is_output;
    bool has_unseen_reader; // an output that more of the model reads, outside this graph
    bool is_variable;       // an input that keeps state, updated in place

    struct Node *writer;
    int readers; // node inputs that name it

    // Set by the memory plan. Rows, the runs along the last dimension, start `pitch` elements apart: more
    // than their length only in a slice of a wider tensor, and only for steps that accept that.
    int64_t pitch;
    void *data;     // valid while a step runs; may move between runs
    bool on_device; // it has no `data`, and lies `device_offset` bytes into the plan's memory there
    size_t device_offset;
};

const char *type_name(Type type);
size_t type_size(Type type); // 1 for TYPE_I4, which is unpacked when read

// Of a value as it is stored.
static inline int type_bits(Type type) {
    return type == TYPE_I2 ? 2 : type == TYPE_I4 ? 4 : 8 * (int)type_size(type);
}

static inline bool type_is_8_bit(Type type) {
    return type == TYPE_I8 || type == TYPE_U8;
}

// The product of dimensions [first, last).
static inline int64_t shape_span(const Shape *shape, int first, int last) {
    int64_t count = 1;
    for (int i = first; i < last; i++) count *= shape->dim[i];
    return count;
}

static inline int64_t shape_count(const Shape *shape) {
    return shape_span(shape, 0, shape->rank);
}

// No dimension is negative, and the product of those that are not 0 fits an int32_t.
bool shape_is_valid(const Shape *shape);

static inline bool shape_equal(const Shape *a, const Shape *b) {
    if (a->rank != b->rank) return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dim[i] != b->dim[i]) return false;
    return true;
}

typedef struct {
    char text[12 * MAX_RANK + 3];
} ShapeText;
ShapeText shape_text(const Shape *shape); // as in "[1,8,3]"

static inline int64_t tensor_count(const Tensor *tensor) {
    return shape_count(&tensor->shape);
}

static inline size_t tensor_bytes(const Tensor *tensor) {
    if (tensor->type == TYPE_I4 && tensor->is_input) return (size_t)(tensor_count(tensor) + 1) / 2;
    return (size_t)tensor_count(tensor) * type_size(tensor->type);
}

// The last dimension, and the product of the others.
static inline int32_t tensor_columns(const Tensor *tensor) {
    return tensor->shape.rank ? tensor->shape.dim[tensor->shape.rank - 1] : 1;
}

static inline int64_t tensor_rows(const Tensor *tensor) {
    return shape_span(&tensor->shape, 0, tensor->shape.rank - 1);
}

static inline bool tensor_is_quantised(const Tensor *tensor) {
    return tensor->quant.scale != 0;
}

// Of the first channel.
static inline bool same_quantisation(const Tensor *a, const Tensor *b) {
    return a->quant.scale == b->quant.scale && a->quant.zero_point == b->quant.zero_point;
}

static inline float channel_scale(const Quantisation *quant, int64_t channel) {
    return quant->channels > 1 ? quant->scales[channel] : quant->scale;
}

static inline int32_t channel_zero_point(const Quantisation *quant, int64_t channel) {
    return quant->channels > 1 ? quant->zero_points[channel] : quant->zero_point;
}
