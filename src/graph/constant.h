// The values of constant tensors. They stay as the model stores them (fp16, int8, int4 or int2) until someone
// reads them, so that packing weights never needs a float copy of the whole model.
#pragma once

#include "graph/tensor.h"

typedef struct Constant {
    const void *stored; // aligned to its element size
    Type stored_type;   // differs from the tensor's type behind a DEQUANTIZE, and if it is int2
    Quantisation stored_quant;
    int64_t count;
    int64_t channel_stride;  // elements between the channels of a per-channel stored_quant
    void *_Atomic expanded;  // see constant_data
    size_t expanded_element; // bytes
    _Atomic uint64_t digest; // see constant_key; 0 until then
    bool is_derived;         // and so lies in the weight store
    _Atomic enum { RANGE_UNREAD, RANGE_NARROW, RANGE_FULL } range; // see constant_has_narrow_range
    struct Constant *next;                                         // in the graph that owns it
} Constant;

// Whether the constant is stored just as constant_data returns it.
static inline bool constant_is_plain(const Tensor *tensor) {
    return tensor->constant->stored_type == (tensor->type == TYPE_I4 ? TYPE_I8 : tensor->type);
}

// Elements [first, first + count) of a float32 constant.
void constant_read_floats(const Tensor *tensor, int64_t first, int64_t count, float *out);
// The same for an int4, int8, uint8, int16 or int32 constant, with no zero point taken off.
void constant_read_integers(const Tensor *tensor, int64_t first, int64_t count, int32_t *out);
// The same for a constant that is not plain, in the tensor's own type (int4 as one int8 each).
void constant_expand(const Tensor *tensor, int64_t first, int64_t count, void *out);
// Whether a constant of at most 8 bits is sure not to hold -128 or, as uint8, 0. TFLite's converters leave
// that level out of weights. The values are read on first use. Thread safe.
bool constant_has_narrow_range(const Tensor *tensor);

// All the values in the tensor's own type, converted on first use and kept until
// constant_release. Thread safe. NULL if out of memory.
const void *constant_data(const Tensor *tensor);
void constant_release(Constant *constant);

void unpack_nibbles(const uint8_t *pairs, int64_t count, int8_t *out);
float half_to_float(uint16_t half);
void widen_halves(const uint16_t *restrict in, int64_t count, float *restrict out);
