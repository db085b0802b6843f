// Reading and writing tensors of any type, so that each kernel is written once. Most kernels convert a chunk
// at a time to float; those that must keep every bit of an integer are compiled once for each type.
#pragma once

#include "backends/scalar.h"

enum { SHORT_ROW = 32 }; // below this length a loop along a row is mostly overhead
enum { CHUNK = 128 };    // elements converted at a time, on the stack

// A vector that every instruction set has, for loops that compilers do not vectorise by themselves.
enum { LANES = 4 };
typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#define TYPE_CASE(label, Name, ctype, ...)                                                                   \
    case label: {                                                                                            \
        typedef ctype Name;                                                                                  \
        __VA_ARGS__;                                                                                         \
    } break

#define INTEGER_CASES(Name, ...)                                                                             \
    case TYPE_I4: TYPE_CASE(TYPE_I8, Name, int8_t, __VA_ARGS__);                                             \
    case TYPE_BOOL:                                                                                          \
        TYPE_CASE(TYPE_U8, Name, uint8_t, __VA_ARGS__);                                                      \
        TYPE_CASE(TYPE_I16, Name, int16_t, __VA_ARGS__);                                                     \
        TYPE_CASE(TYPE_I32, Name, int32_t, __VA_ARGS__);                                                     \
        TYPE_CASE(TYPE_U16, Name, uint16_t, __VA_ARGS__);                                                    \
        TYPE_CASE(TYPE_U32, Name, uint32_t, __VA_ARGS__);                                                    \
        TYPE_CASE(TYPE_I64, Name, int64_t, __VA_ARGS__)

// Runs the statements with `Name` standing for the C type of an integer or bool `type`.
#define WITH_INTEGER(Name, type, ...)                                                                        \
    switch (type) {                                                                                          \
        INTEGER_CASES(Name, __VA_ARGS__);                                                                    \
    default: break;                                                                                          \
    }

// The same, with float32 too.
#define WITH_NUMBER(Name, type, ...)                                                                         \
    switch (type) {                                                                                          \
        INTEGER_CASES(Name, __VA_ARGS__);                                                                    \
        TYPE_CASE(TYPE_F32, Name, float, __VA_ARGS__);                                                       \
    default: break;                                                                                          \
    }

// Integer sums and products wrap round, where C's signed ones are undefined.
#define WRAPPING(x) _Generic((x), float : (x), int64_t : (uint64_t)(x), default : (uint32_t)(x))

static inline bool holds_floats(const Tensor *tensor) {
    return tensor->type == TYPE_F32 || tensor->type == TYPE_F16;
}

// Whether the tensor stands for real numbers, rather than for the integers it stores.
static inline bool holds_reals(const Tensor *tensor) {
    return holds_floats(tensor) || (tensor_is_quantised(tensor) && tensor->type != TYPE_BOOL &&
                                    tensor->type != TYPE_I32 && tensor->type != TYPE_I64);
}

static inline bool is_unsigned(Type type) {
    return type == TYPE_BOOL || type == TYPE_U8 || type == TYPE_U16 || type == TYPE_U32;
}

// The range of an integer or bool type.
static inline int64_t most_of(Type type) {
    return type == TYPE_BOOL ? 1 : INT64_MAX >> (64 - 8 * type_size(type) - is_unsigned(type));
}

static inline int64_t least_of(Type type) {
    return is_unsigned(type) ? 0 : -most_of(type) - 1;
}

static inline void *element(const Tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * (int64_t)type_size(tensor->type);
}

static inline int64_t integer_at(const Tensor *tensor, int64_t index) {
    WITH_INTEGER(T, tensor->type, return ((const T *)tensor->data)[index])
    return 0;
}

static inline void set_integer(Tensor *tensor, int64_t index, int64_t value) {
    WITH_INTEGER(T, tensor->type, ((T *)tensor->data)[index] = (T)value)
}

// The dimensions of an NDHWC tensor, or of an NHWC one, which is one slice deep.
typedef struct {
    int32_t batches, z, y, x, channels;
} Volume;

static inline Volume volume_of(const Tensor *tensor) {
    const int32_t *dim = tensor->shape.dim;
    if (tensor->shape.rank == 5) return (Volume){dim[0], dim[1], dim[2], dim[3], dim[4]};
    return (Volume){dim[0], 1, dim[1], dim[2], dim[3]};
}

// `count` elements, `step` apart.
typedef struct {
    int64_t first, step, count;
} Span;

static inline Span run_of(int64_t first, int64_t count) {
    return (Span){first, 1, count};
}

// The readers return `buffer`, or the tensor's own memory if that already holds the answer.
// Real values, by the tensor's first scale.
const float *read_reals(const Tensor *tensor, Span span, float *buffer);
// Stored values less `zero_point`, which a float holds exactly up to 16 bits. Floats are read as they are.
const float *read_levels(const Tensor *tensor, int32_t zero_point, Span span, float *buffer);
// Real values as the tensor's type stores them, after the node's activation.
void write_reals(const Node *node, const Tensor *tensor, int64_t first, int64_t count, const float *values);
// The same for a tensor of 8 or 16 bits, from values that `multiplier` turns into its steps.
void write_levels(const Node *node, const Tensor *tensor, int64_t first, int64_t count, const float *values,
                  float multiplier);

// `count` copies of `value`, which has `size` bytes.
void fill_elements(void *out, int64_t count, const void *value, size_t size);

// For hybrid products: real values, rounded to the 8-bit grid that just covers them.
void round_to_bytes(const float *values, int64_t count, bool asymmetric, float *out);

// Summed in doubles, and so exact for what read_levels gives.
double dot(const float *a, const float *b, int64_t count);

// An element of `axes`, which may count from the end.
bool read_axis(const Tensor *axes, int64_t index, int rank, int *axis, Error *error);
